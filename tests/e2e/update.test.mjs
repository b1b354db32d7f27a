// Changing a sandbox's settings and its current snapshot, and the history that its sessions add up to.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { DAY, apiOf, idsOf, listAll } from "./support/api.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { startClearedServer } from "./support/state.mjs";

const server = await startClearedServer();
const api = apiOf(server);

test("an update replaces the fields that it gives, keeps the rest, and does not resume", async () => {
  const sandbox = await Sandbox.create({
    tags: { team: "blue", stage: "test" },
    snapshotExpiration: 2 * DAY,
    keepLastSnapshots: { count: 2 },
  });
  await sandbox.stop();
  const { keepLastSnapshots, ...before } = (await api.get(sandbox.name)).sandbox;
  assert.equal(keepLastSnapshots.count, 2);

  const changes = { tags: { team: "green" }, persistent: false, timeout: 900_000 };
  await sandbox.update({ ...changes, keepLastSnapshots: null });
  const { sandbox: after } = await api.get(sandbox.name);
  assert.deepEqual(after, { ...before, ...changes, updatedAt: after.updatedAt });
  assert.deepEqual(await server.listSandboxes({ tags: "stage:test" }), []);
  assert.deepEqual(await server.listSandboxes({ tags: "team:green" }), [after]);
});

test("vCPUs, environment and timeout wait for the next session, and the deadline does not move", async () => {
  const sandbox = await Sandbox.create({ env: { OLD: "old" }, timeout: 600_000 });
  const changes = { resources: { vcpus: 1 }, env: { NEW: "new" }, timeout: 900_000 };
  const { sandbox: updated } = await api.update(sandbox.name, changes);
  assert.equal(updated.expiresAt, sandbox.expiresAt.getTime());
  assert.partialDeepStrictEqual((await api.get(sandbox.name)).session, { vcpus: 2, timeout: 600_000 });
  assert.equal(await shell(sandbox, "echo $OLD $NEW"), "old");

  await sandbox.stop();
  assert.equal(await shell(sandbox, "echo $OLD $NEW $(nproc)"), "new 1");
  assert.equal(sandbox.currentSession().timeout, 900_000);
});

test("the SDK's longer timeout extends the running session once", async () => {
  const sandbox = await Sandbox.create({ timeout: 600_000 });
  await sandbox.update({ timeout: 900_000 });
  const timeout = { timeout: 900_000 };
  assert.partialDeepStrictEqual(await api.get(sandbox.name), { sandbox: timeout, session: timeout });
});

test("persistence decides at the stop whether the running session's disk is kept", async () => {
  const sandbox = await Sandbox.create({ persistent: false });
  await shell(sandbox, "echo kept >file");
  await sandbox.update({ persistent: true });
  await sandbox.stop();
  await shell(sandbox, "echo dropped >file");
  await sandbox.update({ persistent: false });
  assert.equal((await sandbox.stop()).snapshot, undefined);
  assert.equal(await shell(sandbox, "cat file"), "kept");
});

test("currentSnapshotId rolls back, and forward again", async () => {
  const sandbox = await Sandbox.create({ persistent: false });
  const ids = [];
  for (const version of [0, 1, 2]) {
    await shell(sandbox, `echo ${version} >file`);
    ids.push((await sandbox.snapshot()).snapshotId);
  }
  for (const version of [0, 2, 1]) {
    await sandbox.update({ currentSnapshotId: ids[version] });
    assert.equal((await api.get(sandbox.name)).sandbox.status, "stopped");
    assert.equal(await shell(sandbox, "cat file"), `${version}`);
    assert.equal(
      (await api.getSnapshot((await sandbox.snapshot()).snapshotId)).snapshot.parentId,
      ids[version],
    );
  }
});

test("another sandbox's snapshot brings its own image along", async () => {
  const other = await Sandbox.create({ image: "vercel/sandbox/universal" });
  await shell(other, "echo foreign >file");
  const sandbox = await Sandbox.create({ runtime: "node24" });
  await sandbox.stop();
  await sandbox.update({ currentSnapshotId: (await other.snapshot()).snapshotId });
  assert.equal(await shell(sandbox, "echo $(cat file) $(id -un) $PWD"), "foreign ubuntu /vercel");
});

test("a refused update changes nothing, and is never the 410 on which getOrCreate deletes", async () => {
  const sandbox = await Sandbox.create();
  const [deleted] = [await sandbox.snapshot(), await sandbox.snapshot()];
  await deleted.delete();
  const before = await api.get(sandbox.name);
  const update = (params) => sandbox.update({ tags: { changed: "yes" }, ...params });
  await rejectsWith(
    update({ currentSnapshotId: deleted.snapshotId }),
    400,
    "bad_request",
    "currentSnapshotId",
  );
  await rejectsWith(update({ currentSnapshotId: `snap_${"0".repeat(28)}` }), 404, "not_found");
  await rejectsWith(update({ resources: { vcpus: 3 } }), 400, "bad_request", "vcpus");
  assertRefusal(await api.attempt.update("unknown", {}), 404, "not_found");
  assert.deepEqual(await api.get(sandbox.name), before);
});

test("a sandbox's totals are the sums over its sessions", async () => {
  const sandbox = await Sandbox.create();
  for (let round = 0; round < 3; round++) {
    await shell(sandbox, "head -c 20M /dev/zero | sha256sum");
    await sandbox.stop();
  }
  await sandbox.stop();
  const { sessions } = await sandbox.listSessions();
  const sum = (read) => sessions.reduce((total, session) => total + read(session), 0);
  assert.ok(sessions.every(({ activeCpuDurationMs, duration }) => activeCpuDurationMs > 0 && duration > 0));
  assert.partialDeepStrictEqual((await api.get(sandbox.name)).sandbox, {
    totalActiveCpuDurationMs: sum((session) => session.activeCpuDurationMs),
    totalDurationMs: sum((session) => session.duration),
    totalIngressBytes: sum((session) => session.networkTransfer.ingress),
    totalEgressBytes: sum((session) => session.networkTransfer.egress),
  });
});

test("the project lists every sandbox's sessions with their sources, until the sandbox is deleted", async () => {
  const first = await api.create({ name: "first" });
  const other = await api.create({ name: "other" });
  const { snapshot } = await api.snapshot(first.session.id);
  const resumed = await api.resume("first");
  const shown = (session) => [session.sourceSandboxName, session.stopReason, session.sourceSnapshotId];
  const sessions = await listAll(server, "sessions", { limit: 2 });
  assert.deepEqual(idsOf(sessions), [resumed.session.id, other.session.id, first.session.id]);
  assert.deepEqual(sessions.map(shown), [
    ["first", undefined, snapshot.id],
    ["other", undefined, undefined],
    ["first", "snapshot", undefined],
  ]);
  await api.delete("first");
  assert.deepEqual(idsOf(await listAll(server, "sessions")), [other.session.id]);
});
