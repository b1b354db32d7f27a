// What passes through a preview, and what a guest or a visitor with bad manners can and cannot do.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { on, once } from "node:events";
import { buffer } from "node:stream/consumers";
import test from "node:test";

import { installApp, startApp, waitForPort } from "./ingress/guest.mjs";
import { assertProblem, begin, connect, seenBy, visit } from "./ingress/visitor.mjs";
import { apiOf, times } from "./support/api.mjs";
import { sha256 } from "./support/archives.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { createSandbox, detach, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const MAX_CONNECTIONS = 256;
/** Lists the connections to the app. */
const ESTABLISHED = "awk '$3 ~ /:0BB8$/ && $4 == \"01\"' /proc/net/tcp";

const server = await startServer();
const sandbox = await createSandbox(test, server, { ports: [3000, 8000] });
const [web, files] = sandbox.routes.map(({ url }) => url);
await installApp(sandbox);
await startApp(server, sandbox, [3000]);

const untilHeld = (count) => untilEqual(async () => (await visit(`${web}/held`)).text, String(count));
/** Has the app answer with exactly these lines. */
const answerWith = (...lines) => visit(`${web}/raw`, { body: lines.join("\r\n") });

test("both bodies stream: each piece is answered before the next is sent", async () => {
  const request = begin(`${web}/mirror`, { method: "POST" });
  request.flushHeaders();
  const [response] = await once(request, "response");
  const pieces = on(response, "data");
  for (const piece of ["a", "data: b\n\n", "c"]) {
    request.write(piece);
    assert.equal(String((await pieces.next()).value[0]), piece);
  }
  request.end();
  await once(response, "end");
});

test("large bodies arrive whole, in either framing and from an HTTP/1.0 server", async () => {
  const body = randomBytes(16 << 20);
  for (const headers of [{ expect: "100-continue" }, { "transfer-encoding": "chunked" }]) {
    assert.equal((await visit(`${web}/hash`, { body, headers })).text, sha256(body));
  }
  const expected = await shell(sandbox, "head -c 16M /dev/urandom | tee file | sha256sum | cut -c-64");
  const { sessionId } = await detach(sandbox, "exec python3 -m http.server --bind localhost 8000");
  await waitForPort(server, sessionId, 8000);
  const [response] = await once(begin(`${files}/file`).end(), "response");
  assert.equal(sha256(await buffer(response)), expected);
  const head = await visit(`${files}/file`, { method: "HEAD" });
  assert.deepEqual([head.headers["content-length"], head.text], [String(16 << 20), ""]);
});

test("the guest is told the truth about the visitor, and nothing of the visitor's connection", async () => {
  const { headers } = await seenBy(web, {
    headers: {
      connection: "x-hop, host",
      "x-hop": "1",
      upgrade: "h2c",
      forwarded: "for=192.0.2.1",
      "x-forwarded-for": "192.0.2.1",
      "x-forwarded-host": "example.test",
      cookie: "a=1; b=2",
    },
  });
  const { host } = new URL(web);
  assert.deepEqual(headers, {
    host,
    cookie: "a=1; b=2",
    "x-forwarded-for": "127.0.0.1",
    "x-forwarded-host": host,
    "x-forwarded-proto": "http",
  });
});

test("any method passes, with a body in either framing", async () => {
  for (const method of ["GET", "DELETE", "OPTIONS", "PROPFIND", "QUERY"]) {
    assert.equal((await seenBy(web, { method })).method, method);
    for (const headers of [{ "content-length": 4 }, { "transfer-encoding": "chunked" }]) {
      assert.equal(
        (await visit(`${web}/hash`, { method, headers, body: "body" })).text,
        sha256("body"),
        method,
      );
    }
  }
});

test("headers pass that are as many, as large and as untidy as a browser allows", async () => {
  const many = Object.fromEntries(Array.from({ length: 200 }, (_, number) => [`x-${number}`, "1"]));
  const sent = { ...many, cookie: `a=${"x".repeat(100 << 10)}` };
  const maxHeaderSize = 1 << 20;
  assert.partialDeepStrictEqual((await seenBy(web, { headers: sent, maxHeaderSize })).headers, sent);

  const cookies = Array.from({ length: 180 }, (_, number) => `${number}=${"x".repeat(1000)}`);
  const lines = [
    "HTTP/1.1 103 Early Hints\r\n",
    "HTTP/1.1 204 No Content",
    ...cookies.map((cookie) => `Set-Cookie: ${cookie}`),
    "Bad Name: 1",
    "Spaced : 2",
    "Folded: a\r\n b",
    'Clear-Site-Data: "*"',
    "\r\n",
  ];
  const { status, headers } = await visit(`${web}/raw`, { body: lines.join("\r\n"), maxHeaderSize });
  assert.deepEqual(
    [status, headers["set-cookie"], headers.spaced, headers.folded, headers["clear-site-data"]],
    [204, cookies, "2", "a b", '"cache", "storage"'],
  );
});

