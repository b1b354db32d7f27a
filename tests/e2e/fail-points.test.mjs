// A server that dies at any step of a transition finishes or undoes it at its next start, and leaks nothing.

import "./support/debug-build.mjs";

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf, idsOf, keptSnapshots } from "./support/api.mjs";
import { dieAt } from "./support/fail-points.mjs";
import { footprint, isFrozen } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { eventsOf } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import {
  TINY,
  assertVolumesMatchRecords,
  clear,
  createNoted,
  fileInSnapshot,
  noteIdle,
  noteIn,
  startTinyServer,
} from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startTinyServer();
const api = apiOf(server);
const untilIdle = await noteIdle(server);

const BOOT = ["boot-after-launch", "boot-before-commit", "boot-after-commit"];
const STOP = ["stop-after-intent", "stop-after-halt", "stop-after-snapshot", "stop-after-commit"];
const CHECKPOINT = ["checkpoint-after-snapshot", "checkpoint-after-commit"];

/** Has the server die in a call, and checks what it holds when it is back. */
async function crash(point, call) {
  await dieAt(server, point, call);

  await assertVolumesMatchRecords(server);
  // A sandbox of the tiny image has one process, its agent.
  const running = await server.listSandboxes({ status: "running" });
  await untilEqual(async () => (await footprint(server)).processes.length, running.length);

  const events = await eventsOf(server);
  const count = (type) => events.filter((event) => event.type === type).length;
  assert.deepEqual(
    [
      count("sandbox.created") - count("sandbox.deleted"),
      count("session.started") - count("session.stopped"),
      count("snapshot.created") - count("snapshot.deleted"),
    ],
    [(await server.listSandboxes()).length, running.length, (await keptSnapshots(server)).length],
    "the events do not add up to the records",
  );
}

/** One test for each point. Once everything is deleted, the server must hold what it held when idle. */
function atEach(points, title, body) {
  for (const point of points) {
    test(`${title}, at ${point}`, async (context) => {
      context.after(() => clear(server));
      await body((call) => crash(point, call), point);
      await clear(server);
      await untilIdle();
    });
  }
}

async function statuses() {
  return Object.fromEntries((await server.listSandboxes()).map(({ name, status }) => [name, status]));
}

atEach(BOOT, "a create is whole or absent, and its repeat makes one sandbox", async (dieIn, point) => {
  const create = () => apiOf(server, { "idempotency-key": point }).create({ ...TINY, name: "new" });
  await dieIn(create);
  assert.deepEqual(await statuses(), point === "boot-after-commit" ? { new: "running" } : {});
  await api.write((await create()).session.id, "/note", "works");
});

atEach(BOOT, "a resume is whole or undone", async (dieIn, point) => {
  await api.stop((await createNoted(server, "old", "kept")).session.id);
  await dieIn(() => api.resume("old"));
  assert.deepEqual(await statuses(), { old: point === "boot-after-commit" ? "running" : "stopped" });
  assert.equal(await noteIn(server, "old"), "kept");
});

atEach(BOOT, "a fork is whole or absent", async (dieIn, point) => {
  await api.stop((await createNoted(server, "source", "kept")).session.id);
  await dieIn(() => api.fork("source", { name: "copy" }));
  if (point === "boot-after-commit") assert.equal(await noteIn(server, "copy"), "kept");
  else assert.deepEqual(await statuses(), { source: "stopped" });
  assert.equal(await noteIn(server, "source"), "kept");
});

atEach(
  [...CHECKPOINT, ...BOOT],
  "live forks are all or none, and their source runs on",
  async (dieIn, point) => {
    const { session } = await createNoted(server, "source", "live");
    const names = ["first", "second", "third"];
    await dieIn(() => api.forks("source", { names, live: true }));
    assert.equal(await api.read(session.id, "/note"), "live");
    if (point === "boot-after-commit") {
      for (const name of names) assert.equal(await noteIn(server, name), "live");
    } else {
      assert.deepEqual(await statuses(), { source: "running" });
      await untilEqual(() => keptSnapshots(server), []);
    }
  },
);

for (const [what, persistent, call, creationMethod, stopReason] of [
  ["stop", true, api.stop, "automatic", "requested"],
  ["snapshot", false, api.snapshot, "manual", "snapshot"],
]) {
  atEach(STOP, `a ${what} is finished as it was asked`, async (dieIn) => {
    const { session } = await createNoted(server, "ending", "kept", { persistent });
    await dieIn(() => call(session.id));
    const [snapshot, ...others] = await keptSnapshots(server);
    assert.deepEqual([snapshot.creationMethod, others], [creationMethod, []]);
    assert.partialDeepStrictEqual(await api.get("ending"), {
      sandbox: { status: "stopped", currentSnapshotId: snapshot.id },
      session: { stopReason },
    });
    assert.equal(await noteIn(server, "ending"), "kept");
  });
}

