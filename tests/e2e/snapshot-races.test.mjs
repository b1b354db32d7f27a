// Callers that race over a snapshot get clear answers, and orphan nothing.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, idsOf, keptSnapshots, listAll } from "./support/api.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { detach, shell, untilPrinted } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, clear, noteIdle, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer();
const api = apiOf(server);

test("50 creates from a snapshot while it is deleted each get its files or a 410", async () => {
  const untilIdle = await noteIdle(server);
  const { session } = await api.create();
  await api.write(session.id, "/tmp/note", "inherited");
  const { snapshot } = await api.snapshot(session.id);
  const create = () => api.attempt.create({ source: { type: "snapshot", snapshotId: snapshot.id } });

  const early = Array.from({ length: 25 }, create);
  await Promise.race(early);
  const [, ...replies] = await Promise.all([
    api.deleteSnapshot(snapshot.id),
    ...early,
    ...Array.from({ length: 25 }, create),
  ]);

  const created = replies.filter(({ status }) => status === 200);
  for (const reply of replies) {
    if (reply.status === 200) assert.equal(await api.read(reply.json.session.id, "/tmp/note"), "inherited");
    else assertRefusal(reply, 410, "snapshot_not_found");
  }
  assert.notEqual(created.length, 0);
  assert.equal((await listAll(server, "sandboxes")).length, created.length + 1);
  await assertVolumesMatchRecords(server);
  await clear(server);
  await untilIdle();
});

test("a second caller stops a template that the first is still installing into", async () => {
  const first = await Sandbox.create({ name: "template" });
  const install = 'for ((n = 0; ; n++)); do mkdir $n; seq 1000 >$n/data; echo "installed $n"; done';
  const installer = await detach(first, install);
  await untilPrinted(installer, "installed 20");
  const waiting = Promise.allSettled([installer.wait()]);

  const { snapshot } = await (await Sandbox.get({ name: "template" })).stop();
  const [{ value }] = await waiting;
  assert.notEqual(value?.exitCode, 0);
  const copy = await Sandbox.create({ source: { type: "snapshot", snapshotId: snapshot.id } });
  assert.equal(await shell(copy, "cat {0..20}/data | wc -l"), "21000");
});

test("of a stop and several snapshots at once, one keeps the disk", async () => {
  const { session } = await api.create();
  const [stop, ...snapshots] = await Promise.all([
    api.stop(session.id),
    ...Array.from({ length: 4 }, () => api.attempt.snapshot(session.id)),
  ]);
  for (const reply of snapshots) {
    if (reply.status === 201) assert.equal(reply.json.snapshot.id, stop.snapshot.id);
    else assertRefusal(reply, 410, "sandbox_stopped");
  }
  assert.deepEqual(idsOf(await keptSnapshots(server)), [stop.snapshot.id]);
});

test("a stop that evicts a snapshot never takes it from forks that are starting", async () => {
  const { sandbox, session } = await api.create({ keepLastSnapshots: { count: 1 } });
  await api.stop(session.id);
  const resumed = await api.resume(sandbox.name);
  const [reply] = await Promise.all([
    api.attempt.forks(sandbox.name, { count: 6 }),
    api.stop(resumed.session.id),
  ]);

  if (reply.status !== 200) return assertRefusal(reply, 410, "snapshot_not_found");
  const { snapshot } = await api.getSnapshot(reply.json.forks[0].sandbox.currentSnapshotId);
  assert.equal(snapshot.status, "created");
});
