/** OCI bundles of the image, with the configuration from `runc spec`. */

import fs from "node:fs";
import { join } from "node:path";

import { unpackedImage } from "./image.mjs";

/** @import { Bench } from "../bench.mjs" */

/**
 * Gives the bundle's directory. It names no cgroup, so a container's is beneath our own.
 *
 * @param {Bench} bench
 * @param {string[]} command
 */
export async function makeBundle(bench, command) {
  const { root, env } = await unpackedImage(bench);
  const bundle = fs.mkdtempSync(join(bench.scratch, "bundle-"));
  await bench.shell.run(["runc", "spec", "--bundle", bundle]);
  const path = join(bundle, "config.json");
  const config = JSON.parse(fs.readFileSync(path, "utf8"));
  config.root.path = root;
  Object.assign(config.process, { args: command, env, terminal: false });

  fs.writeFileSync(path, JSON.stringify(config));
  return bundle;
}
