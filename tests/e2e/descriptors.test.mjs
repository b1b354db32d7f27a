// Whatever a project keeps open draws on one share of the server's descriptors, and other projects keep theirs.

import assert from "node:assert/strict";
import test from "node:test";

import {
  holdCommands,
  holdFollowers,
  holdOutboundConnections,
  holdSandboxes,
  holdStreams,
  holdTerminals,
  holdVisitors,
} from "./hogs/front.mjs";
import { waitForPort } from "./ingress/guest.mjs";
import { assertProblem, visit } from "./ingress/visitor.mjs";
import { apiOf, times } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const ENDLESS_PAGE = `require("http").createServer((request, response) =>
  request.url === "/endless" ? response.write("begun") : response.end("page")).listen(3000)`;

const server = await startServer();

async function limitTo(descriptors) {
  server.prefix = ["prlimit", `--nofile=${descriptors}`];
  await server.restart();
}

async function newHog(context, request) {
  const hog = await newHolder(server, "run", await newProject(server));
  context.after(() => hog.deleteSandboxes());
  return { hog, ...(await apiOf(hog).create({ persistent: false, ...request })) };
}

async function newPreview(context) {
  const { hog, session, routes } = await newHog(context, { ports: [3000] });
  await apiOf(hog).run(session.id, { command: "node", args: ["-e", ENDLESS_PAGE] });
  await waitForPort(hog, session.id, 3000);
  return { hog, url: routes[0].url };
}

const visitFromElsewhere = (url) =>
  visit(server.url, { headers: { host: new URL(url).host }, localAddress: "127.0.0.2" });

const assertShort = (refusal) => assertRefusal(refusal, 429, "no_capacity", "file descriptors");

async function assertOthersAreServed() {
  assert.equal((await visit(`${server.url}/healthz`)).status, 200);
  const api = apiOf(server);
  const { sandbox, session } = await api.create();
  await api.write(session.id, "/tmp/file", "written");
  assert.match(
    await api.run(session.id, { command: "cat", args: ["/tmp/file"], wait: true, logs: true }),
    /written/,
  );
  await api.stop(session.id);
  await server.deleteSandbox(sandbox.name);
}

test("log followers fill only their project's share, and it can still kill, stop and delete", async (context) => {
  await limitTo(2048);
  const { hog, session } = await newHog(context);
  const other = await apiOf(hog).create();
  const third = await apiOf(hog).create();
  const { command } = await apiOf(hog).run(other.session.id, { command: "sleep", args: ["3600"] });
  const followers = await holdFollowers(hog, session.id);
  context.after(followers.release);
  assert.ok(followers.held.length > 500, `only ${followers.held.length} followed`);
  assertShort(followers.refusal);
  await assertOthersAreServed();

  assertShort(await apiOf(hog).attempt.create());
  assert.equal((await hog.listSandboxes()).length, 3);
  const kill = `/v2/sandboxes/sessions/${other.session.id}/cmd/${command.id}/kill`;
  await hog.call("POST", kill, { json: { signal: 18 } });
  await apiOf(hog).stop(other.session.id);
  // What the stop gave back is taken again first.
  const more = await holdStreams(hog, `${OURS}/events/stream`);
  await apiOf(hog).delete(third.sandbox.name);
  more.release();
  followers.release();
  await until("the share to come back", async () => (await apiOf(hog).attempt.create()).status === 200);
});

test("one address cannot hold all of a preview's connections", async (context) => {
  const { url } = await newPreview(context);
  const visitors = await holdVisitors(server, `${url}/endless`);
  context.after(visitors.release);
  assertProblem(visitors.refusal, 429, "SANDBOX_BUSY");
  assert.equal(visitors.held.length, 256);
  assert.equal((await visitFromElsewhere(url)).text, "page");
  await assertOthersAreServed();
});

test("visitors count against the project, and leave it room for other visitors and its own calls", async (context) => {
  await limitTo(512);
  const { hog, url } = await newPreview(context);
  const visitors = await holdVisitors(server, `${url}/endless`);
  assertProblem(visitors.refusal, 429, "SANDBOX_BUSY");
  assert.ok(visitors.held.length > 100 && visitors.held.length < 256, `${visitors.held.length} visitors`);
  assert.equal((await visitFromElsewhere(url)).text, "page");
  await apiOf(hog).project();
  await assertOthersAreServed();
  visitors.release();
});

test("commands, sandboxes and tools draw on one share, which a restart does not forget", async (context) => {
  const { hog, sandbox, session } = await newHog(context);
  const commands = await holdCommands(hog, session.id);
  assertShort(commands.refusal);
  assert.ok(commands.held.length > 200, `only ${commands.held.length} ran`);
  await server.restart();
  const more = await holdCommands(hog, session.id);
  assert.ok(more.held.length < 50, `${more.held.length} more ran`);
  await assertOthersAreServed();

  const create = () => holdSandboxes(hog, { persistent: false }, 1);
  assertShort(await until("a sandbox to be refused", async () => (await create()).refusal));
  assertShort(await hog.request("GET", `${OURS}/sandboxes/${sandbox.name}/files`));
  await assertOthersAreServed();
  await apiOf(hog).stop(session.id);
  await hog.call("GET", `${OURS}/sandboxes/${(await apiOf(hog).create()).sandbox.name}/files`);
});

test("so do terminals, over however many sandboxes", async (context) => {
  const { hog, session } = await newHog(context);
  const more = await times(2, async () => (await apiOf(hog).create({ persistent: false })).session.id);
  const terminals = await holdTerminals(hog, [session.id, ...more]);
  assertShort(terminals.refusal);
  assert.ok(terminals.held.length > 100, `only ${terminals.held.length} opened`);
  await assertOthersAreServed();
  terminals.release();
});

test("and guests' connections, whose record names the shortage", async (context) => {
  const { hog, session } = await newHog(context);
  const second = (await apiOf(hog).create({ persistent: false })).session;
  const victim = await newHog(context);
  const first = await holdOutboundConnections(hog, session.id);
  assert.ok(first.held > 30, `only ${first.held} connected`);
  await until("the denial to be on record", async () => {
    const { connections } = await hog.call("GET", `${OURS}/sessions/${session.id}/connections`);
    return connections.some(({ rule }) => rule === "project's share of file descriptors");
  });
  const more = await holdOutboundConnections(hog, second.id);
  assert.ok(more.held < 10, `${more.held} more connected`);
  assert.ok((await holdOutboundConnections(victim.hog, victim.session.id)).held > 0);
});
