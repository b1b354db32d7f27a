/**
 * The peer: runc with the configuration that `runc spec` writes, on the image unpacked into a directory.
 *
 * That gives it less to do than Forkyard: no overlay, user namespace, seccomp filter, limits or link.
 * On the other hand `runc run` includes taking its container down, which our rows do not time.
 */

import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

const execute = promisify(execFile);

/** @typedef {{ version: string, runTrue: () => Promise<unknown> }} Runc */

/**
 * @param {string} image The path of an OCI archive.
 * @param {string} work A directory for the bundle.
 * @returns {Promise<Runc>}
 */
export async function prepareRunc(image, work) {
  // Private, since the unpacked image has programs that are setuid root.
  const bundle = join(work, "bundle");
  fs.mkdirSync(bundle, { mode: 0o700 });
  await unpack(image, bundle);

  const name = `runc-bench-${process.pid}`;
  await execute("runc", ["spec", "--bundle", bundle]);
  const path = join(bundle, "config.json");
  const config = readJson(path);
  Object.assign(config.process, { args: ["true"], terminal: false });
  // A relative path keeps its cgroups within our own.
  config.linux.cgroupsPath = name;
  fs.writeFileSync(path, JSON.stringify(config));

  const { stdout } = await execute("runc", ["--version"]);
  return {
    version: stdout.split("\n")[0],
    runTrue: () => execute("runc", ["run", "--bundle", bundle, name]),
  };
}

/**
 * @param {string} image
 * @param {string} bundle
 */
async function unpack(image, bundle) {
  const [archive, root] = [join(bundle, "archive"), join(bundle, "rootfs")];
  const blob = (/** @type {{ digest: string }} */ { digest }) => join(archive, "blobs", ...digest.split(":"));
  await extract(image, archive);
  const [manifest] = readJson(join(archive, "index.json")).manifests;
  for (const layer of readJson(blob(manifest)).layers) await extract(blob(layer), root);
  fs.rmSync(archive, { recursive: true });
  // Otherwise the host would still be writing the files out while we measure.
  await execute("sync", ["--file-system", root]);
}

/**
 * @param {string} file
 * @param {string} directory
 */
async function extract(file, directory) {
  fs.mkdirSync(directory, { recursive: true });
  await execute("tar", ["--extract", "--numeric-owner", "--file", file, "--directory", directory]);
}

/** @param {string} path */
function readJson(path) {
  return JSON.parse(fs.readFileSync(path, "utf8"));
}
