// Any node answers for any other, over links that only nodes can use, and rules hold across them all.

import assert from "node:assert/strict";
import { once } from "node:events";
import https from "node:https";
import test from "node:test";

import { Terminal } from "../e2e/ingress/terminal.mjs";
import { visit } from "../e2e/ingress/visitor.mjs";
import { apiOf, times } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { auditOf, follow } from "../e2e/support/record.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { OURS, holderOf, newHolder, newProject } from "../e2e/support/teams.mjs";
import { S3_PORT } from "./services/s3.mjs";
import { API_PORT, LINK_PORT } from "./support/node.mjs";
import {
  STOP_BEFORE_UPLOAD,
  SMALL,
  createDrive,
  run,
  startSmallCluster,
  stopSafely,
  waited,
} from "./support/small.mjs";

const cluster = await startSmallCluster();
const { nodes } = cluster;
test.afterEach(() => cluster.deleteSandboxes());

/** Makes the same call four times through each node, all at once. Gives the replies, successes first. */
async function race(call, { token, projectId } = cluster) {
  const through = (number) => apiOf(holderOf(nodes[number % nodes.length], token, { projectId })).attempt;
  const replies = await times(4 * nodes.length, (number) => call(through(number)));
  return replies.sort((left, right) => left.status - right.status);
}

test("the command line lists the nodes, and only an operator may", async () => {
  const { stdout } = await cluster.cli("nodes");
  for (const [number, { id, machine }] of nodes.entries()) {
    assert.match(stdout, new RegExp(`^${id} +node-${number} +${machine.address}:${LINK_PORT} +ready `, "m"));
  }
  const admin = await newHolder(cluster, "admin", await newProject(cluster));
  assertRefusal(await admin.request("GET", `${OURS}/nodes`), 403, "forbidden");
});

test("each node serves one sandbox's commands, files, terminals and previews", async () => {
  const { session, routes } = await apiOf(nodes[0]).create({ ...SMALL, ports: [3000] });
  await apiOf(cluster).run(session.id, { command: "httpd", args: ["-f", "-p", "3000", "-h", "/"] });
  await cluster.call("POST", `${OURS}/sessions/${session.id}/ports/3000/wait`, { json: {} });
  for (const node of nodes) {
    // Larger than what a node keeps of a body in order to send it on.
    const content = crypto.getRandomValues(Buffer.alloc(60_000)).toString("hex").repeat(100) + node.id;
    await apiOf(node).write(session.id, "/page", content);
    assert.equal(await run(node, session, "tail -c 10 /page"), node.id.slice(-10));

    const { host } = new URL(routes[0].url);
    const page = await visit(`${node.url}/page`, { headers: { host } });
    assert.ok(page.text === content, `the preview answered ${page.status}`);

    const pass = await node.call("POST", `/v2/sandboxes/sessions/${session.id}/interactive`, { json: {} });
    const url = Object.assign(new URL(pass.url), { host: `${node.machine.address}:${API_PORT}` });
    const start = { command: "tail", args: ["-c", "10", "/page"], env: [], cols: 80, rows: 24 };
    const terminal = await Terminal.open({ ...pass, url }, start);
    assert.deepEqual(await terminal.end(), { output: node.id.slice(-10), code: 0 });
  }
});

test("a name is taken once, and a stopped sandbox is resumed once", async () => {
  const [first, ...rest] = await race((api) => api.create({ ...SMALL, name: "contested" }));
  for (const reply of rest) assertRefusal(reply, 400, "bad_request", "already exists");
  await stopSafely(cluster, first.json.session);

  const resumes = await race((api) => api.resume("contested"));
  assert.equal(new Set(resumes.map(({ json }) => json.session.id)).size, 1);
  assert.equal(resumes.filter(({ json }) => json.resumed).length, 1);
});

test("a quota counts the sandboxes of all the nodes", async () => {
  const holder = await newHolder(cluster, "admin", await newProject(cluster));
  await apiOf(holder).updateProject({ quotas: { runningSandboxes: 4 } });
  const replies = await race((api) => api.create(SMALL), holder);
  assert.deepEqual(
    replies.map(({ status }) => status),
    [...Array(4).fill(200), ...Array(8).fill(429)],
  );
  await holder.deleteSandboxes();
});

test("a drive has one writer, whose files a reader or the next writer finds on any node", async () => {
  await createDrive(cluster, "shared");
  const mounts = (mode) => ({ ...SMALL, mounts: { "/data": { drive: "shared", mode } } });
  const [first, ...rest] = await race((api) => api.create(mounts("read-write")));
  for (const reply of rest) assertRefusal(reply, 409, "drive_attached");

  let writer = first.json.session;
  let written = "";
  for (const node of nodes) {
    await run(cluster, writer, `echo ${node.id} >>/data/log`);
    written += `${node.id}\n`;
    const { session: reader } = await apiOf(node).create(mounts("snapshot"));
    assert.equal(await run(cluster, reader, "cat /data/log"), written);
    await apiOf(cluster).stop(writer.id);
    writer = (await apiOf(node).create(mounts("read-write"))).session;
    assert.equal(cluster.nodeOf(writer), node);
  }
  assert.equal(await run(cluster, writer, "cat /data/log"), written);
});

