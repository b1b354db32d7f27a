// Snapshots as Vercel has them: taking, listing, using and deleting one.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox, Snapshot } from "@vercel/sandbox";
import { Sandbox as Sandbox1, Snapshot as Snapshot1 } from "sandbox-1";
import { Sandbox as Sandbox5 } from "sandbox-5";

import { apiOf, idsOf, keptSnapshots } from "./support/api.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer();
const api = apiOf(server);

function createFrom(snapshotId, params) {
  return Sandbox.create({ source: { type: "snapshot", snapshotId }, ...params });
}

for (const persistent of [true, false]) {
  test(`a snapshot stops the session and becomes current, with persistent: ${persistent}`, async () => {
    const sandbox = await Sandbox.create({ persistent });
    await shell(sandbox, "head -c 3M /dev/urandom >large; echo kept >file");
    const { sessionId } = sandbox.currentSession();
    const { status, json } = await api.attempt.snapshot(sessionId);
    assert.equal(status, 201);
    const { snapshot } = json;
    assert.match(snapshot.id, /^snap_[0-9A-Za-z]{28}$/);
    assert.partialDeepStrictEqual(snapshot, {
      status: "created",
      creationMethod: "manual",
      origin: "stop",
      sourceSessionId: sessionId,
    });
    assert.ok(snapshot.sizeBytes >= 3 << 20 && snapshot.sizeBytes < 6 << 20, `${snapshot.sizeBytes} bytes`);
    assert.partialDeepStrictEqual(await api.get(sandbox.name), {
      sandbox: { status: "stopped", currentSnapshotId: snapshot.id },
      session: { status: "stopped", stopReason: "snapshot" },
    });

    assertRefusal(await api.attempt.snapshot(sessionId), 410, "sandbox_stopped");
    await sandbox.stop();
    assert.deepEqual(idsOf(await keptSnapshots(server)), [snapshot.id]);
    assert.equal(await shell(sandbox, "cat file"), "kept");
  });
}

for (const [kind, machine, identity] of [
  ["runtime", { runtime: "python3.13" }, "vercel-sandbox /vercel/sandbox"],
  ["image", { image: "vercel/sandbox/universal" }, "ubuntu /vercel"],
]) {
  test(`a sandbox from a snapshot has its files and its ${kind}, and none of its settings`, async () => {
    const source = await Sandbox.create({ ...machine, env: { SECRET: "source" }, tags: { team: "blue" } });
    await shell(source, "echo original >file");
    const { snapshotId } = await source.snapshot();

    const [first, second] = [await createFrom(snapshotId), await createFrom(snapshotId)];
    for (const field of ["runtime", "image", "cwd"]) assert.equal(first[field], source[field], field);
    assert.deepEqual([first.currentSnapshotId, first.sourceSnapshotId], [snapshotId, snapshotId]);
    assert.equal(first.tags, undefined);
    assert.equal(await shell(first, "echo $(id -un) $PWD $SECRET"), identity);
    assert.equal(await shell(first, "cat file; echo changed >file"), "original");
    assert.equal(await shell(second, "cat file"), "original");
    assert.equal((await first.stop()).snapshot.parentId, snapshotId);
  });
}

test("snapshots are listed by sandbox and by project, in pages, either way round", async () => {
  const [sandbox, other] = [await Sandbox.create(), await Sandbox.create()];
  const ids = [];
  for (let count = 0; count < 5; count++) ids.push((await sandbox.snapshot()).snapshotId);
  const { snapshotId: foreign } = await other.snapshot();

  const listed = async (params) => idsOf(await (await sandbox.listSnapshots(params)).toArray());
  assert.deepEqual(await listed({ limit: 2 }), ids.toReversed());
  assert.deepEqual(await listed({ limit: 2, sortOrder: "asc" }), ids);
  assert.deepEqual(idsOf((await Snapshot.list({ limit: 2 })).snapshots), [foreign, ids[4]]);
  assert.deepEqual((await Snapshot.list({ name: "unknown" })).snapshots, []);
});

