// The boot after before-reboot.mjs.

import assert from "node:assert/strict";
import test from "node:test";

import { thoughtOf } from "../e2e/support/memory.mjs";
import { testAfterReboot } from "./reboots.mjs";

const server = await testAfterReboot("forkyard");

test("the one that was stopped with its memory carries on", async () => {
  assert.equal(await thoughtOf(server, "sleeper"), "before the reboot");
});