atEach(STOP, "the stop of an ephemeral sandbox is finished without a snapshot", async (dieIn) => {
  const { session } = await createNoted(server, "ending", "private", { persistent: false });
  await dieIn(() => api.stop(session.id));
  assert.deepEqual([await statuses(), await keptSnapshots(server)], [{ ending: "stopped" }, []]);
});

atEach(
  ["stop-after-halt"],
  "a hold keeps an ephemeral sandbox's disk, and can be repeated",
  async (dieIn) => {
    await createNoted(server, "evidence", "failed here", { persistent: false });
    await dieIn(() => api.hold("evidence"));
    const { sandbox } = await api.hold("evidence");
    assert.equal(await fileInSnapshot(server, sandbox.currentSnapshotId), "failed here");
  },
);

atEach(["stop-after-commit", "boot-after-launch"], "a rollback loses neither disk", async (dieIn) => {
  const { session } = await createNoted(server, "rolling", "earlier");
  const { snapshot } = await api.checkpoint("rolling");
  await api.write(session.id, "/note", "later");
  await dieIn(() => api.rollback("rolling", snapshot.id));
  const notes = idsOf(await keptSnapshots(server)).map((id) => fileInSnapshot(server, id));
  assert.deepEqual(await Promise.all(notes), ["later", "earlier"]);
  await api.rollback("rolling", snapshot.id);
  assert.equal(await noteIn(server, "rolling"), "earlier");
});

atEach(CHECKPOINT, "a checkpoint is whole or absent, and its session runs on", async (dieIn, point) => {
  const { session } = await createNoted(server, "busy", "kept");
  await dieIn(() => api.checkpoint("busy"));
  await api.write(session.id, "/note", "later");
  const notes = idsOf(await keptSnapshots(server)).map((id) => fileInSnapshot(server, id));
  assert.deepEqual(await Promise.all(notes), point === "checkpoint-after-commit" ? ["kept"] : []);
});

atEach(
  ["pause-before-commit", "pause-after-commit", "wake-before-commit"],
  "a sandbox is frozen just if it is on record as paused",
  async (dieIn, point) => {
    const { session } = await createNoted(server, "napper", "kept");
    if (point === "wake-before-commit") await api.pause("napper");
    await dieIn(() => (point === "wake-before-commit" ? api.resume("napper") : api.pause("napper")));
    const isPaused = point !== "pause-before-commit";
    const [agent] = (await footprint(server)).processes;
    assert.deepEqual(
      ["pausedAt" in (await api.get("napper")).session, isFrozen(agent)],
      [isPaused, isPaused],
    );
    assert.equal(await api.read(session.id, "/note"), "kept");
  },
);

atEach(["delete-after-halt"], "a delete that was not recorded amounts to a stop", async (dieIn) => {
  await createNoted(server, "doomed", "kept");
  await dieIn(() => api.delete("doomed"));
  assert.deepEqual(await statuses(), { doomed: "stopped" });
  assert.equal(await noteIn(server, "doomed"), "kept");
});

atEach(
  ["delete-after-commit"],
  "a delete that was recorded is finished, with the snapshots that it was to take",
  async (dieIn) => {
    await createNoted(server, "doomed", "private");
    await api.checkpoint("doomed");
    await api.checkpoint("doomed");
    await dieIn(() => api.delete("doomed", { deleteOrphanSnapshots: true }));
    assert.deepEqual([await statuses(), await keptSnapshots(server)], [{}, []]);
  },
);

atEach(["snapshot-delete-after-commit"], "a snapshot's deletion is finished", async (dieIn) => {
  const { snapshot } = await api.stop((await createNoted(server, "owner", "private")).session.id);
  await dieIn(() => api.deleteSnapshot(snapshot.id));
  assertRefusal(await api.attempt.resume("owner"), 410, "snapshot_not_found");
});

test("a stop that only the server's death interrupted gives a snapshot that is not marked as recovered", async (context) => {
  context.after(() => clear(server));
  const { session } = await createNoted(server, "ending", "kept");
  await crash("stop-after-halt", () => api.stop(session.id));
  assert.equal((await keptSnapshots(server))[0].recovered, undefined);
});
