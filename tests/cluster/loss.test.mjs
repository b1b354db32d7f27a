// What is kept and what is lost when a node dies, is cut off, restarts or drains.

import assert from "node:assert/strict";
import test from "node:test";

import { visit } from "../e2e/ingress/visitor.mjs";
import { apiOf } from "../e2e/support/api.mjs";
import { isAlive, sandboxProcesses } from "../e2e/support/host.mjs";
import { setAside } from "../e2e/support/integrity.mjs";
import { until, untilEqual } from "../e2e/support/poll.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { OURS } from "../e2e/support/teams.mjs";
import { POSTGRES_PORT } from "./services/postgres.mjs";
import { S3_PORT } from "./services/s3.mjs";
import { LINK_PORT } from "./support/node.mjs";
import {
  STOP_BEFORE_UPLOAD,
  SMALL,
  createDrive,
  run,
  runIn,
  startSmallCluster,
  stopSafely,
  untilSafe,
  waited,
} from "./support/small.mjs";

const cluster = await startSmallCluster();
const [victim, survivor] = cluster.nodes;
const api = apiOf(survivor);

test.afterEach(async () => {
  await victim.machine.heal();
  victim.flags = [];
  await cluster.start();
  await cluster.deleteSandboxes();
});

/** Gives the session of a new sandbox on the victim, whose /note holds `note`. */
async function createNoted(name, note, settings) {
  const { session } = await apiOf(victim).create({ ...SMALL, name, ...settings });
  assert.equal(session.nodeId, victim.id);
  await run(victim, session, `echo ${note} >/note`);
  return session;
}

async function checkpointSafely(name) {
  const { snapshot } = await api.checkpoint(name, {});
  await untilSafe(survivor, snapshot);
  return snapshot;
}

function untilStopped(name) {
  return until(`${name} to stop`, async () => (await api.get(name)).sandbox.status === "stopped");
}

async function assertLossExplained(name, ...patterns) {
  const { cause, facts } = await survivor.call("GET", `${OURS}/sandboxes/${name}/explanation`);
  assert.equal(cause, "node_lost");
  for (const pattern of patterns) assert.match(JSON.stringify(facts), pattern);
}

/** Starts a command that runs until /go exists. Gives the promise of its reply. */
async function beginGated(through, session) {
  const reply = apiOf(through).attempt.run(
    session.id,
    waited(">/begun; until [ -e /go ]; do sleep 0.1; done"),
  );
  await run(survivor, session, "until [ -e /begun ]; do sleep 0.1; done");
  return { reply };
}

test("a dead node's sandboxes resume from their last safe snapshots, and explain says what was lost", async () => {
  await createDrive(cluster, "kept");
  const mounts = { "/data": { drive: "kept" } };
  const first = await createNoted("stopped-once", "safe", { mounts });
  await run(victim, first, "echo safe >/data/note");
  const stop = await stopSafely(victim, first);
  await runIn(victim, "stopped-once", "echo lost >/note; echo lost >/data/note");
  await createNoted("checkpointed", "safe");
  const checkpoint = await checkpointSafely("checkpointed");
  await runIn(victim, "checkpointed", "echo lost >/note");
  const doomed = await createNoted("never-kept", "lost");

  await victim.destroy();
  assertRefusal(await api.attempt.run(doomed.id, waited("true")), 503, "unavailable");
  for (const name of ["stopped-once", "checkpointed", "never-kept"]) await untilStopped(name);
  assert.equal(await runIn(survivor, "stopped-once", "cat /note /data/note"), "safe\nsafe\n");
  await assertLossExplained("stopped-once", new RegExp(`resumes from ${stop.id}`), /to its drives/);
  assert.equal(await runIn(survivor, "checkpointed", "cat /note"), "safe\n");
  await assertLossExplained("checkpointed", new RegExp(`resumes from ${checkpoint.id}`));
  assertRefusal(await api.attempt.resume("never-kept"), 400, "snapshot_not_found");
  await assertLossExplained("never-kept", /all its files are lost/);
});

