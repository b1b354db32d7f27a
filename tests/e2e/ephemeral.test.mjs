// Once a sandbox's files are meant to be gone, no route gives them and no volume has them.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import test from "node:test";

import { apiOf, keptSnapshots } from "./support/api.mjs";
import { untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import {
  TINY,
  assertVolumesMatchRecords,
  clear,
  createNoted,
  filesHolding,
  startTinyServer,
} from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startTinyServer();
const api = apiOf(server);
test.afterEach(() => clear(server));

/** Creates the sandbox "private" with a secret in its note, which the search of the pool must find. */
async function createPrivate(settings) {
  const secret = randomUUID();
  const { session } = await createNoted(server, "private", secret, settings);
  assert.equal((await filesHolding(server, secret)).length, 1);
  return { secret, session };
}

async function assertGone(secret) {
  await untilEqual(() => filesHolding(server, secret), []);
  assert.deepEqual(await keptSnapshots(server), []);
  await assertVolumesMatchRecords(server);
}

function timeOut(session) {
  return untilEqual(async () => (await api.session(session.id)).session.status, "stopped");
}

for (const [how, settings, end] of [
  ["a stop", {}, (session) => api.stop(session.id)],
  ["its deadline", { timeout: 3000 }, timeOut],
  ["down", {}, () => server.down().then(() => server.start())],
]) {
  test(`after ${how}, the files of a sandbox that is not persistent are gone`, async () => {
    const { secret, session } = await createPrivate({ persistent: false, ...settings });
    await end(session);
    await assertGone(secret);

    assertRefusal(await api.attempt.read(session.id, "/note"), 410, "sandbox_stopped");
    assertRefusal(await api.attempt.snapshot(session.id), 410, "sandbox_stopped");
    assertRefusal(await api.attempt.checkpoint("private"), 410, "sandbox_stopped");
    assertRefusal(await api.attempt.resume("private"), 400, "snapshot_not_found");
    assert.equal((await api.hold("private")).sandbox.currentSnapshotId, undefined);
    assertRefusal(await api.attempt.fork("private", { __live: true }), 400, "snapshot_not_found");
    const fork = await api.fork("private", { timeout: TINY.timeout });
    assertRefusal(await api.attempt.read(fork.session.id, "/note"), 404, "not_found");
  });
}

test("a sandbox that is deleted with its snapshots is gone, checkpoints and all", async () => {
  const { secret, session } = await createPrivate();
  const snapshots = [await api.checkpoint("private"), await api.stop(session.id)];
  const resumed = await api.resume("private");
  await api.delete("private", { deleteOrphanSnapshots: true });
  await assertGone(secret);

  assertRefusal(await api.attempt.read(resumed.session.id, "/note"), 404, "not_found");
  assertRefusal(await api.attempt.fork("private"), 404, "not_found");
  const successor = await api.create({ ...TINY, name: "private" });
  assertRefusal(await api.attempt.read(successor.session.id, "/note"), 404, "not_found");
  for (const { snapshot } of snapshots) {
    const source = { type: "snapshot", snapshotId: snapshot.id };
    assertRefusal(await api.attempt.create({ source }), 410, "snapshot_not_found");
    assert.equal((await api.attempt.rollback("private", snapshot.id)).status, 400);
  }
});

test("a live fork's copy goes with the last fork, also when forks were forked", async () => {
  const { secret, session } = await createPrivate({ persistent: false });
  await api.fork("private", { name: "child", __live: true });
  await api.fork("child", { name: "grandchild", __live: true });
  await api.stop(session.id);
  await api.delete("child");
  await api.delete("grandchild");
  await assertGone(secret);
});

test("an environment's values are in no file, even while the sandbox runs", async () => {
  const secret = randomUUID();
  await apiOf(server, { "idempotency-key": "sealed" }).create({ ...TINY, env: { TOKEN: secret } });
  assert.deepEqual(await filesHolding(server, secret), []);
});

test("a snapshot that was spared for a fork goes once the fork no longer needs it", async () => {
  const { secret, session } = await createPrivate();
  await api.stop(session.id);
  const fork = await api.fork("private");
  await api.delete("private", { deleteOrphanSnapshots: true });
  assert.equal((await keptSnapshots(server)).length, 1);

  await api.delete(fork.sandbox.name, { deleteOrphanSnapshots: true });
  await assertGone(secret);
});
