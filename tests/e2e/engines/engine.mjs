// The engine that a run of the engines' suite tests, and how it differs from the others.

import assert from "node:assert/strict";
import { join } from "node:path";

import { REPOSITORY } from "../support/programs.mjs";

export const KITS = join(REPOSITORY, "target/engines");
export const ENGINE_FLAGS = ["--engines-dir", KITS, "--microvm-accelerator", "tcg"];

/** Every difference that the suite expects. Each is a row of the table in docs/engines.md. */
const TRAITS = {
  container: { ownKernel: false, extraMib: 320, countsForks: true },
  gvisor: { ownKernel: true, extraMib: 328, countsForks: false },
  microvm: { ownKernel: true, extraMib: 968, countsForks: true },
};

export function traitsOf(engine) {
  assert.ok(engine in TRAITS, `there is no engine ${engine}`);
  return TRAITS[engine];
}