test("trailers pass both ways, but for those that no header could be", async () => {
  const headers = { te: "trailers", trailer: "x-sum, x-forwarded-for, alt-svc" };
  const request = begin(`${web}/trailers`, { method: "POST", headers });
  request.write("body");
  request.addTrailers({ "x-sum": "1", "x-forwarded-for": "192.0.2.1", "alt-svc": "clear" });
  const [response] = await once(request.end(), "response");
  await buffer(response);
  assert.deepEqual({ ...response.trailers }, { "x-sum": "1" });
});

test("a response sets nothing beyond its own host", async () => {
  const { headers } = await answerWith(
    "HTTP/1.1 204 No Content",
    "Set-Cookie: a=1; Path=/; DOMAIN = .localhost; HttpOnly",
    "Set-Cookie: forkyard_preview=1",
    "Set-Cookie: domain=2",
    'Clear-Site-Data: "cookies"',
    'Alt-Svc: h2=":1"',
    "X-Accel-Redirect: /v2/sandboxes",
    "X-Own: kept",
    "\r\n",
  );
  assert.deepEqual(headers["set-cookie"], ["a=1; Path=/; HttpOnly", "domain=2"]);
  assert.deepEqual(Object.keys(headers).sort(), ["connection", "date", "set-cookie", "x-own"]);
});

test("a malformed response costs only its own request", async () => {
  const ok = "HTTP/1.1 200 OK";
  for (const lines of [
    [""],
    ["SSH-2.0-OpenSSH", ""],
    [ok, "Content-Length: 1", "Content-Length: 2", "", "ab"],
    [ok, `Long: ${"x".repeat(256 << 10)}`, "\r\n"],
    [ok, ...Array(1001).fill("Many: 1"), "\r\n"],
    ["HTTP/1.1 101 Switching Protocols", "Connection: upgrade", "Upgrade: websocket", "\r\n"],
  ]) {
    assertProblem(await answerWith(...lines), 502, "SANDBOX_BAD_RESPONSE");
  }
  for (const lines of [
    [ok, "Content-Length: 9", "", "short"],
    [ok, "Transfer-Encoding: chunked", "", "1", "a", "not a size", ""],
  ]) {
    await assert.rejects(answerWith(...lines), { code: "ECONNRESET" });
  }
  const twice = await answerWith(
    ok,
    "Content-Length: 99",
    "Transfer-Encoding: chunked",
    "",
    "1",
    "a",
    "0",
    "",
    ok,
  );
  assert.deepEqual([twice.text, twice.headers["content-length"]], ["a", undefined]);
  await seenBy(web);
});

test("an answer that comes before the upload has ended gets through", async () => {
  const request = begin(`${web}/refuse`, { method: "POST" });
  request.write("the beginning");
  const [response] = await once(request, "response");
  assert.equal(response.statusCode, 413);
  request.destroy();
});

test("a stalled guest holds up nothing else, and is let go when its visitor leaves", async () => {
  const requests = [begin(`${web}/hold`).end(), begin(`${web}/hold?begin`).end()];
  await untilHeld(2);
  assert.equal(await shell(sandbox, "echo alive"), "alive");
  for (const request of requests) request.destroy();
  await untilHeld(0);
});

test("visitors who stop reading hold up nothing else, and are let go when they leave", async () => {
  const responses = await times(16, async () => (await once(begin(`${web}/flood`).end(), "response"))[0]);
  const backedUp = `${ESTABLISHED} | awk '$5 !~ /:0+$/' | wc -l`;
  await untilEqual(() => shell(sandbox, backedUp), String(responses.length));
  await seenBy(web);
  for (const response of responses) response.destroy();
  await untilEqual(() => shell(sandbox, ESTABLISHED), "");
});

test("a sandbox's connections are capped apart from its neighbour's, and places come back", async (context) => {
  const neighbour = await createSandbox(context, server, { ports: [3000] });
  const sockets = await times(MAX_CONNECTIONS, () => until("a place", () => connect(web).catch(() => false)));
  assertProblem(await visit(files), 429, "SANDBOX_BUSY");
  assertProblem(await visit(neighbour.routes[0].url), 502, "SANDBOX_NOT_LISTENING");
  assert.equal(await shell(sandbox, "echo alive"), "alive");
  for (const { socket } of sockets) socket.terminate();
  await untilHeld(0);
});

test("a port is cut even while an upload waits for a guest that does not read", async () => {
  const request = begin(`${web}/hold`, { method: "POST" }).end(Buffer.alloc(64 << 20));
  const closed = new Promise((resolve) =>
    request.on("close", resolve).on("response", () => request.destroy()),
  );
  await untilHeld(1);
  await apiOf(server).update(sandbox.name, { ports: [] });
  await closed;
  await untilEqual(() => shell(sandbox, ESTABLISHED), "");
});
