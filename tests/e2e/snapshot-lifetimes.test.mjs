// Which setting gives a snapshot its lifetime, and which snapshots `keepLastSnapshots` keeps.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { DAY, apiOf, idsOf, keptSnapshots } from "./support/api.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { TINY, assertVolumesMatchRecords, clear, startTinyServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startTinyServer();
await server.redirectSdk();
const api = apiOf(server);
test.afterEach(() => clear(server));

function daysOf({ expiresAt, lastUsedAt }) {
  return expiresAt === undefined ? Infinity : (expiresAt - lastUsedAt) / DAY;
}

/** Takes snapshots one after another, and gives their ids, newest first. */
async function takeSnapshots(sandbox, count) {
  const ids = [];
  while (ids.length < count) ids.unshift((await sandbox.snapshot()).snapshotId);
  return ids;
}

const BOTH = { snapshotExpiration: 2 * DAY, keepLastSnapshots: { count: 5, expiration: 3 * DAY } };

for (const [what, settings, take, days] of [
  ["a stop's lasts 30 days", {}, api.stop, 30],
  ["a manual one lasts 30 days", {}, api.snapshot, 30],
  ["one from the v3 route lasts 7 days", {}, (id) => api.snapshot(id, {}, "v3"), 7],
  ["snapshotExpiration replaces the default", { snapshotExpiration: 2 * DAY }, api.stop, 2],
  ["snapshotExpiration 0 is for ever", { snapshotExpiration: 0 }, api.snapshot, Infinity],
  ["keepLastSnapshots.expiration comes before snapshotExpiration", BOTH, api.stop, 3],
  ["the request comes before both", BOTH, (id) => api.snapshot(id, { expiration: 4 * DAY }), 4],
  ["a request's 0 is for ever", BOTH, (id) => api.snapshot(id, { expiration: 0 }), Infinity],
]) {
  test(`a snapshot's lifetime: ${what}`, async () => {
    const { session } = await api.create({ ...TINY, ...settings });
    assert.equal(daysOf((await take(session.id)).snapshot), days);
  });
}

test("a lifetime under a day, or a count outside 1 to 10, is refused and stops nothing", async () => {
  const { sandbox, session } = await api.create(TINY);
  const brief = await api.attempt.snapshot(session.id, { expiration: DAY - 1 });
  assertRefusal(brief, 400, "bad_request", "expiration");
  for (const [settings, field] of [
    [{ snapshotExpiration: 1000 }, "snapshotExpiration"],
    [{ keepLastSnapshots: { count: 0 } }, "count"],
    [{ keepLastSnapshots: { count: 11 } }, "count"],
    [{ keepLastSnapshots: { count: 1, expiration: 1000 } }, "expiration"],
  ]) {
    assertRefusal(await api.attempt.update(sandbox.name, settings), 400, "bad_request", field);
  }
  assert.deepEqual((await api.get(sandbox.name)).sandbox, sandbox);
});

test("keepLastSnapshots deletes all but the newest, and frees their volumes", async () => {
  const sandbox = await Sandbox.create({ ...TINY, keepLastSnapshots: { count: 2 } });
  assert.deepEqual(sandbox.keepLastSnapshots, { count: 2, deleteEvicted: true });
  const ids = await takeSnapshots(sandbox, 4);
  assert.deepEqual(idsOf(await keptSnapshots(server)), ids.slice(0, 2));
  await assertVolumesMatchRecords(server);
});

test("with deleteEvicted: false the older ones return to the default lifetime", async () => {
  const keepLastSnapshots = { count: 1, expiration: 0, deleteEvicted: false };
  await takeSnapshots(await Sandbox.create({ ...TINY, keepLastSnapshots, snapshotExpiration: 2 * DAY }), 3);
  assert.deepEqual((await keptSnapshots(server)).map(daysOf), [Infinity, 2, 2]);
});

test("keepLastSnapshots spares another sandbox's current snapshot, for as long as it is that", async () => {
  const sandbox = await Sandbox.create({ ...TINY, keepLastSnapshots: { count: 1 } });
  const [shared] = await takeSnapshots(sandbox, 1);
  const fork = await Sandbox.fork({ sourceSandbox: sandbox.name });
  const [newest] = await takeSnapshots(sandbox, 2);
  assert.deepEqual(idsOf(await keptSnapshots(server, sandbox.name)), [newest, shared]);

  await fork.stop();
  const latest = await takeSnapshots(sandbox, 1);
  assert.deepEqual(idsOf(await keptSnapshots(server, sandbox.name)), latest);
});

test("a v4 sandbox keeps one snapshot for 7 days, until keepLastSnapshots is null", async () => {
  const { name } = (await api.create(TINY, "v4")).sandbox;
  const sandbox = await Sandbox.get({ name });
  await takeSnapshots(sandbox, 2);
  assert.deepEqual((await keptSnapshots(server)).map(daysOf), [7]);
  await sandbox.update({ keepLastSnapshots: null });
  await takeSnapshots(sandbox, 2);
  assert.deepEqual((await keptSnapshots(server)).map(daysOf), [7, 7, 7]);
});