test("a repeat of a command with its idempotency key runs nothing, through any node", async () => {
  const { session } = await apiOf(cluster).create(SMALL);
  const headers = { "idempotency-key": "once" };
  await Promise.all(nodes.map((node) => apiOf(node, headers).run(session.id, waited("echo ran >>/log"))));
  assert.equal(await run(cluster, session, "cat /log"), "ran\n");
});

test("each node streams the others' events, and a revoked key is cut off everywhere", async () => {
  const holder = await newHolder(cluster, "run", await newProject(cluster));
  const holders = nodes.map((node) => holderOf(node, holder.token));
  const followers = await Promise.all(holders.map((each) => follow(each)));
  await apiOf(holder).create({ ...SMALL, name: "seen", persistent: false });
  await until("the event", () => followers.every(({ events }) => JSON.stringify(events).includes("seen")));
  await holder.deleteSandboxes();

  await nodes[0].call("DELETE", `${OURS}/keys/${holder.key.id}`);
  for (const each of holders) assertRefusal(await each.request("GET", `${OURS}/events`), 403, "forbidden");
  await Promise.all(followers.map(({ ended }) => ended));
});

test("a link takes no caller without the cluster's certificate, and no caller can pose as a link", async () => {
  const headers = { authorization: `Bearer ${cluster.token}` };
  const link = `https://${nodes[0].machine.address}:${LINK_PORT}/healthz`;
  const [refusal] = await once(https.get(link, { headers, rejectUnauthorized: false }), "error");
  assert.match(refusal.code, /CERTIFICATE_REQUIRED|ECONNRESET/);
  await assert.rejects(fetch(link.replace("https", "http"), { headers }));

  const { session } = await apiOf(nodes[0]).create(SMALL);
  const forged = { "forkyard-journey": JSON.stringify({ peer: "192.0.2.99", secure: true, hops: 4 }) };
  await apiOf(nodes[1], forged).stop(session.id);
  const entries = await until("the stop's entry", async () => {
    const all = (await auditOf(cluster)).map((entry) => JSON.stringify(entry));
    const stops = all.filter((entry) => entry.includes(session.id) && entry.includes("stop"));
    return stops.length > 0 && stops;
  });
  assert.equal(entries.length, 1);
  assert.match(entries[0], /"198\.51\.100\.1"/);
});

test("a request for a preview stays one, even if a link drops its host's name", async () => {
  const { routes } = await apiOf(nodes[0]).create({ ...SMALL, ports: [3000] });
  const headers = { host: new URL(routes[0].url).host, connection: "host" };
  assert.equal((await visit(`${nodes[1].url}/healthz`, { headers })).status, 404);
});

test("a sandbox resumes on the node that has its snapshot", async () => {
  const { session } = await apiOf(nodes[0]).create({ ...SMALL, name: "staying" });
  await stopSafely(cluster, session);
  assert.equal((await apiOf(nodes[1]).resume("staying")).session.nodeId, nodes[0].id);
});

test("a full node sends new sandboxes to others, and also those whose snapshots it has", async () => {
  const [small] = nodes;
  await small.restart({ flags: ["--node-capacity", "1", ...STOP_BEFORE_UPLOAD] });
  const { session } = await apiOf(small).create({ ...SMALL, name: "moving" });
  await run(cluster, session, "echo kept >/note");
  await stopSafely(cluster, session);

  const { session: filler } = await apiOf(small).create(SMALL);
  assert.deepEqual([session.nodeId, filler.nodeId], [small.id, small.id]);
  assert.notEqual((await apiOf(small).create(SMALL)).session.nodeId, small.id);
  const { session: moved } = await apiOf(small).resume("moving");
  assert.notEqual(moved.nodeId, small.id);
  assert.equal(await run(cluster, moved, "cat /note"), "kept\n");
});

test("a snapshot that is not safe yet resumes on its node, even a full one", async (t) => {
  const [small] = nodes;
  await cluster.deleteSandboxes();
  const { session } = await apiOf(small).create({ ...SMALL, name: "tied" });
  await small.machine.cut(S3_PORT);
  t.after(() => small.machine.heal());
  await apiOf(small).stop(session.id);
  assert.equal((await apiOf(small).create(SMALL)).session.nodeId, small.id);
  assert.equal((await apiOf(small).resume("tied")).session.nodeId, small.id);
});

test("a node that is short of disk is full", async () => {
  const [, node] = nodes;
  await node.restart({ flags: ["--host-reserve", "1000TiB"] });
  const { session } = await apiOf(node).create({ ...SMALL, persistent: false });
  assert.equal(session.nodeId, node.id);
  const { pool } = await node.call("GET", `${OURS}/pool`);
  await run(node, session, `fallocate -l ${pool.disks.freeBytes - (800 << 20)} /ballast`);
  const load = async () => (await node.call("GET", `${OURS}/nodes`)).nodes.find(({ id }) => id === node.id);
  await until("the node to be full", async () => (await load()).loadPercent === 100);
  assert.notEqual((await apiOf(node).create(SMALL)).session.nodeId, node.id);
});
