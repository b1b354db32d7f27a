// Pauses, services, visitors and saved memory work through any node, and memory moves between nodes.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "../e2e/engines/engine.mjs";
import { visit } from "../e2e/ingress/visitor.mjs";
import { apiOf, listAll, times } from "../e2e/support/api.mjs";
import { outputOf } from "../e2e/support/commands.mjs";
import { until } from "../e2e/support/poll.mjs";
import { SMALL, run, runIn, startSmallCluster, stopSafely, untilSafe } from "./support/small.mjs";

const cluster = await startSmallCluster(["--lease", "8s", ...ENGINE_FLAGS]);
const { nodes } = cluster;
const api = apiOf(cluster);

const WEB = {
  name: "web",
  command: "sh",
  args: ["-c", "sleep 0.2; exec httpd -f -p 3000 -h /etc"],
  port: 3000,
};

function visitThrough(node, { url }) {
  return visit(`${node.url}/page`, { headers: { host: new URL(url).host } });
}

test("each node pauses, wakes and lists the services of a sandbox on another", async () => {
  const { session, routes } = await api.create({ ...SMALL, name: "napper", ports: [3000] });
  await run(cluster, session, "echo hello >/etc/page");
  for (const [place, node] of nodes.entries()) {
    await apiOf(node).setService("napper", WEB);
    assert.ok((await apiOf(node).pause("napper")).session.pausedAt);
    assert.partialDeepStrictEqual((await apiOf(node).services("napper")).services, [{ name: "web" }]);
    assert.equal((await visitThrough(nodes.at(place - 1), routes[0])).text, "hello\n");
    await apiOf(node).pause("napper");
    assert.equal((await apiOf(nodes.at(place - 1)).resume("napper")).session.pausedAt, undefined);
    await apiOf(node).deleteService("napper", "web");
  }
  await api.delete("napper");
});

test("50 visitors at all the nodes resume a stopped sandbox once", async () => {
  const { session, routes } = await api.create({
    ...SMALL,
    name: "shop",
    ports: [3000],
    __services: [WEB],
    __wake: true,
  });
  await run(cluster, session, "echo open >/etc/page");
  await stopSafely(cluster, session);
  const replies = await times(50, (number) => visitThrough(nodes[number % nodes.length], routes[0]));
  assert.deepEqual(new Set(replies.map(({ status, text }) => `${status} ${text}`)), new Set(["200 open\n"]));
  assert.equal((await listAll(cluster, "sessions", { name: "shop" })).length, 2);
  await api.delete("shop");
});

test("saved memory goes to the bucket, carries on when its node is gone, and leaves with its snapshot", async () => {
  const { session } = await api.create({ ...SMALL, name: "sleeper", __engine: "gvisor" });
  const secret = crypto.randomUUID();
  const script = "echo before; touch /up; until [ -e /gate ]; do sleep 0.05; done; echo $SECRET";
  const { command } = await api.run(session.id, {
    command: "sh",
    args: ["-c", script],
    env: { SECRET: secret },
  });
  await run(cluster, session, "until [ -e /up ]; do sleep 0.05; done");
  const { snapshot } = await api.stop(session.id, { __memory: true });
  await untilSafe(cluster, snapshot);
  const key = `${snapshot.id}.memory`;
  assert.equal((await cluster.s3.layers()).get(key), snapshot.memoryBytes);

  const home = nodes.find((node) => node.id === session.nodeId);
  await home.down();
  const other = nodes.find((node) => node !== home);
  await runIn(other, "sleeper", "touch /gate");
  const { session: next } = await apiOf(other).get("sleeper");
  assert.notEqual(next.nodeId, session.nodeId);
  assert.equal(await outputOf(other, next.id, command.id), `before\n${secret}\n`);

  await apiOf(other).deleteSnapshot(snapshot.id);
  await apiOf(other).delete("sleeper", { deleteOrphanSnapshots: true });
  await until("the memory to leave the bucket", async () => !(await cluster.s3.layers()).has(key));
});
