// Declared ports, their routes, and how those follow a sandbox through its life.

import assert from "node:assert/strict";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { installApp, startApp, waitForPort } from "./ingress/guest.mjs";
import { assertEchoes, assertProblem, begin, connect, seenBy, visit } from "./ingress/visitor.mjs";
import { apiOf } from "./support/api.mjs";
import { untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, sessionPath } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const api = apiOf(server);
const sandbox = await createSandbox(test, server, { ports: [3000, 80, 4000] });
const { routes } = await api.get(sandbox.name);
const [web, low, spare] = routes.map(({ url }) => url);
const ports = () => `/forkyard/v1/sessions/${sandbox.currentSession().sessionId}/ports`;
await installApp(sandbox);
await startApp(server, sandbox, [3000, 5000]);

test("each port has a host of its own, and every reply with routes has the same", async () => {
  assert.deepEqual(
    routes.map(({ port }) => port),
    [3000, 80, 4000],
  );
  assert.equal(new Set([web, low, spare]).size, 3);
  for (const { url, subdomain } of routes) {
    assert.match(subdomain, /^sb-[0-9a-f]{36}$/);
    assert.equal(url, `http://${subdomain}.localhost:${server.port}`);
  }
  const { sessionId } = sandbox.currentSession();
  for (const reply of [
    await api.session(sessionId),
    await api.extend(sessionId, 1000),
    await api.update(sandbox.name, { tags: {} }),
    await server.call("GET", `/v1/sandboxes/${sessionId}`),
  ]) {
    assert.deepEqual(reply.routes, routes);
  }
  const legacy = await api.create({ ports: [8080, 8080] }, "v1");
  assert.deepEqual(
    legacy.routes.map(({ port }) => port),
    [8080],
  );
});

test("requests and WebSockets reach a server on 127.0.0.1, or on ::1", async () => {
  await assertEchoes(web);
  assertProblem(await visit(low), 502, "SANDBOX_NOT_LISTENING");
  await startApp(server, sandbox, [80], "::1");
  await assertEchoes(low);
});

test("a program that builds Vercel's address for itself reaches the preview too", async () => {
  const host = `${routes[0].subdomain}.vercel.run`;
  const { headers } = await (await fetch(`https://${host}/`)).json();
  assert.deepEqual([headers.host, headers["x-forwarded-proto"]], [host, "https"]);
});

test("a preview's host never reaches the API, and the API's never a guest", async () => {
  const authorization = `Bearer ${server.token}`;
  assert.equal((await seenBy(`${web}/v2/sandboxes`, { headers: { authorization } })).port, 3000);
  const guessed = routes[0].subdomain.slice(0, 15) + routes[1].subdomain.slice(15, -1);
  for (const host of [`${guessed}.localhost`, "sb-.localhost", "other.vercel.run"]) {
    const reply = await visit(`${server.url}/v2/sandboxes`, { headers: { host, authorization } });
    assertProblem(reply, 404, "SANDBOX_NOT_FOUND");
  }
  const { host } = new URL(web);
  for (const headers of [{ "x-forwarded-host": host }, { host: `${routes[0].subdomain}.example.test` }]) {
    assert.match((await visit(`${server.url}/page`, { headers })).text, /There is no route/);
  }
  const absolute = await seenBy(server.url, { path: `${web}/healthz?a` });
  assert.deepEqual([absolute.url, absolute.headers.host], ["/healthz?a", host]);
});

test("bad ports are refused by name, and the old ones stay", async () => {
  const many = (first, length) => Array.from({ length }, (_, index) => first + index);
  for (const [json, field] of [
    [{ ports: [0] }, "`ports`"],
    [{ ports: [65536] }, "`ports[0]`"],
    [{ ports: ["80"] }, "`ports[0]`"],
    [{ ports: many(1, 16) }, "`ports`"],
    [{ __privatePorts: [0] }, "`__privatePorts`"],
    [{ ports: many(1, 8), __privatePorts: many(9, 8) }, "`ports`"],
  ]) {
    assertRefusal(await api.attempt.create(json), 400, "bad_request", field);
    assertRefusal(await api.attempt.update(sandbox.name, json), 400, "bad_request", field);
  }
  assert.deepEqual((await api.get(sandbox.name)).routes, routes);
});

