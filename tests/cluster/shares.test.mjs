// What a project holds through a link counts against it on both nodes.

import assert from "node:assert/strict";
import test from "node:test";

import {
  holdBodies,
  holdConnections,
  holdFollowers,
  holdStreams,
  holdTerminals,
} from "../e2e/hogs/front.mjs";
import { apiOf } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { holderOf, newHolder, newProject } from "../e2e/support/teams.mjs";
import { openCluster } from "./support/cluster.mjs";
import { SMALL, importSmallImage, run } from "./support/small.mjs";

const cluster = await openCluster();
const { nodes } = cluster;
for (const node of nodes) node.prefix = [...node.prefix, "prlimit", "--nofile=1024"];
await cluster.start();
await importSmallImage(cluster);

/** A sandbox of a new project, with its key's holder at its own node and at the two others. */
async function newTenant(context) {
  const { token, projectId } = await newHolder(cluster, "run", await newProject(cluster));
  const at = (node) => holderOf(node, token, { projectId });
  const { sandbox, session } = await apiOf(at(nodes[0])).create({ ...SMALL, persistent: false });
  context.after(() => at(nodes[0]).deleteSandbox(sandbox.name));
  const owner = at(nodes.find(({ id }) => id === session.nodeId));
  return { session, owner, others: nodes.filter(({ id }) => id !== session.nodeId).map(at) };
}

async function assertServedByEveryNode(context) {
  const { session, owner, others } = await newTenant(context);
  for (const holder of [owner, ...others])
    assert.equal(await run(holder, session, "echo served"), "served\n");
}

test("followers that come through other nodes share one limit, and a stop still gets through", async (context) => {
  const { session, others } = await newTenant(context);
  const follow = (holder) => holdFollowers(holder, session.id, { shell: "sh" });
  const first = await follow(others[0]);
  context.after(first.release);
  assertRefusal(first.refusal, 429, "no_capacity", "file descriptors");
  assert.ok(first.held.length > 200, `only ${first.held.length} followed`);
  assertRefusal(await apiOf(others[1]).attempt.run(session.id, { command: "true" }), 429, "no_capacity");
  await assertServedByEveryNode(context);
  await apiOf(others[0]).stop(session.id);
});

test("a terminal that a node passes on is charged there, and is not closed as idle", async (context) => {
  const { session, others } = await newTenant(context);
  const [entry] = others;
  const terminals = await holdTerminals(entry, [session.id], 40);
  context.after(terminals.release);
  const crowd = await holdConnections(entry, 200);
  context.after(crowd.release);
  await until("the longest idle to be closed", () => crowd.held[0].socket.closed);
  assert.ok(terminals.held.every(({ socket }) => socket.readyState === socket.OPEN));

  // These stay at the node that they reach, where the terminals have taken 80 of the project's 547 descriptors.
  const streams = await holdStreams(entry, "/forkyard/v1/events/stream");
  context.after(streams.release);
  assert.equal(streams.held.length, Math.floor((547 - 80) / 2));
});

test("unfinished bodies are refused where they arrive", async (context) => {
  const { session, others } = await newTenant(context);
  const bodies = await holdBodies(others[0], 40, { path: `/v2/sandboxes/sessions/${session.id}/cmd` });
  context.after(bodies.release);
  assertRefusal(
    await Promise.race(bodies.held.map(({ reply }) => reply)),
    429,
    "no_capacity",
    "request bodies",
  );
  await assertServedByEveryNode(context);
});
