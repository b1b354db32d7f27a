// A server that dies while it saves or restores memory loses none, and leaks nothing.

import "./support/debug-build.mjs";

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { apiOf, keptSnapshots } from "./support/api.mjs";
import { outputOf } from "./support/commands.mjs";
import { dieAt } from "./support/fail-points.mjs";
import { isFrozen, memoryLimitsOf, sandboxProcesses } from "./support/host.mjs";
import { MEMORY, createThinking, tell, thoughtOf } from "./support/memory.mjs";
import { untilEqual } from "./support/poll.mjs";
import { assertVolumesMatchRecords, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const SAVE = ["save-after-capture", "save-after-copy", "save-after-store"];
const STOP = ["stop-after-intent", "stop-after-halt", "stop-after-snapshot", "stop-after-commit"];
const RESTORE = ["boot-after-launch", "restore-after-decrypt", "restore-after-start", "boot-before-commit"];

const server = await startClearedServer({ flags: ENGINE_FLAGS });
const api = apiOf(server);

async function crash(point, call) {
  await dieAt(server, point, call);
  await assertVolumesMatchRecords(server);
}

test("a save that is cut short leaves no snapshot, and its sandbox runs on within its limit", async () => {
  const { session } = await createThinking(server, "source", "on");
  const limits = await memoryLimitsOf(server);
  for (const point of SAVE) {
    for (const save of [() => api.checkpoint("source", MEMORY), () => api.stop(session.id, MEMORY)]) {
      await crash(point, save);
      assert.deepEqual(
        [await tell(server, session.id, "reply = thought"), await keptSnapshots(server)],
        ["on", []],
        point,
      );
      await untilEqual(() => memoryLimitsOf(server), limits);
    }
  }
  assert.equal(await thoughtOf(server, (await api.fork("source", MEMORY)).sandbox.name), "on");
});

test("a paused sandbox whose save is cut short is paused again", async () => {
  await createThinking(server, "source", "asleep");
  await api.pause("source");
  await crash("save-after-capture", () => api.checkpoint("source", MEMORY));
  await untilEqual(async () => (await sandboxProcesses(server)).every(isFrozen), true);
  assert.equal(await thoughtOf(server, "source"), "asleep");
});

test("a checkpoint is whole, with its memory, or absent", async () => {
  await createThinking(server, "source", "kept");
  await crash("checkpoint-after-snapshot", () => api.checkpoint("source", MEMORY));
  await crash("checkpoint-after-commit", () => api.checkpoint("source", MEMORY));
  const [{ id }, ...others] = await keptSnapshots(server);
  await api.create({ name: "copy", source: { type: "snapshot", snapshotId: id } });
  assert.deepEqual([await thoughtOf(server, "copy"), others], ["kept", []]);
});

test("a stop whose memory is saved is finished with that memory", async () => {
  await createThinking(server, "sleeper", "kept");
  for (const point of STOP) {
    const { session } = await api.get("sleeper");
    await crash(point, () => api.stop(session.id, MEMORY));
    await untilEqual(() => sandboxProcesses(server), []);
    assert.equal(await thoughtOf(server, "sleeper"), "kept", point);
  }
});

test("a restore is undone, or whole with its commands", async () => {
  const { session, command } = await createThinking(server, "sleeper", "kept");
  await tell(server, session.id, "print('before')");
  await api.stop(session.id, MEMORY);
  for (const point of RESTORE) {
    await crash(point, () => api.resume("sleeper"));
    await untilEqual(() => sandboxProcesses(server), []);
    assert.equal((await api.get("sleeper")).sandbox.status, "stopped", point);
  }
  await crash("boot-after-commit", () => api.resume("sleeper"));
  const { session: next } = await api.get("sleeper");
  await tell(
    server,
    next.id,
    "print(thought); import threading; threading.Timer(0.2, os._exit, [0]).start()",
  );
  assert.equal(await outputOf(server, next.id, command.id), "before\nkept\n");
});
