// A single server's data becomes a cluster's, and settings that would endanger either are refused.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { apiOf, listAll } from "../e2e/support/api.mjs";
import { FORKYARD_BIN, execute } from "../e2e/support/programs.mjs";
import { auditOf, eventsOf } from "../e2e/support/record.mjs";
import { emptyServer } from "../e2e/support/server.mjs";
import { OURS } from "../e2e/support/teams.mjs";
import { openCluster } from "./support/cluster.mjs";
import { SMALL, createDrive, fileInSnapshot, importSmallImage, run, runIn } from "./support/small.mjs";

const cluster = await openCluster();
const single = emptyServer({ after: test.after, passed: true });
const [node] = cluster.nodes;

const forkyard = (...args) => execute([...node.prefix, FORKYARD_BIN, ...args], { env: cluster.s3.env });
const move = () => forkyard("move-to-cluster", "--data-dir", single.dataDir, ...cluster.access);

async function assertRefused(outcome, pattern) {
  const { status, stderr } = await outcome;
  assert.equal(status, 1, stderr);
  assert.match(stderr, pattern);
  assert.doesNotMatch(stderr, /for-tests/);
}

test("one command moves a running server's records, keys, secrets and files", async () => {
  await single.start();
  await importSmallImage(single);
  await createDrive(single, "moved");
  const api = apiOf(single);
  const settings = { name: "worker", env: { SEALED: "secret" }, mounts: { "/data": { drive: "moved" } } };
  const { session } = await api.create({ ...SMALL, ...settings });
  await run(single, session, "echo first >/note; echo drive >/data/note");
  const { snapshot } = await api.checkpoint("worker", {});
  await api.putTemplate("base", { snapshotId: snapshot.id });
  const { command } = await api.run(session.id, { command: "sh", args: ["-c", "echo second | tee /note"] });
  const logs = await api.logs(session.id, command.id);
  const [events, audit] = [await eventsOf(single), await auditOf(single)];

  const { status, stdout, stderr } = await move();
  assert.equal(status, 0, stderr);
  assert.match(stdout, /Sandboxes stopped: 1/);
  await Promise.all(cluster.nodes.map((each) => each.start()));
  Object.assign(cluster, { token: single.token, projectId: single.projectId });

  assert.deepEqual((await eventsOf(cluster)).slice(0, events.length), events);
  assert.deepEqual((await auditOf(cluster)).slice(0, audit.length), audit);
  assert.deepEqual(
    (await listAll(cluster, "snapshots")).map(({ safe }) => safe),
    [true, true],
  );
  assert.equal((await apiOf(cluster).template("base")).template.snapshotId, snapshot.id);
  assert.equal(await fileInSnapshot(cluster, snapshot, "/note"), "first\n");
  assert.equal(await apiOf(cluster).logs(session.id, command.id), logs);
  assert.equal(
    await runIn(cluster, "worker", "cat /note /data/note; echo $SEALED"),
    "second\ndrive\nsecret\n",
  );
  assert.equal((await cluster.call("GET", `${OURS}/nodes`)).nodes.length, 3);
});

test("a second move is refused, and the server's own directory still works", async () => {
  await assertRefused(move(), /in use|already/);
  await single.start();
  assert.equal(await runIn(single, "worker", "cat /note /data/note"), "second\ndrive\n");
});

test("another database is refused the cluster's prefix, even for the same server's data", async () => {
  await cluster.postgres.query("CREATE DATABASE second OWNER forkyard", "postgres");
  const access = cluster.access.map((flag) => flag.replace("/forkyard?", "/second?"));
  await assertRefused(
    forkyard("move-to-cluster", "--data-dir", single.dataDir, ...access),
    /a prefix of its own/,
  );
});

test("a node is refused a wrong key, a database without TLS, half the settings, or a server's directory", async () => {
  await node.down();
  const serve = (from, to) => forkyard("serve", ...node.settings.map((flag) => flag.replace(from, to)));
  const wrongKey = join(cluster.home, "wrong-key");
  fs.writeFileSync(wrongKey, "a key that is long enough, but another cluster's");
  await assertRefused(serve(cluster.keyFile, wrongKey), /another|not this cluster/);
  await assertRefused(serve("?sslmode=disable", ""), /TLS/);
  await assertRefused(serve(node.dataDir, single.dataDir), /move-to-cluster/);
  await assertRefused(forkyard("serve", "--data-dir", node.dataDir), /is a cluster's node's/);
  await assertRefused(forkyard("serve", ...cluster.access.slice(0, 2)), /--bucket and --cluster-key/);
});