test("a snapshot that was not safe goes with its node, and the sandbox falls back to the one before", async () => {
  await victim.restart({ flags: STOP_BEFORE_UPLOAD });
  const session = await createNoted("unlucky", "safe");
  const checkpoint = await checkpointSafely("unlucky");
  await run(victim, session, "echo lost >/note");
  await victim.machine.cut(S3_PORT);
  const { snapshot } = await api.stop(session.id);
  assert.equal(snapshot.safe, false);

  await victim.kill("SIGKILL");
  await untilEqual(async () => (await api.getSnapshot(snapshot.id)).snapshot.status, "deleted");
  assert.equal(await runIn(survivor, "unlucky", "cat /note"), "safe\n");
  await assertLossExplained("unlucky", new RegExp(`resumes from ${checkpoint.id}`));

  await victim.machine.heal();
  await cluster.start();
  assert.deepEqual(await setAside(victim), [snapshot.id]);
  await victim.call("DELETE", `${OURS}/pool/volumes/${snapshot.id}`);
});

test("a deleted sandbox's snapshot stays until its fork has a safe one of its own", async () => {
  await victim.restart({ flags: STOP_BEFORE_UPLOAD });
  const origin = await stopSafely(victim, await createNoted("parent", "safe"));
  const { session } = await apiOf(victim).fork("parent", { name: "child" });
  const query = { projectId: cluster.projectId, deleteOrphanSnapshots: true };
  await survivor.call("DELETE", "/v2/sandboxes/parent", { query });
  await victim.machine.cut(S3_PORT);
  const { snapshot } = await api.stop(session.id);

  await victim.destroy();
  const status = async ({ id }) => (await api.getSnapshot(id)).snapshot.status;
  await untilEqual(() => status(snapshot), "deleted");
  assert.equal(await runIn(survivor, "child", "cat /note"), "safe\n");
  await stopSafely(survivor, (await api.resume("child")).session);
  await untilEqual(() => status(origin), "deleted");
});

test("a node that is cut off ends its sandboxes before they resume elsewhere, and commits nothing", async () => {
  const session = await createNoted("cut-off", "safe");
  await checkpointSafely("cut-off");
  const [id, processes] = [victim.id, await sandboxProcesses(victim)];
  await victim.machine.cut(POSTGRES_PORT, S3_PORT, LINK_PORT);

  const late = assert.rejects(apiOf(victim).create({ ...SMALL, name: "too-late" }), /fetch failed/);
  const uncertain = api.attempt.run(session.id, waited("true"));
  await untilStopped("cut-off");
  assert.ok(processes.length > 0);
  assert.deepEqual(processes.filter(isAlive), []);
  assert.equal(await victim.ended(), 1);
  await late;
  // It went out on an open link, so a client must not send it again.
  assertRefusal(await uncertain, 422, "sandbox_unresponsive", "may or may not");
  assert.equal(await runIn(survivor, "cut-off", "cat /note"), "safe\n");

  await victim.machine.heal();
  await cluster.start();
  assert.notEqual(victim.id, id);
  assert.deepEqual(await setAside(victim), [session.id]);
  await victim.call("DELETE", `${OURS}/pool/volumes/${session.id}`);
  assertRefusal(await api.attempt.get("too-late"), 404, "not_found");
});

test("a node that is paused past its lease commits nothing when it wakes", async () => {
  const session = await createNoted("paused", "safe");
  const checkpoint = await checkpointSafely("paused");
  process.kill(victim.pid, "SIGSTOP");
  victim.inService = false;
  const stop = apiOf(victim)
    .attempt.stop(session.id)
    .catch(() => {});
  await untilStopped("paused");
  const { session: next } = await api.resume("paused");

  assert.equal(await victim.kill("SIGCONT"), 1);
  await stop;
  assert.partialDeepStrictEqual((await api.get("paused")).sandbox, {
    status: "running",
    currentSessionId: next.id,
    currentSnapshotId: checkpoint.id,
  });
});

test("a resume is not sent to a node that has only just been expelled", async () => {
  // Through the survivor, so that it has a connection open on which a request would be lost.
  await stopSafely(survivor, await createNoted("stranded", "kept"));
  const expelled = victim.id;
  process.kill(victim.pid, "SIGSTOP");
  victim.inService = false;
  try {
    await cluster.postgres.query(`DELETE FROM nodes WHERE id = '${expelled}'`);
    const { session } = await api.resume("stranded");
    assert.notEqual(session.nodeId, expelled);
    assert.equal(await run(survivor, session, "cat /note"), "kept\n");
  } finally {
    await victim.kill("SIGCONT");
  }
});

