// Running the Python that `make setup` installs.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";

import { REPOSITORY } from "./programs.mjs";

assert.ok(process.env.E2E_OFFLINE, "the SDK must run in a network namespace with no way out");

export const PYTHON = join(REPOSITORY, "target/tools/python/bin/python");
assert.ok(fs.existsSync(PYTHON), `${PYTHON} is missing; run make setup`);

/** Variables that make our package importable, and keep root's files out of the checkout. */
export const WITH_PACKAGE = {
  PYTHONPATH: join(REPOSITORY, "clients/python/src"),
  PYTHONDONTWRITEBYTECODE: "1",
};
