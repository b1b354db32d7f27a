// Deleted sandboxes leave no process, mount, cgroup, link, subvolume, descriptor or file behind.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { footprint, idleFootprint } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { detach, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();
const idle = await idleFootprint(server);

test("the count sees what a running sandbox holds", async () => {
  const sandbox = await Sandbox.create();
  await shell(sandbox, "echo output");
  const busy = await footprint(server);
  for (const kind of ["processes", "cgroups", "links", "subvolumes", "files"]) {
    assert.ok(busy[kind].length > idle[kind].length, kind);
  }
  assert.ok(busy.descriptors.server.length > idle.descriptors.server.length);
  await server.deleteSandbox(sandbox.name);
});

test("200 cycles of create, use and delete leave nothing", async () => {
  for (let cycle = 0; cycle < 200; cycle++) {
    const sandbox = await Sandbox.create({ persistent: cycle % 2 === 0 });
    await shell(sandbox, "echo output | tee file; setsid sleep infinity &");
    await detach(sandbox, "sleep infinity");
    if (cycle % 5 === 0) await sandbox.stop();
    if (cycle % 10 === 0) await shell(sandbox, "cat file");
    await server.deleteSandbox(sandbox.name);
  }
  await untilEqual(() => footprint(server), idle);
});
