// Puts the debug build under test, since only it has fail points. Import this before any other support.

import assert from "node:assert/strict";
import fs from "node:fs";
import { resolve } from "node:path";

const binary = resolve(process.env.E2E_DEBUG_BIN ?? `${import.meta.dirname}/../../../target/debug/forkyard`);
assert.ok(fs.existsSync(binary), `${binary} is missing; run cargo build, or set E2E_DEBUG_BIN`);
process.env.FORKYARD_BIN = binary;
