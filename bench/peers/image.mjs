/** The default image, unpacked on the host's file system for the peers that take a directory. */

import fs from "node:fs";
import { join } from "node:path";

import { shared } from "../bench.mjs";
import { IMAGE } from "../paths.mjs";
import { quote } from "./shell.mjs";

/** Gives its root, and the variables that it sets. */
export const unpackedImage = shared(async (bench) => {
  const read = (/** @type {string} */ name) => ["tar", "--extract", "--to-stdout", "--file", IMAGE, name];
  const readJson = async (/** @type {string} */ name) => JSON.parse(await bench.shell.output(read(name)));
  const blob = (/** @type {{ digest: string }} */ { digest }) => `blobs/${digest.replace(":", "/")}`;
  const manifest = await readJson(blob((await readJson("index.json")).manifests[0]));

  // Private, since the image has programs that are setuid root.
  const home = join(bench.work, "image");
  const [root, partial] = [join(home, "root"), join(home, "partial")];
  if (!fs.existsSync(root)) {
    fs.mkdirSync(home, { recursive: true, mode: 0o700 });
    // The image need not have a /dev, and the peers cannot make one in a root that is read-only.
    fs.mkdirSync(join(partial, "dev"), { recursive: true });
    for (const layer of manifest.layers) {
      const extract = ["tar", "--extract", "--numeric-owner", "--directory", partial];
      await bench.shell.run(`${quote(read(blob(layer)))} | ${quote(extract)}`);
    }
    fs.renameSync(partial, root);
    await bench.flush();
  }
  /** @type {string[]} */
  const env = (await readJson(blob(manifest.config))).config.Env;
  return { root, env };
});
