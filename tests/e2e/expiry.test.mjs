// What goes as days pass, and what stays.

import assert from "node:assert/strict";
import test from "node:test";

import { DAY, apiOf, idsOf, keptSnapshots } from "./support/api.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import {
  TINY,
  age,
  assertVolumesMatchRecords,
  clear,
  createNoted,
  fileInSnapshot,
  noteIn,
  startTinyServer,
} from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startTinyServer();
const api = apiOf(server);
test.afterEach(() => clear(server));

/** Makes a stopped sandbox whose note is its name, and gives its snapshot's id. */
async function createStopped(name, settings) {
  const { session } = await createNoted(server, name, name, settings);
  return (await api.stop(session.id)).snapshot?.id;
}

async function names() {
  return (await server.listSandboxes({ sortBy: "name", sortOrder: "asc" })).map(({ name }) => name);
}

test("an expired snapshot reads as deleted, cannot be used and loses its volume; its child works", async () => {
  const snapshotId = await createStopped("parent", { snapshotExpiration: DAY });
  const source = { type: "snapshot", snapshotId };
  const { snapshot: child } = await api.stop((await api.create({ source, name: "child" })).session.id);

  await age(server, 2 * DAY);
  assert.equal((await api.getSnapshot(snapshotId)).snapshot.status, "deleted");
  assertRefusal(await api.attempt.resume("parent"), 410, "snapshot_not_found");
  assertRefusal(await api.attempt.create({ source }), 410, "snapshot_not_found");
  assert.deepEqual(idsOf(await keptSnapshots(server)), [child.id]);
  await assertVolumesMatchRecords(server);
  assert.equal(await noteIn(server, "child"), "parent");
});

test("each use restarts a snapshot's lifetime, and reading its record does not", async () => {
  const used = await createStopped("used", { snapshotExpiration: 3 * DAY });
  const read = await createStopped("read", { snapshotExpiration: 3 * DAY });
  await age(server, 2 * DAY);
  await fileInSnapshot(server, used);
  await api.getSnapshot(read);
  await age(server, 2 * DAY);
  assert.deepEqual(idsOf(await keptSnapshots(server)), [used]);
  assert.equal(await noteIn(server, "used"), "used");
});

test("a sandbox that cannot resume is removed after 14 idle days, and no other is", async () => {
  await createStopped("ephemeral", { persistent: false });
  await createStopped("expired", { snapshotExpiration: DAY });
  await createStopped("resumable");
  await age(server, 13 * DAY);
  await createStopped("recent", { persistent: false });
  await assertVolumesMatchRecords(server);
  assert.deepEqual(await names(), ["ephemeral", "expired", "recent", "resumable"]);

  await age(server, 2 * DAY);
  await untilEqual(names, ["recent", "resumable"]);
  assert.equal(await noteIn(server, "resumable"), "resumable");
});

test("what is held, named as a template or without an end outlasts a year", async () => {
  await createStopped("ordinary");
  const endless = await createStopped("endless", { snapshotExpiration: 0 });
  const [held, named, evidence] = [
    await createStopped("held"),
    await createStopped("named"),
    await createStopped("evidence"),
  ];
  await createStopped("empty-evidence", { persistent: false });
  await api.holdSnapshot(held);
  await api.putTemplate("base", { snapshotId: named });
  await api.hold("evidence");
  await api.hold("empty-evidence");

  await age(server, 365 * DAY);
  await untilEqual(names, ["empty-evidence", "endless", "evidence", "held", "named"]);
  const kept = await keptSnapshots(server);
  assert.deepEqual(idsOf(kept), [evidence, named, held, endless]);
  assert.ok(kept.every(({ expiresAt }) => expiresAt === undefined));
  await assertVolumesMatchRecords(server);
  assert.equal(await fileInSnapshot(server, evidence), "evidence");
});

test("ending a long hold, or removing an old template's name, does not expire the snapshot at once", async () => {
  await createStopped("evidence");
  await api.putTemplate("base", { snapshotId: await createStopped("named") });
  await api.hold("evidence");
  await age(server, 365 * DAY);
  await api.release("evidence");
  await api.deleteTemplate("base");
  for (const name of ["evidence", "named"]) assert.equal(await noteIn(server, name), name);
});

test("an idempotency key is forgotten after 24 hours", async () => {
  const create = async () => (await apiOf(server, { "idempotency-key": "daily" }).create(TINY)).sandbox.name;
  const first = await create();
  await age(server, 0.75 * DAY);
  assert.equal(await create(), first);
  await age(server, 0.5 * DAY);
  await until("the key to be forgotten", async () => (await create()) !== first);
});