test("a deleted snapshot stays readable, cannot be used, and its descendants work", async () => {
  const source = await Sandbox.create();
  await shell(source, "echo inherited >file");
  const snapshot = await source.snapshot();
  const [running, stopped] = [await createFrom(snapshot.snapshotId), await createFrom(snapshot.snapshotId)];
  await stopped.stop();

  await snapshot.delete();
  await snapshot.delete();
  assert.equal((await Snapshot.get({ snapshotId: snapshot.snapshotId })).status, "deleted");
  await rejectsWith(createFrom(snapshot.snapshotId), 410, "snapshot_not_found");
  await rejectsWith(Sandbox.fork({ sourceSandbox: source.name }), 410, "snapshot_not_found");
  await assertVolumesMatchRecords(server);
  assert.equal(await shell(running, "cat file"), "inherited");
  await running.stop();
  for (const child of [running, stopped]) assert.equal(await shell(child, "cat file"), "inherited");
});

test("a snapshot that never was is not found", async () => {
  const snapshotId = `snap_${"0".repeat(28)}`;
  await rejectsWith(Snapshot.get({ snapshotId }), 404, "not_found", snapshotId);
  await rejectsWith(createFrom(snapshotId), 404, "not_found", snapshotId);
  assertRefusal(await api.attempt.deleteSnapshot(snapshotId), 404, "not_found", snapshotId);
});

test("a name whose snapshot was deleted cannot resume, and getOrCreate makes it afresh", async () => {
  const old = await Sandbox.create({ name: "reused" });
  await shell(old, "touch old");
  await api.deleteSnapshot((await old.stop()).snapshot.id);
  await rejectsWith(Sandbox.get({ name: "reused", resume: true }), 410, "snapshot_not_found");

  let created = 0;
  const fresh = await Sandbox.getOrCreate({ name: "reused", resume: true, onCreate: () => created++ });
  assert.deepEqual([created, fresh.name, fresh.status], [1, "reused", "running"]);
  assert.equal(await shell(fresh, "ls"), "");
  assert.equal((await fresh.listSessions()).sessions.length, 1);
});

test("snapshots outlive their sandbox, and are not listed under a new one of its name", async () => {
  const sandbox = await Sandbox.create({ name: "passing" });
  await shell(sandbox, "echo kept >file");
  const { snapshotId } = await sandbox.snapshot();
  await sandbox.delete();

  const successor = await Sandbox.create({ name: "passing" });
  assert.deepEqual((await successor.listSnapshots()).snapshots, []);
  assert.equal(await shell(await createFrom(snapshotId), "cat file"), "kept");
});

test("deleteOrphanSnapshots spares a snapshot that another sandbox would resume from", async () => {
  const sandbox = await Sandbox5.create();
  const [, used] = [await sandbox.snapshot(), await sandbox.snapshot(), await sandbox.snapshot()];
  await createFrom(used.snapshotId);
  await sandbox.delete({ deleteOrphanSnapshots: true });
  assert.deepEqual(idsOf(await keptSnapshots(server)), [used.snapshotId]);
  await assertVolumesMatchRecords(server);
});

test("SDK 1.10 takes, lists, uses and deletes snapshots", async () => {
  const snapshots = [];
  for (let count = 0; count < 3; count++) {
    const sandbox = await Sandbox1.create();
    await shell(sandbox, `echo ${count} >file`);
    snapshots.unshift(await sandbox.snapshot({ expiration: 0 }));
    assert.deepEqual([snapshots[0].sourceSandboxId, snapshots[0].expiresAt], [sandbox.sandboxId, undefined]);
    assert.equal((await Sandbox1.get({ sandboxId: sandbox.sandboxId })).status, "stopped");
  }
  const ids = snapshots.map(({ snapshotId }) => snapshotId);
  const since = snapshots[2].createdAt.getTime() - 1;
  const first = (await Snapshot1.list({ limit: 2, since })).json;
  const second = (await Snapshot1.list({ limit: 2, since, until: first.pagination.next })).json;
  assert.deepEqual(idsOf([...first.snapshots, ...second.snapshots]), ids);
  assert.equal(second.pagination.next, null);

  const source = { type: "snapshot", snapshotId: ids[1] };
  const copy = await Sandbox1.create({ source });
  assert.deepEqual([copy.sourceSnapshotId, await shell(copy, "cat file")], [ids[1], "1"]);
  await snapshots[1].delete();
  assert.equal((await Snapshot1.get({ snapshotId: ids[1] })).status, "deleted");
  await rejectsWith(Sandbox1.create({ source }), 410, "snapshot_not_found");
});
