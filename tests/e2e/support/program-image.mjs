// An image that imports at once and can still run something.

import fs from "node:fs";

import { imageEntries, tar } from "./archives.mjs";
import { succeed } from "./programs.mjs";

/** The archive of an image that has some of the host's own programs, with their libraries. */
export async function imageOf(names) {
  const programs = names.map((name) => `/usr/bin/${name}`);
  const files = new Set((await succeed(["ldd", ...programs])).match(/\/[^\s:]+/g));
  const entries = [...files].map((path) => ({
    name: path.slice(1),
    content: fs.readFileSync(path),
    mode: 0o755,
  }));
  return tar(imageEntries([tar(entries)]));
}
