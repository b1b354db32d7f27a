// A checkpoint keeps the disk without stopping, and a rollback returns to any of them.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { DAY, apiOf, idsOf, keptSnapshots, times } from "./support/api.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { detach, gate, openGate, recordOf, shell } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, fileInSnapshot, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer();
const api = apiOf(server);

/** Writes a note, takes a checkpoint, and gives its id. */
async function checkpoint(sandbox, note) {
  await sandbox.writeFiles([{ path: "/tmp/note", content: note }]);
  return (await api.checkpoint(sandbox.name)).snapshot.id;
}

test("a checkpoint has the disk as it was, and neither stops the session nor becomes current", async () => {
  const sandbox = await Sandbox.create();
  const before = await api.get(sandbox.name);
  const command = await detach(sandbox, `${gate()}; echo unharmed`);
  await shell(sandbox, "printf before >/tmp/note");
  const { status, json } = await api.attempt.checkpoint(sandbox.name, { expiration: 2 * DAY });
  await shell(sandbox, "printf after >/tmp/note");

  assert.equal(status, 201);
  assert.partialDeepStrictEqual(json.snapshot, {
    status: "created",
    origin: "checkpoint",
    sourceSessionId: before.session.id,
    expiresAt: json.snapshot.createdAt + 2 * DAY,
  });
  assert.deepEqual(idsOf((await sandbox.listSnapshots()).snapshots), [json.snapshot.id]);
  assert.deepEqual(await api.get(sandbox.name), before);
  assert.equal(await fileInSnapshot(server, json.snapshot.id, "/tmp/note"), "before");
  await openGate(sandbox);
  assert.equal(await command.stdout(), "unharmed\n");
});

for (const persistent of [true, false]) {
  test(`a rollback goes to any checkpoint, back or forward, with persistent: ${persistent}`, async () => {
    const sandbox = await Sandbox.create({ persistent, env: { SAVED: "yes" } });
    const ids = [];
    for (const note of ["0", "1", "2"]) ids.push(await checkpoint(sandbox, note));
    for (const version of [1, 0, 2]) {
      await shell(sandbox, "echo spoilt >/tmp/note; touch stray");
      assert.partialDeepStrictEqual(await api.rollback(sandbox.name, ids[version]), {
        sandbox: { status: "running", currentSnapshotId: ids[version] },
        session: { status: "running", sourceSnapshotId: ids[version] },
      });
      assert.equal(await shell(sandbox, "ls; echo $(cat /tmp/note) $SAVED"), `${version} yes`);
    }
    assert.equal((await keptSnapshots(server)).length, persistent ? 6 : 3);
    await assertVolumesMatchRecords(server);
  });
}

test("a rollback ends the session as a stop would, so it can be undone", async () => {
  const sandbox = await Sandbox.create();
  const id = await checkpoint(sandbox, "earlier");
  await shell(sandbox, "echo later >/tmp/note");
  const command = await detach(sandbox, "sleep infinity");
  await api.rollback(sandbox.name, id);
  assert.equal((await recordOf(server, command)).endReason, "session_stopped");

  const [abandoned] = await keptSnapshots(server);
  assert.deepEqual([abandoned.origin, abandoned.sourceSessionId], ["stop", command.sessionId]);
  await api.rollback(sandbox.name, abandoned.id);
  assert.equal(await shell(sandbox, "cat /tmp/note"), "later");
});

test("a stopped sandbox takes no checkpoint, and stays stopped after a rollback", async () => {
  const sandbox = await Sandbox.create({ persistent: false });
  const id = await checkpoint(sandbox, "kept");
  await sandbox.stop();
  assertRefusal(await api.attempt.checkpoint(sandbox.name), 410, "sandbox_stopped");
  const { sandbox: rolledBack } = await api.rollback(sandbox.name, id);
  assert.deepEqual([rolledBack.status, rolledBack.currentSnapshotId], ["stopped", id]);
  assert.equal(await shell(sandbox, "cat /tmp/note"), "kept");
});

test("keepLastSnapshots neither counts nor evicts checkpoints", async () => {
  const sandbox = await Sandbox.create({ keepLastSnapshots: { count: 2 } });
  const made = [];
  for (const note of ["0", "1", "2"]) {
    made.unshift(await checkpoint(sandbox, note));
    made.unshift((await sandbox.stop()).snapshot.id);
  }
  assert.deepEqual(idsOf(await keptSnapshots(server)), made.toSpliced(4, 1));
});

test("the stop within a rollback does not evict the snapshot that it goes to", async () => {
  const sandbox = await Sandbox.create({ keepLastSnapshots: { count: 1 } });
  await shell(sandbox, "echo saved >file");
  const { snapshot } = await sandbox.stop();
  await shell(sandbox, "echo spoilt >file");
  await api.rollback(sandbox.name, snapshot.id);
  assert.equal(await shell(sandbox, "cat file"), "saved");
});

test("a refused checkpoint or rollback leaves the session running", async () => {
  const sandbox = await Sandbox.create();
  const deleted = await checkpoint(sandbox, "gone");
  await api.deleteSnapshot(deleted);
  const before = await api.get(sandbox.name);
  assertRefusal(
    await api.attempt.checkpoint(sandbox.name, { expiration: 1 }),
    400,
    "bad_request",
    "expiration",
  );
  assertRefusal(await api.attempt.rollback(sandbox.name), 400, "bad_request", "snapshotId");
  assertRefusal(await api.attempt.rollback(sandbox.name, deleted), 400, "bad_request", /deleted/);
  assertRefusal(await api.attempt.rollback(sandbox.name, `snap_${"0".repeat(28)}`), 404, "not_found");
  assertRefusal(await api.attempt.checkpoint("unknown"), 404, "not_found");
  assert.deepEqual(await api.get(sandbox.name), before);
});

test("checkpoints that race with each other and with a stop are each whole or refused", async () => {
  const sandbox = await Sandbox.create();
  await checkpoint(sandbox, "steady");
  const [replies] = await Promise.all([times(6, () => api.attempt.checkpoint(sandbox.name)), sandbox.stop()]);
  for (const reply of replies) {
    if (reply.status !== 201) assertRefusal(reply, 410, "sandbox_stopped");
    else assert.equal(await fileInSnapshot(server, reply.json.snapshot.id, "/tmp/note"), "steady");
  }
  await assertVolumesMatchRecords(server);
});

test("a snapshot that an update makes current while the sandbox runs is still current after the stop", async () => {
  const sandbox = await Sandbox.create();
  const earlier = await checkpoint(sandbox, "earlier");
  await sandbox.writeFiles([{ path: "/tmp/note", content: "later" }]);
  await sandbox.update({ currentSnapshotId: earlier });
  const { snapshot } = await sandbox.stop();

  assert.equal(await shell(sandbox, "cat /tmp/note"), "earlier");
  assert.equal(await fileInSnapshot(server, snapshot.id, "/tmp/note"), "later");
});
