// Only one copy of a cluster's database may use its prefix, and none removes a layer that it does not know.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { setAside } from "../e2e/support/integrity.mjs";
import { until } from "../e2e/support/poll.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { S3_PORT } from "./services/s3.mjs";
import { SMALL, run, runIn, startSmallCluster } from "./support/small.mjs";

const cluster = await startSmallCluster(["--lease", "8s"], 2);
const { postgres, s3 } = cluster;
const [node, spare] = cluster.nodes;
await spare.down();

async function snapshotOf(name, through = node) {
  const { session } = await apiOf(through).create({ ...SMALL, name });
  await run(through, session, `echo ${name} >/note`);
  return (await apiOf(through).stop(session.id)).snapshot;
}

/** Gives the generation that the refusal names. */
async function assertRefused(outcome) {
  const { status, stderr } = await outcome;
  assert.equal(status, 1, stderr);
  assert.match(stderr, /this database is a copy/);
  return /--adopt-bucket (\w+)/.exec(stderr)[1];
}

test("a dump that is restored elsewhere is refused, however fresh, and costs a node that tries it nothing", async () => {
  const { session } = await apiOf(node).create(SMALL);
  await node.kill();
  const toCopy = (flag) => flag.replace("/forkyard?", "/copy?");
  await postgres.query("CREATE DATABASE copy OWNER forkyard", "postgres");
  const dump = await succeed(["pg_dump", "--no-owner", postgres.url]);
  await succeed(["psql", "-Xq", "-vON_ERROR_STOP=1", toCopy(postgres.url)], { input: dump });

  await assertRefused(node.attempt("serve", toCopy));
  await spare.destroy();
  await assertRefused(spare.attempt("serve", toCopy));
  await node.start();
  await run(node, session, "true");
});

test("an older state is refused until it adopts the bucket, and then leaves the layers that it does not know", async () => {
  await snapshotOf("older");
  await node.down();
  const restore = await postgres.backUp();
  await node.start();
  const newer = await snapshotOf("newer");
  await node.down();
  await restore();

  const generation = await assertRefused(spare.attempt("serve"));
  spare.flags = ["--adopt-bucket", "another"];
  await assertRefused(spare.attempt("serve"));
  spare.flags = ["--adopt-bucket", generation];
  await spare.start();
  assert.equal(await runIn(spare, "older", "cat /note"), "older\n");

  const unneeded = await snapshotOf("unneeded", spare);
  await apiOf(spare).deleteSnapshot(unneeded.id);
  await until("a collection", async () => !(await s3.layers()).has(unneeded.id));
  assert.ok((await s3.layers()).has(newer.id));

  await node.start();
  assert.ok((await setAside(node)).includes(newer.id));
  await node.down();
});

test("the flag does not keep a node from restarting while the bucket is away", async () => {
  const { session } = await apiOf(spare).create({ ...SMALL, persistent: false });
  await spare.kill();
  await spare.machine.cut(S3_PORT);
  await spare.start();
  await run(spare, session, "true");
  await spare.machine.heal();
});

test("a running node ends once another copy has written to its prefix", async () => {
  // Its own next write may replace one of these before it has looked.
  await until("the node to end", async () => (await s3.write("generation", "foreign"), !spare.running));
  assert.equal(await spare.ended(), 1);
  assert.match(spare.log, /this database is a copy/);
});
