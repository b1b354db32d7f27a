/** The image's own programs on the host's file system, as the image's user, with no confinement but chroot. */

import fs from "node:fs";

import { shared } from "../bench.mjs";
import { unpackedImage } from "./image.mjs";

/** A sandbox's own directory. On the host, the scratch directory is mounted there. */
export const WORKSPACE = "/vercel/sandbox";
const USER = 1000;
const ROOT = "/run/host";

/** Gives a function that turns a command into one for the peers' shell. */
export const onHost = shared(async (bench) => {
  const { root, env } = await unpackedImage(bench);
  fs.chownSync(bench.scratch, USER, USER);
  await bench.shell.run(["mkdir", ROOT]);
  await bench.shell.run(["mount", "--bind", root, ROOT]);
  for (const [from, to] of [
    ["/dev", "/dev"],
    ["/proc", "/proc"],
    [bench.scratch, WORKSPACE],
  ]) {
    await bench.shell.run(["mount", "--rbind", from, ROOT + to]);
  }
  const enter = ["chroot", `--userspec=${USER}:${USER}`, ROOT, "env", "-i", "HOME=/vercel", ...env];
  return (/** @type {string[]} */ command) => [...enter, ...command];
});
