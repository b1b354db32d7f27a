// What `make dist` has packed, and using it where the checkout cannot help.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";

import { E2E_ROOT, REPOSITORY, succeed } from "./programs.mjs";

export const DIST = join(REPOSITORY, "target", "dist");
assert.ok(fs.existsSync(DIST), `${DIST} is missing; run make dist`);

/** Goes before a command line, which then finds the checkout empty. */
export const WITHOUT_CHECKOUT = [
  ...["unshare", "--mount", "sh", "-c"],
  ...['mount -t tmpfs tmpfs "$0" && cd / && exec "$@"', REPOSITORY],
];

/** The path of the one file in the release whose name ends with `suffix`. */
export function packed(suffix) {
  const names = fs.readdirSync(DIST).filter((name) => name.endsWith(suffix));
  assert.equal(names.length, 1, `${DIST} has ${names.length} files that end with ${suffix}`);
  return join(DIST, names[0]);
}

export function newDirectory() {
  return fs.mkdtempSync(join(E2E_ROOT, "outside-"));
}

/** Unpacks the .deb without installing it, and gives the directory that stands for `/`. */
export async function unpackDeb() {
  const root = newDirectory();
  await succeed(["dpkg-deb", "--raw-extract", packed(".deb"), root]);
  return root;
}
