// How a node talks to S3, seen from a relay in front of it.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { join } from "node:path";
import test from "node:test";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";

import { apiOf } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { openCluster } from "./support/cluster.mjs";
import { HUB } from "./support/network.mjs";
import { SMALL, importSmallImage, run } from "./support/small.mjs";

const cluster = await openCluster({ size: 1, flags: ["--lease", "8s"] });
const { s3 } = cluster;
const [node] = cluster.nodes;

async function serve(handler) {
  const server = http.createServer(handler);
  await once(server.listen(0, HUB), "listening");
  return `http://${HUB}:${server.address().port}`;
}

const requests = [];
let bytesPerSecond = Infinity;
async function* throttle(chunks) {
  for await (const chunk of chunks) yield await sleep((1000 * chunk.length) / bytesPerSecond, chunk);
}
const relay = await serve((request, response) => {
  const { method, url, headers } = request;
  requests.push(`${method} ${url}`);
  const onward = http.request(s3.endpoint + url, { method, headers }, (answer) =>
    answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
  );
  pipeline(request, throttle, onward).catch(() => response.destroy());
});

/** As the kubelet replaces a projected token: in a new directory, behind a link that it renames. */
const tokens = join(cluster.home, "tokens");
function project(token) {
  fs.mkdirSync(join(tokens, `..${token}`), { recursive: true });
  fs.writeFileSync(join(tokens, `..${token}/token`), token, { mode: 0o644 });
  fs.symlinkSync(`..${token}`, join(tokens, "..next"));
  fs.renameSync(join(tokens, "..next"), join(tokens, "..data"));
}
project("first");
fs.symlinkSync("..data/token", join(tokens, "token"));
fs.chmodSync(cluster.home, 0o755);

/** Pod Identity's agent. Its credentials are so short-lived that they are soon asked for again. */
const presented = new Set();
const agent = await serve((request, response) => {
  presented.add(request.headers.authorization);
  const { AWS_ACCESS_KEY_ID: AccessKeyId, AWS_SECRET_ACCESS_KEY: SecretAccessKey } = s3.env;
  const Expiration = new Date(Date.now() + 60_000);
  response.end(JSON.stringify({ AccessKeyId, SecretAccessKey, Token: "", Expiration }));
});

// The node has no --s3-endpoint and no keys.
const access = cluster.access.slice(0, -2);
Object.defineProperty(cluster, "access", { value: access });
node.env = {
  AWS_ENDPOINT_URL: relay,
  AWS_CONTAINER_CREDENTIALS_FULL_URI: agent,
  AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE: join(tokens, "token"),
};

async function snapshotAfter(script) {
  const { session } = await apiOf(node).create(SMALL);
  await run(node, session, script);
  return (await apiOf(node).stop(session.id)).snapshot;
}

test("an endpoint from the environment may be plain HTTP only with AWS_ALLOW_HTTP", async () => {
  assert.equal((await node.attempt("serve")).status, 1);
  assert.deepEqual(requests, []);
  node.env.AWS_ALLOW_HTTP = "true";
  await cluster.start();
  await importSmallImage(cluster);
  assert.equal((await s3.layers()).size, 1);
});

test("a projected token is read again after the kubelet has replaced it", async () => {
  assert.deepEqual([...presented], ["first"]);
  project("second");
  fs.rmSync(join(tokens, "..first"), { recursive: true });
  await until("the new token", () => presented.has("second"));
});

test("a layer is removed without the bulk call", async () => {
  const { id } = await snapshotAfter("true");
  await apiOf(node).deleteSnapshot(id);
  await until("a collection", async () => !(await s3.layers()).has(id));
  assert.ok(requests.some((request) => request.startsWith("DELETE ") && request.endsWith(id)));
  assert.ok(!requests.some((request) => request.includes("?delete")));
});

test("an upload that takes longer than the read timeout is sent once, and its stop waits for it", async () => {
  bytesPerSecond = 100_000;
  const { id, safe } = await snapshotAfter(`head -c ${70 * bytesPerSecond} /dev/urandom >/large`);
  assert.equal(safe, true);
  assert.equal(requests.filter((request) => request.endsWith(id)).length, 1);
});
