// What a crowd at one of the server's addresses can take from the rest.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import test from "node:test";

import { holdConnections } from "./hogs/front.mjs";
import { issue } from "./ingress/certificates.mjs";
import { assertProblem, visit } from "./ingress/visitor.mjs";
import { openFilesOf } from "./support/host.mjs";
import { until } from "./support/poll.mjs";
import { emptyServer } from "./support/server.mjs";
import { newHolder, newProject } from "./support/teams.mjs";

const DESCRIPTORS = 2048;
/** More than the server keeps without a key, or between requests. */
const CROWD = 600;

async function startLimited(context, flags) {
  const server = emptyServer(context, { flags });
  server.prefix = ["prlimit", `--nofile=${DESCRIPTORS}`];
  await server.start();
  return server;
}

/** The server must close the first of a crowd, keep the last, and serve newcomers from the same address. */
async function assertSheds(server, { held, release }) {
  await until("the longest idle to be closed", () => held[0].socket.closed);
  assert.equal((await visit(`${server.url}/healthz`)).status, 200);
  const headers = { authorization: `Bearer ${server.token}` };
  assert.equal((await visit(`${server.url}/v2/sandboxes`, { headers })).status, 200);
  assert.ok(!held.at(-1).socket.closed);
  assert.ok(openFilesOf(server.pid).length < CROWD);
  release();
}

async function freePort() {
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

test("connections without a key make way for other callers, whatever they stall in", async (context) => {
  const server = await startLimited(context);
  const openings = [
    "",
    "GET /healthz HTTP/1.1\r\nHo",
    "GET /healthz HTTP/1.1\r\n\r\n",
    "POST / HTTP/1.1\r\nHost: sb-none.localhost\r\nContent-Length: 9\r\n\r\n",
  ];
  for (const opening of openings) await assertSheds(server, await holdConnections(server, CROWD, opening));
});

test("so do those that stall in their TLS handshake", async (context) => {
  const { cert, key } = await issue("api", "IP:127.0.0.1");
  const server = await startLimited(context, ["--tls-cert", cert, "--tls-key", key]);
  await assertSheds(server, await holdConnections(server, CROWD, "\x16\x03\x01\x02\x00\x01"));
});

test("no crowd costs a project the connection that it keeps between requests", async (context) => {
  const server = await startLimited(context);
  const hog = await newHolder(server, "run", await newProject(server));
  const agent = new http.Agent({ keepAlive: true });
  context.after(() => agent.destroy());
  const socketOfRequest = async () => {
    const request = http.get(`${server.url}/v2/sandboxes`, {
      agent,
      headers: { authorization: `Bearer ${server.token}` },
    });
    const [response] = await once(request, "response");
    assert.equal(response.statusCode, 200);
    await once(response.resume(), "end");
    return request.socket;
  };
  const kept = await socketOfRequest();
  for (const opening of ["", `GET /v2/sandboxes HTTP/1.1\r\nAuthorization: Bearer ${hog.token}\r\n\r\n`]) {
    await assertSheds(server, await holdConnections(server, CROWD, opening, { inTurn: opening !== "" }));
    assert.ok((await socketOfRequest()) === kept);
  }
});

test("a crowd at the previews' address closes nothing at the API's", async (context) => {
  const port = await freePort();
  const server = await startLimited(context, ["--preview-listen", `127.0.0.1:${port}`]);
  const caller = await holdConnections(server, 1);
  context.after(caller.release);
  const crowd = await holdConnections({ url: `http://127.0.0.1:${port}` }, CROWD);
  assertProblem(await visit(`http://sb-none.localhost:${port}`), 404, "SANDBOX_NOT_FOUND");
  await assertSheds(server, crowd);
  assert.ok(!caller.held[0].socket.closed);
});
