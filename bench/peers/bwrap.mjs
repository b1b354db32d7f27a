/** bubblewrap: new namespaces around the image, and nothing else. */

import { unpackedImage } from "./image.mjs";

/** @import { Bench } from "../bench.mjs" */

/**
 * @param {Bench} bench
 * @param {string[]} command
 */
export async function bwrapTrial(bench, command) {
  const { root } = await unpackedImage(bench);
  const mounts = ["--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev"];
  return () => bench.shell.run(["bwrap", "--unshare-all", ...mounts, ...command]);
}
