// A request's body has a deadline, and the bodies of one project have a share of the server's memory.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";

import { begin, holdBodies, replyTo } from "./hogs/front.mjs";
import { apiOf } from "./support/api.mjs";
import { tar } from "./support/archives.mjs";
import { peakMemoryDuring } from "./support/host.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const MIB = 1 << 20;
const READ_TIMEOUT_MS = 30_000;
/** Nine tenths of 128 MiB, in bodies of 4 MiB. */
const SHARE = 28;

const server = await startServer();
const newTenant = async () => newHolder(server, "run", await newProject(server));

/** A request with as large a body as there can be. */
function largeRequest(holder) {
  const body = `{"jsonrpc": "2.0", "id": 1, "method": "ping"}`.padEnd(4 * MIB);
  const headers = { accept: "application/json, text/event-stream" };
  return holder.request("POST", `${OURS}/mcp`, { body, headers });
}

test("a project's unfinished bodies stay within its share, and others' bodies are read", async () => {
  for (const options of [{}, { chunked: true, path: `${OURS}/mcp` }]) {
    const [hog, refusals] = [await newTenant(), []];
    let bodies;
    const peak = await peakMemoryDuring(server.pid, async () => {
      bodies = await holdBodies(hog, 100, options);
      for (const { reply } of bodies.held) reply.then((refusal) => refusals.push(refusal));
      await until("the rest to be refused", () => refusals.length >= 100 - SHARE);
    });
    assertRefusal(refusals[0], 429, "no_capacity", "memory for request bodies");
    assert.ok(peak < 300 * MIB, `the server took ${peak} bytes`);
    assert.equal((await largeRequest(server)).status, 200);
    await apiOf(hog).delete((await apiOf(hog).create()).sandbox.name);

    bodies.release();
    await until("the share to come back", async () => (await largeRequest(hog)).status === 200);
  }
});

test("a body that stalls is refused and closed, and one that is slow arrives", async (context) => {
  const { sandbox, session } = await apiOf(server).create();
  context.after(() => server.deleteSandbox(sandbox.name));
  const inSession = `/v2/sandboxes/sessions/${session.id}`;
  const [upload, json] = [
    gzipSync(tar([{ name: "slow", content: "whole" }])),
    Buffer.from('{"path": "made"}'),
  ];

  const stall = async (path, body) => {
    const request = begin(server, "POST", path, { headers: { "content-length": body.length } });
    request.write(body.subarray(0, 5));
    assertRefusal(await replyTo(request), 408, "request_timeout", "30 s");
    await until("the connection to be closed", () => request.socket.closed);
  };
  const trickle = async (path, body) => {
    const request = begin(server, "POST", path);
    const reply = replyTo(request);
    for (const byte of body) {
      request.write(Buffer.of(byte));
      await sleep((1.05 * READ_TIMEOUT_MS) / body.length);
    }
    request.end();
    assert.equal((await reply).status, 200);
  };
  await Promise.all([
    stall(`${inSession}/cmd`, json),
    stall(`${OURS}/mcp`, json),
    stall(`/api${inSession}/fs/write`, upload),
    trickle(`${inSession}/fs/mkdir`, json),
    trickle(`${inSession}/fs/write`, upload),
  ]);
  assert.equal(await apiOf(server).read(session.id, "slow"), "whole");
});