test("an update opens a port at once, and closing it cuts its connections and no others", async () => {
  const added = (await api.update(sandbox.name, { ports: [3000, 80, 4000, 5000] })).routes;
  assert.deepEqual(added.slice(0, 3), routes);
  const [kept, cut] = [await connect(web), await connect(added[3].url)];
  const [stream] = await once(begin(`${added[3].url}/hold?begin`).end(), "response");
  const streamed = assert.rejects(text(stream), { code: "ECONNRESET" });

  await api.update(sandbox.name, { ports: [3000, 80, 4000] });
  assertProblem(await visit(added[3].url), 404, "SANDBOX_NOT_FOUND");
  assert.equal(await cut.closed, 1006);
  await streamed;
  await untilEqual(async () => (await visit(`${web}/held`)).text, "0");
  await kept.next();
  kept.socket.send("still here");
  assert.equal(String((await kept.next())[0]), "still here");
  kept.socket.close();
});

test("listening ports are listed with their addresses, and can be waited for", async () => {
  assert.deepEqual((await server.call("GET", ports())).ports, [
    { port: 80, address: "::1", declared: true },
    { port: 3000, address: "127.0.0.1", declared: true },
    { port: 5000, address: "127.0.0.1", declared: false },
  ]);
  const wait = (port, json) => server.request("POST", `${ports()}/${port}/wait`, { json });
  assertRefusal(await wait(4000, { timeout: 50 }), 409, "port_not_listening", "port 4000");
  assertRefusal(await wait(4000, { timeout: 240_001 }), 400, "bad_request", "`timeout`");
  for (const port of [0, 65536, "http"]) assertRefusal(await wait(port), 400, "bad_request", "`port`");

  const waiting = waitForPort(server, sandbox.currentSession().sessionId, 4000);
  await startApp(server, sandbox, [4000], "0.0.0.0");
  assert.deepEqual(await waiting, { port: { port: 4000, address: "0.0.0.0", declared: true } });
});

test("the command line lists ports and waits for one", async () => {
  const rows = (await server.cli("ports", sandbox.name)).stdout.trimEnd().split("\n");
  assert.deepEqual(
    rows.map((row) => row.split(/ +/)),
    [
      ["PORT", "LISTENING", "PREVIEW", "URL"],
      ["80", "::1", "public", low],
      ["3000", "127.0.0.1", "public", web],
      ["4000", "0.0.0.0", "public", spare],
      ["5000", "127.0.0.1", "-", "-"],
    ],
  );
  assert.deepEqual(JSON.parse((await server.cli("ports", sandbox.name, "--json")).stdout).routes, routes);
  assert.equal((await server.cli("ports", sandbox.name, "--wait", "3000")).stdout, `${web}\n`);
  const late = await server.cli("ports", sandbox.name, "--wait", "9", "--timeout", "1s");
  assert.equal(late.status, 1);
  assert.match(late.stderr, /Nothing was listening on port 9/);
});

test("a preview works again after a restart of the server", async () => {
  await server.restart({ signal: "SIGKILL" });
  await assertEchoes(web);
});

test("a stop cuts connections and ends waits, traffic resumes nothing, and a resume keeps the address", async () => {
  const { closed } = await connect(web);
  const waiting = server.request("POST", `${ports()}/9/wait`, { json: { timeout: 240_000 } });
  await server.call("POST", `${sessionPath(sandbox)}/stop`);
  assert.equal(await closed, 1006);
  assert.match((await waiting).json.error.code, /^sandbox_stopp(ed|ing)$/);
  assertProblem(await visit(web), 410, "SANDBOX_STOPPED");
  assert.equal((await api.get(sandbox.name)).sandbox.status, "stopped");
  assert.match((await server.cli("ports", sandbox.name)).stdout, /^3000 +- +public/m);

  await startApp(server, sandbox, [3000]);
  assert.deepEqual((await api.get(sandbox.name)).routes, routes);
  await assertEchoes(web);
});

test("a fork has the same ports at addresses of its own, which go when it is deleted", async () => {
  const forked = await api.fork(sandbox.name, {});
  assert.deepEqual(
    forked.routes.map(({ port }) => port),
    [3000, 80, 4000],
  );
  const { url } = forked.routes[0];
  assertProblem(await visit(url), 502, "SANDBOX_NOT_LISTENING");
  await startApp(server, await Sandbox.get({ name: forked.sandbox.name }), [3000]);
  await assertEchoes(url);
  await api.delete(forked.sandbox.name);
  assertProblem(await visit(url), 404, "SANDBOX_NOT_FOUND");
  assert.deepEqual((await api.fork(sandbox.name, { ports: [] })).routes, []);
});
