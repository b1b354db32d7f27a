// Private previews, which only an expiring link opens.

import assert from "node:assert/strict";
import test from "node:test";

import { installApp, startApp } from "./ingress/guest.mjs";
import { assertProblem, connect, seenBy, visit } from "./ingress/visitor.mjs";
import { apiOf } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const api = apiOf(server);
const sandbox = await createSandbox(test, server, { ports: [3000, 4000], __privatePorts: [4000, 5000] });
const { routes } = await api.get(sandbox.name);
const [open, closed, sibling] = routes.map(({ url }) => url);
await installApp(sandbox);
await startApp(server, sandbox, [3000, 4000, 5000]);

const links = `/forkyard/v1/sandboxes/${sandbox.name}/preview-links`;
const linkTo = (port, lifetime) => server.call("POST", links, { json: { port, lifetime } });
const assertShut = async (url, headers) =>
  assertProblem(await visit(url, { headers }), 403, "SANDBOX_PRIVATE");

async function cookieFrom({ url }) {
  return (await visit(url)).headers["set-cookie"][0].split(";")[0];
}

test("a port in __privatePorts is private, whether or not it is in ports, and in forks too", async () => {
  const privacy = (list) => list.map((route) => [route.port, route.private]);
  assert.deepEqual(privacy(routes), [
    [3000, undefined],
    [4000, true],
    [5000, true],
  ]);
  await seenBy(open);
  await assertShut(closed);
  await assertShut(server.url, { host: `${routes[1].subdomain}.vercel.run` });
  await assert.rejects(connect(closed), /403/);
  assert.deepEqual(privacy((await api.fork(sandbox.name, { ports: [3000, 4000] })).routes), privacy(routes));
});

test("a link becomes a host-only cookie, which the guest never sees", async () => {
  const link = await linkTo(4000);
  const { status, headers } = await visit(link.url);
  assert.deepEqual([status, headers.location], [303, "/"]);
  assert.match(
    headers["set-cookie"][0],
    /^forkyard_preview=[^;]+; Path=\/; Max-Age=3\d{3}; HttpOnly; SameSite=Lax$/,
  );

  const cookie = await cookieFrom(link);
  assert.equal((await seenBy(closed, { headers: { cookie } })).headers.cookie, undefined);
  const among = { cookie: `a=1; forkyard_preview=tossed; ${cookie}; b=2`, origin: closed };
  const { socket, next } = await connect(closed, { headers: among });
  assert.equal(JSON.parse((await next())[0]).headers.cookie, "a=1; b=2");
  socket.close();
  assert.ok(!server.log.includes(new URL(link.url).searchParams.get("token")));
});

test("it opens no other port, cannot be prolonged, and is no use to another origin's pages", async () => {
  const link = await linkTo(4000);
  const cookie = await cookieFrom(link);
  await assertShut(sibling, { cookie });
  await assertShut(link.url.replace(closed, sibling));
  await assertShut(link.url.replace("token=", "token=9"));
  await assertShut(closed, { cookie: cookie.replace("=", "=9") });
  await assertShut(closed, { cookie, origin: open });
  await assert.rejects(connect(closed, { headers: { cookie, origin: open } }), /403/);
});

test("at its expiry the link and its cookie stop working, and their connections are cut", async () => {
  let lifetime = 1000;
  const { link, cookie, connection } = await until("a link to outlast the way in", async () => {
    const link = await linkTo(4000, (lifetime += 1000));
    const cookie = `forkyard_preview=${new URL(link.url).searchParams.get("token")}`;
    const connection = await connect(closed, { headers: { cookie } }).catch(() => false);
    return connection && { link, cookie, connection };
  });
  await connection.closed;
  assert.ok(Date.now() >= link.expiresAt);
  await assertShut(link.url);
  await assertShut(closed, { cookie });
});

test("a link needs a key, a private port and a sane lifetime", async () => {
  for (const [json, field] of [
    [{ port: 3000 }, "`port`"],
    [{ port: 9 }, "`port`"],
    [{ port: 4000, lifetime: 999 }, "`lifetime`"],
    [{ port: 4000, lifetime: 31 * 86_400_000 }, "`lifetime`"],
  ]) {
    assertRefusal(await server.request("POST", links, { json }), 400, "bad_request", field);
  }
  assertRefusal(
    await server.request("POST", links, { json: { port: 4000 }, token: null }),
    401,
    "unauthorized",
  );
});

test("the command line's link outlasts a restart and a resume, and only its holder learns of a stop", async () => {
  const { stdout } = await server.cli("ports", sandbox.name, "--link", "4000", "--lifetime", "2h");
  await server.restart();
  await sandbox.stop();
  const headers = { cookie: await cookieFrom({ url: stdout.trim() }) };
  await assertShut(closed);
  assertProblem(await visit(closed, { headers }), 410, "SANDBOX_STOPPED");
  await startApp(server, sandbox, [3000, 4000]);
  assert.equal((await seenBy(closed, { headers })).port, 4000);
});

test("a port that changes between public and private loses its address, its visitors and its links", async () => {
  const [link, visitor] = [await linkTo(4000), await connect(open)];
  const swapped = (await api.update(sandbox.name, { __privatePorts: [3000] })).routes;
  await visitor.closed;
  for (const url of [open, link.url, sibling]) assertProblem(await visit(url), 404, "SANDBOX_NOT_FOUND");
  await assertShut(swapped[0].url);
  assert.equal((await seenBy(swapped[1].url)).port, 4000);
});