test("a node that restarts within its lease keeps its sandboxes running", async () => {
  const session = await createNoted("undisturbed", "kept");
  const id = victim.id;
  await victim.restart({ signal: "SIGKILL" });
  assert.equal(victim.id, id);
  assert.equal(await run(survivor, session, "cat /note"), "kept\n");
});

test("when PostgreSQL is away for longer than the lease, every node stops, and no file is lost", async () => {
  await createNoted("patient", "kept");
  await cluster.postgres.crash();
  assert.deepEqual(await Promise.all(cluster.nodes.map((node) => node.ended())), [1, 1, 1]);

  const started = cluster.start();
  await until("the nodes to wait", () =>
    cluster.nodes.every(({ log }) => /waiting for PostgreSQL/.test(log)),
  );
  await cluster.postgres.start();
  await started;
  assert.equal(await runIn(survivor, "patient", "cat /note"), "kept\n");
});

test("a drain lets commands finish, its own and those that it passes on, and hands the files over", async () => {
  await victim.restart({ flags: ["--drain-timeout", "10m"] });
  await createDrive(cluster, "handed");
  const idle = await createNoted("idle", "kept", { mounts: { "/data": { drive: "handed" } } });
  await run(victim, idle, "echo kept >/data/note");
  const busy = await createNoted("busy", "kept");
  const { session: afar } = await api.create(SMALL);
  const commands = [await beginGated(survivor, busy), await beginGated(victim, afar)];

  const ended = victim.kill("SIGTERM");
  await untilStopped("idle");
  assertRefusal(await victim.request("GET", "/readyz"), 503, "unavailable");
  assert.notEqual((await apiOf(victim).create(SMALL)).session.nodeId, victim.id);
  assert.equal(await runIn(victim, "idle", "cat /note /data/note"), "kept\nkept\n");
  await api.write(busy.id, "/go", "");
  await untilStopped("busy");
  await api.write(afar.id, "/go", "");
  for (const { reply } of commands) assert.match((await reply).text, /"exitCode":0/);

  assert.equal(await ended, 0);
  assert.equal(Object.keys(await cluster.states()).length, 2);
  await victim.destroy();
  assert.equal(await runIn(survivor, "busy", "cat /note"), "kept\n");
});

test("a drain waits for a visitor, and not for the service that answers", async () => {
  await victim.restart({ flags: ["--drain-timeout", "10m"] });
  await createNoted("idle", "kept");
  const web = { name: "web", command: "httpd", args: ["-f", "-p", "3000", "-h", "/etc"], port: 3000 };
  const session = await createNoted("shop", "kept", { ports: [3000], __services: [web] });
  const page = "#!/bin/sh\n>/begun; until [ -e /go ]; do sleep 0.1; done; echo; echo served\n";
  await api.write(session.id, "/etc/cgi-bin/slow", page);
  await run(victim, session, "chmod +x /etc/cgi-bin/slow");
  const { host } = new URL((await api.get("shop")).routes[0].url);
  const reply = visit(`${survivor.url}/cgi-bin/slow`, { headers: { host } });
  await run(survivor, session, "until [ -e /begun ]; do sleep 0.1; done");

  const ended = victim.kill("SIGTERM");
  await untilStopped("idle");
  await api.write(session.id, "/go", "");
  assert.partialDeepStrictEqual(await reply, { status: 200, text: "served\n" });
  assert.equal(await ended, 0);
  assert.equal((await api.get("shop")).sandbox.status, "stopped");
});

test("a drain outlasts a bucket that is away", async () => {
  await victim.restart({ flags: ["--drain-timeout", "1s"] });
  await createDrive(cluster, "delayed");
  const session = await createNoted("delayed", "kept", { mounts: { "/data": { drive: "delayed" } } });
  await run(victim, session, "echo kept >/data/note");
  await cluster.s3.crash();

  const failures = () => victim.log.match(/could not use the bucket/g)?.length ?? 0;
  const [before, ended] = [failures(), victim.kill("SIGTERM")];
  await until("several stops to fail", () => failures() > before + 3);
  await cluster.s3.start();
  assert.equal(await ended, 0);
  await victim.destroy();
  assert.equal(await runIn(survivor, "delayed", "cat /note /data/note"), "kept\nkept\n");
});
