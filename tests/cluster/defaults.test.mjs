// With default settings, what a cluster has answered for is neither lost, skipped nor done twice.

import "../e2e/support/debug-build.mjs";

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf, idsOf, listAll } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { SMALL, run, runIn, startSmallCluster } from "./support/small.mjs";

const cluster = await startSmallCluster(["--lease", "15s"], 2);
const [first, second] = cluster.nodes;

test.afterEach(async () => {
  await cluster.start();
  await cluster.deleteSandboxes();
});

async function createNoted(name) {
  const { session } = await apiOf(first).create({ ...SMALL, name });
  assert.equal(session.nodeId, first.id);
  await run(first, session, "head -c 20000000 /dev/urandom >/large; echo kept >/note");
  return session;
}

test("a stop, a snapshot and a checkpoint that have answered outlast their node", async () => {
  const api = apiOf(first);
  const [stopped, snapshotted] = [await createNoted("stopped"), await createNoted("snapshotted")];
  await createNoted("checkpointed");
  const replies = [
    api.stop(stopped.id),
    api.snapshot(snapshotted.id, {}),
    api.checkpoint("checkpointed", {}),
  ];
  for (const { snapshot } of await Promise.all(replies)) assert.equal(snapshot.safe, true);

  await first.destroy();
  await until("the loss", async () => (await apiOf(second).get("checkpointed")).sandbox.status === "stopped");
  for (const name of ["stopped", "snapshotted", "checkpointed"]) {
    assert.equal(await runIn(second, name, "cat /note"), "kept\n");
  }
});

test("SIGUSR1 leaves a node's sandboxes running for its restart, and SIGTERM hands them over", async () => {
  const session = await createNoted("handed");
  assert.equal(await first.kill("SIGUSR1"), 0);
  await first.start();
  assert.equal(await run(second, session, "cat /note"), "kept\n");

  assert.equal(await first.kill("SIGTERM"), 0);
  assert.deepEqual(Object.keys(await cluster.states()), [second.id]);
  await first.destroy();
  assert.equal(await runIn(second, "handed", "cat /note"), "kept\n");
});

test("`down` stops a node's busy sandboxes at once, and counts them", async () => {
  const session = await createNoted("busy");
  await apiOf(first).run(session.id, { command: "sleep", args: ["1000"] });
  const { status, stdout, stderr } = await first.attempt("down");
  assert.equal(status, 0, stderr);
  assert.match(stdout, /Sandboxes stopped: 1/);
  assert.equal(await first.ended(), 0);
});

test("a fork with no key, whose node dies before it answers, is answered and makes one sandbox", async () => {
  await createNoted("source");
  first.env.FORKYARD_FAIL_POINT = "boot-after-commit";
  await first.restart().finally(() => delete first.env.FORKYARD_FAIL_POINT);

  const { sandbox, session } = await apiOf(second).fork("source", {});
  assert.deepEqual([session.nodeId, first.running], [first.id, false]);
  assert.deepEqual(
    (await listAll(second, "sandboxes")).map(({ name }) => name),
    [sandbox.name, "source"],
  );
});

test("the v1 lists skip none of the records that share a millisecond", async () => {
  const times = [9, 8, 8, 8, 7, 6, 6];
  const made = { sandboxes: [], snapshots: [] };
  for (const time of times) {
    const { session } = await apiOf(first).create(SMALL);
    const { snapshot } = await apiOf(first).stop(session.id);
    for (const [table, { id }] of Object.entries({ sessions: session, snapshots: snapshot })) {
      await cluster.postgres.query(`UPDATE ${table} SET created_at = ${time},
        record = jsonb_set(record::jsonb, '{created_at}', '${time}')::text WHERE id = '${id}'`);
    }
    made.sandboxes.push(session.id);
    made.snapshots.push(snapshot.id);
  }

  for (const [kind, path] of Object.entries({ sandboxes: "", snapshots: "/snapshots" })) {
    for (let limit = 1; limit <= times.length; limit++) {
      const [seen, query] = [[], { project: cluster.projectId, limit, until: 10 }];
      while (query.until !== null) {
        const { [kind]: page, pagination } = await second.call("GET", `/v1/sandboxes${path}`, { query });
        const isOneTime = page.every(({ createdAt }) => createdAt === page[0].createdAt);
        assert.ok(page.length > 0 && (page.length <= limit || isOneTime));
        assert.equal(pagination.count, page.length);
        seen.push(...idsOf(page));
        query.until = pagination.next;
      }
      assert.deepEqual(seen.sort(), made[kind].sort(), `${kind}, ${limit} at a time`);
    }
  }
});
