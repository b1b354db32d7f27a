/** The tree of many files that is forked, compared and resumed. */

import { readFileSync } from "node:fs";
import { join } from "node:path";

import { PROGRAMS } from "./paths.mjs";

/** @import { Bench } from "./bench.mjs" */

export const TREE = "/vercel/sandbox/tree";
const WRITE_TREE = readFileSync(join(PROGRAMS, "write-tree.cjs"), "utf8");

/**
 * The command that writes one.
 *
 * @param {number} files
 */
export function writeTree(files, directory = TREE) {
  return ["node", "--eval", WRITE_TREE, directory, `${files}`];
}

/**
 * A running sandbox whose tree has reached the disk.
 *
 * @param {Bench} bench
 * @param {number} files
 */
export async function sandboxWithTree(bench, files) {
  const sandbox = await bench.forkyard.create();
  await bench.forkyard.run(sandbox, writeTree(files));
  await bench.flush();
  return sandbox;
}
