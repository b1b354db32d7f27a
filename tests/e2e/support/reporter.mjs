// A program that runs in an image that has no programs or libraries.

import fs from "node:fs";
import { join } from "node:path";

import { E2E_ROOT, succeed } from "./programs.mjs";

/** Where to put it in a sandbox: in memory, so that no disk or snapshot ever has it. */
export const REPORTER = "/dev/shm/reporter";

export async function buildReporter() {
  const output = join(E2E_ROOT, "reporter");
  await succeed(["gcc", "-static", "-o", output, join(import.meta.dirname, "../programs/reporter.c")]);
  return fs.readFileSync(output);
}
