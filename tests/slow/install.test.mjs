// The .deb's arrival on a stock machine. Every run in the emulated machine begins with this file.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { packed } from "../e2e/support/packages.mjs";
import { FORKYARD_BIN, succeed } from "../e2e/support/programs.mjs";
import {
  BINARY,
  DEFAULT_DATA,
  SETTINGS,
  assertNothingHeld,
  holdings,
  unitProperty,
  untilServing,
} from "./unit.mjs";

test("doctor passes a stock machine before anything has run on it, and sees cgroup v2", async () => {
  assert.match(await succeed([FORKYARD_BIN, "doctor"]), /version 2/);
});

test("installing enables and starts a server that its first key opens", async () => {
  await succeed(["dpkg", "--install", packed(".deb")]);
  assert.equal(await unitProperty("UnitFileState"), "enabled");
  await untilServing();
  const env = { FORKYARD_TOKEN: fs.readFileSync(`${DEFAULT_DATA}/admin-token`, "utf8") };
  assert.match(await succeed([BINARY, "image", "list"], { env }), /no images yet/);
});

test("down leaves no unit, cgroup or loop device, and the server does not come back", async () => {
  for (const [kind, held] of Object.entries(await holdings())) assert.ok(held.length > 0, kind);
  await succeed([BINARY, "down", "--config", SETTINGS]);
  await assertNothingHeld();
  assert.deepEqual([await unitProperty("ActiveState"), await unitProperty("NRestarts")], ["inactive", "0"]);
});
