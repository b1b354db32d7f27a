// The engine that a run of the engines' suite tests, and how it differs from the others.

import assert from "node:assert/strict";
import { join } from "node:path";

import { REPOSITORY } from "../support/programs.mjs";

export const KITS = join(REPOSITORY, "target/engines");
export const ENGINE_FLAGS = ["--engines-dir", KITS, "--microvm-accelerator", "tcg"];

const LINUX = { setuid: true, attributes: true, resizeSignal: true, survivesMemory: true, countsForks: true };
const GVISOR = Object.fromEntries(Object.keys(LINUX).map((trait) => [trait, false]));

/** Every difference that the suite expects. Each is a row of the table in docs/engines.md. */
const TRAITS = {
  container: { ownKernel: false, extraMib: 320, ...LINUX },
  gvisor: { ownKernel: true, extraMib: 128, ...GVISOR },
  microvm: { ownKernel: true, extraMib: 968, ...LINUX },
};

export function traitsOf(engine) {
  assert.ok(engine in TRAITS, `there is no engine ${engine}`);
  return TRAITS[engine];
}
