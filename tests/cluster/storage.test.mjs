// A project's storage quota and its share hold across nodes, and a rollback keeps its drive from the other nodes.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { SMALL, createDrive, run, startSmallCluster } from "./support/small.mjs";

const MIB = 1024 * 1024;
const cluster = await startSmallCluster(undefined, 2);
const [one, other] = cluster.nodes;
test.afterEach(() => cluster.deleteSandboxes());

test("a rollback keeps its drive, with what was written to it, from a race on another node", async () => {
  await createDrive(cluster, "data");
  const request = { ...SMALL, mounts: { "/data": { drive: "data" } } };
  let { session } = await apiOf(one).create({ ...request, name: "rolled" });
  const { snapshot } = await apiOf(one).checkpoint("rolled", {});
  let isOver = false;
  const race = async () => {
    while (!isOver) assertRefusal(await apiOf(other).attempt.create(request), 409, "drive_attached");
  };
  const rollBack = async () => {
    for (const round of [1, 2, 3]) {
      await run(one, session, `echo ${round} >>/data/note`);
      ({ session } = await apiOf(one).rollback("rolled", snapshot.id));
    }
  };
  await Promise.all([race(), rollBack().finally(() => (isOver = true))]);
  assert.equal(await run(one, session, "cat /data/note"), "1\n2\n3\n");
});

test("a snapshot is not fetched to a node on which it would leave other projects no room", async () => {
  const { session } = await apiOf(one).create({ ...SMALL, name: "large" });
  await run(
    one,
    session,
    "for n in $(seq 16); do until fallocate -l 256m /file-$n; do sleep 0.2; done; done 2>/dev/null",
  );
  await apiOf(one).stop(session.id);
  await one.down();
  await other.restart({ flags: ["--host-reserve", "1000TiB"] });
  assertRefusal(
    await apiOf(other).attempt.resume("large"),
    429,
    "no_capacity",
    "the pool is full for this project",
  );
  await run(other, (await apiOf(other).create(SMALL)).session, "echo written >/note");
  await other.restart({ flags: [] });
  await cluster.start();
});

test("what is written on one node, running or stopped, counts against the quota on another", async () => {
  await apiOf(one).updateProject({ quotas: { storageBytes: 100 * MIB } });
  const fill = (mebibytes) => `head -c ${mebibytes}m /dev/urandom 2>&1 >/file || true`;
  const [first, second] = [await apiOf(one).create(SMALL), await apiOf(other).create(SMALL)];
  assert.notEqual(first.session.nodeId, second.session.nodeId);
  assert.equal(await run(one, first.session, fill(70)), "");
  const isRefused = async () => /quota exceeded/i.test(await run(other, second.session, fill(50)));
  await until("the other node to refuse", isRefused);

  await apiOf(one).stop(first.session.id);
  await until("a create to be refused", async () => (await apiOf(one).attempt.create(SMALL)).status === 429);
  assertRefusal(
    await apiOf(other).attempt.checkpoint(second.sandbox.name, {}),
    429,
    "quota_exceeded",
    "`storageBytes`",
  );
  await apiOf(one).delete(first.sandbox.name, { deleteOrphanSnapshots: true });
  await until("the room to come back", async () => !(await isRefused()));
});
