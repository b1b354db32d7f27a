// What is held can be read and forked, and cannot be resumed, changed or deleted.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, idsOf, keptSnapshots } from "./support/api.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import { TINY, clear, createNoted, fileInSnapshot, noteIn, startTinyServer } from "./support/state.mjs";

const server = await startTinyServer();
await server.redirectSdk();
const api = apiOf(server);
test.afterEach(() => clear(server));

for (const persistent of [true, false]) {
  test(`holding a running sandbox stops it and keeps its disk, with persistent: ${persistent}`, async () => {
    await createNoted(server, "evidence", "failed here", { persistent });
    const held = await api.hold("evidence");
    assert.partialDeepStrictEqual(held, {
      sandbox: { held: true, status: "stopped", persistent },
      session: { status: "stopped" },
    });
    assert.equal((await api.hold("evidence")).sandbox.currentSnapshotId, held.sandbox.currentSnapshotId);
    assert.equal(await fileInSnapshot(server, held.sandbox.currentSnapshotId), "failed here");
  });
}

test("nothing alters a held sandbox or its snapshots, also after a restart", async () => {
  await createNoted(server, "evidence", "failed here");
  const { snapshot: checkpoint } = await api.checkpoint("evidence");
  const { sandbox, session } = await api.hold("evidence");
  await server.restart({ signal: "SIGKILL" });
  const observe = () => Promise.all([api.get("evidence"), keptSnapshots(server)]);
  const before = await observe();
  assert.deepEqual(
    before[1].map(({ held }) => held),
    [true, true],
  );

  for (const reply of [
    await api.attempt.resume("evidence"),
    await api.attempt.update("evidence", { tags: { changed: "yes" } }),
    await api.attempt.update("evidence", { currentSnapshotId: checkpoint.id }),
    await api.attempt.rollback("evidence", checkpoint.id),
    await api.attempt.delete("evidence"),
    await api.attempt.delete("evidence", { deleteOrphanSnapshots: true }),
    await api.attempt.deleteSnapshot(checkpoint.id),
    await api.attempt.deleteSnapshot(sandbox.currentSnapshotId),
  ]) {
    assertRefusal(reply, 409, "held");
  }
  assertRefusal(await api.attempt.write(session.id, "/note", "tampered"), 410, "sandbox_stopped");
  await api.stop(session.id);
  assert.deepEqual(await observe(), before);
});

test("the SDK's own resuming and getOrCreate leave a held sandbox as it is", async () => {
  const sandbox = await Sandbox.create({ ...TINY, name: "evidence" });
  const { sandbox: held } = await api.hold("evidence");
  await rejectsWith(sandbox.writeFiles([{ path: "/note", content: "tampered" }]), 409, "held", "evidence");
  await rejectsWith(Sandbox.getOrCreate({ ...TINY, name: "evidence", resume: true }), 409, "held");
  assert.deepEqual((await api.get("evidence")).sandbox, held);
});

test("forks of a held sandbox are free, and what they do does not reach it", async () => {
  await createNoted(server, "evidence", "failed here");
  const { currentSnapshotId } = (await api.hold("evidence")).sandbox;
  for (const request of [{ name: "plain" }, { name: "live", __live: true }]) {
    const { sandbox, session } = await api.fork("evidence", request);
    assert.equal(await noteIn(server, sandbox.name), "failed here");
    await api.write(session.id, "/note", "fixed");
    const { snapshot } = await api.stop(session.id);
    assert.ok(!sandbox.held && !snapshot.held);
    await api.delete(sandbox.name, { deleteOrphanSnapshots: true });
  }
  assert.equal(await fileInSnapshot(server, currentSnapshotId), "failed here");
});

test("a released sandbox resumes, and goes with its snapshots", async () => {
  await createNoted(server, "evidence", "failed here");
  await api.hold("evidence");
  for (let repeat = 0; repeat < 2; repeat++) assert.ok(!(await api.release("evidence")).sandbox.held);
  assert.equal(await noteIn(server, "evidence"), "failed here");
  await api.delete("evidence", { deleteOrphanSnapshots: true });
  assert.deepEqual(await keptSnapshots(server), []);
});

test("a held snapshot outlasts eviction and its sandbox, until it is released", async () => {
  const { session } = await createNoted(server, "owner", "first", { keepLastSnapshots: { count: 1 } });
  const { id } = (await api.stop(session.id)).snapshot;
  const resumed = await api.resume("owner");
  assert.equal((await api.holdSnapshot(id)).snapshot.held, true);
  assertRefusal(await api.attempt.deleteSnapshot(id), 409, "held", id);
  await api.stop(resumed.session.id);
  await api.delete("owner", { deleteOrphanSnapshots: true });
  assert.deepEqual(idsOf(await keptSnapshots(server)), [id]);
  assert.equal(await fileInSnapshot(server, id), "first");

  assert.ok(!(await api.releaseSnapshot(id)).snapshot.held);
  assert.equal((await api.deleteSnapshot(id)).snapshot.status, "deleted");
});

test("a held snapshot's own sandbox cannot carry on from it, and a fork can", async () => {
  const { id } = (await api.stop((await createNoted(server, "owner", "first")).session.id)).snapshot;
  await api.holdSnapshot(id);
  assertRefusal(await api.attempt.resume("owner"), 409, "held", id);
  assertRefusal(await api.attempt.rollback("owner", id), 409, "held", id);
  await api.stop((await api.fork("owner", { name: "copy", persistent: false })).session.id);
  assert.equal(await noteIn(server, "copy"), "first");
});

test("releasing a sandbox leaves a hold that was put on one of its snapshots", async () => {
  await createNoted(server, "evidence", "failed here");
  const { id } = (await api.checkpoint("evidence")).snapshot;
  await api.holdSnapshot(id);
  await api.hold("evidence");
  await api.release("evidence");
  assertRefusal(await api.attempt.deleteSnapshot(id), 409, "held");
});

test("a hold covers the files of a sandbox whose current snapshot is another's", async () => {
  const { session } = await createNoted(server, "source", "borrowed");
  const { id } = (await api.stop(session.id)).snapshot;
  await api.stop((await api.fork("source", { name: "evidence", persistent: false })).session.id);
  await api.hold("evidence");
  assertRefusal(await api.attempt.deleteSnapshot(id), 409, "held");
});

test("the stop within a hold does not evict older evidence", async () => {
  const { session } = await createNoted(server, "evidence", "first", { keepLastSnapshots: { count: 1 } });
  const { id } = (await api.stop(session.id)).snapshot;
  await api.resume("evidence");
  await api.hold("evidence");
  assert.equal(await fileInSnapshot(server, id), "first");
});

test("what is gone cannot be held", async () => {
  const { id } = (await api.stop((await api.create(TINY)).session.id)).snapshot;
  await api.deleteSnapshot(id);
  assertRefusal(await api.attempt.holdSnapshot(id), 410, "snapshot_not_found");
  assertRefusal(await api.attempt.hold("unknown"), 404, "not_found");
});
