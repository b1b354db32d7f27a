// Creating, finding, extending, stopping and deleting sandboxes, on each version of the routes.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { until } from "./support/poll.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import { createSandbox, detach, recordOf, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const query = { projectId: server.projectId };
const DAY_MS = 24 * 60 * 60 * 1000;

async function createRaw(context, path, body) {
  const created = await server.call("POST", path, { json: { ...query, ...body } });
  context.after(() => server.deleteSandbox(created.sandbox.name));
  return created;
}

async function untilStopped(sandbox) {
  return until("the session to stop", async () => {
    const { session } = await server.call("GET", sessionPath(sandbox));
    return session.status === "stopped" && session;
  });
}

for (const [version, cwd, settings] of [
  ["v2", "/vercel/sandbox", { runtime: "node24" }],
  ["v3", "/vercel", {}],
  ["v4", "/vercel", { snapshotExpiration: 7 * DAY_MS, keepLastSnapshots: { count: 1 } }],
]) {
  for (const prefix of ["", "/api"]) {
    test(`POST ${prefix}/${version}/sandboxes makes a running sandbox with Vercel's defaults`, async (context) => {
      const { sandbox, session, routes } = await createRaw(context, `${prefix}/${version}/sandboxes`);
      const machine = { status: "running", vcpus: 2, memory: 4096, timeout: 300_000, region: "iad1", cwd };
      assert.partialDeepStrictEqual(sandbox, {
        ...machine,
        ...settings,
        persistent: true,
        currentSessionId: session.id,
      });
      assert.partialDeepStrictEqual(session, { ...machine, ...query, sourceSandboxName: sandbox.name });
      assert.match(session.id, /^sbx_[0-9A-Za-z]{28}$/);
      assert.ok(Number.isInteger(session.interactivePort));
      assert.equal(sandbox.expiresAt, session.startedAt + session.timeout);
      assert.deepEqual(routes, []);

      const found = await server.call("GET", `${prefix}/v2/sandboxes/${sandbox.name}`, { query });
      assert.deepEqual([found.session.id, found.resumed], [session.id, false]);
    });
  }
}

test("the settings of a create read back, and private parameters are accepted", async (context) => {
  const settings = {
    name: "My_sandbox-1",
    persistent: false,
    timeout: 5 * 60 * 60 * 1000,
    tags: { team: "blue" },
    region: "fra1",
    networkPolicy: { mode: "deny-all" },
  };
  await createRaw(context, "/v3/sandboxes", {
    ...settings,
    resources: { vcpus: 4 },
    ports: [],
    __interactive: true,
  });
  const found = await server.call("GET", "/v2/sandboxes/My_sandbox-1", {
    query: { ...query, __includeSystemRoutes: true },
  });
  assert.partialDeepStrictEqual(found.sandbox, { ...settings, vcpus: 4, memory: 8192 });
});

test("getOrCreate makes a sandbox once, and finds it running or stopped", async (context) => {
  context.after(() => server.deleteSandbox("workspace"));
  const open = () =>
    Sandbox.getOrCreate({ name: "workspace", onCreate: (sandbox) => shell(sandbox, "echo made >>log") });
  await open();
  await (await open()).stop();
  assert.equal(await shell(await open(), "cat log"), "made");
});

test("a stop reports the session's usage, and a second stop changes nothing", async (context) => {
  const sandbox = await createSandbox(context, server);
  const first = await server.call("POST", `${sessionPath(sandbox)}/stop`);
  assert.partialDeepStrictEqual(first.session, { status: "stopped", stopReason: "requested" });
  assert.partialDeepStrictEqual(first.sandbox, { status: "stopped", currentSnapshotId: first.snapshot.id });
  assert.equal(first.sandbox.expiresAt, undefined);
  assert.equal(first.snapshot.creationMethod, "automatic");
  const { stoppedAt, duration, activeCpuDurationMs, networkTransfer } = first.session;
  assert.ok([stoppedAt, duration, activeCpuDurationMs, networkTransfer.ingress].every(Number.isInteger));

  const second = await server.call("POST", `${sessionPath(sandbox)}/stop`, { json: {} });
  assert.deepEqual([second.session, second.sandbox], [first.session, first.sandbox]);
});

test("a stopped session answers 410, and looking at its sandbox does not resume it", async (context) => {
  const sandbox = await createSandbox(context, server);
  await sandbox.stop();
  for (const [route, json] of [
    ["cmd", { command: "true" }],
    ["fs/read", { path: "/etc/passwd" }],
    ["fs/mkdir", { path: "new" }],
    ["extend-timeout", { duration: 1000 }],
  ]) {
    assertRefusal(
      await server.request("POST", `${sessionPath(sandbox)}/${route}`, { json }),
      410,
      "sandbox_stopped",
    );
  }
  assert.equal((await Sandbox.get({ name: sandbox.name })).status, "stopped");
});

test("stopping an earlier session leaves the current one running", async (context) => {
  const sandbox = await createSandbox(context, server);
  const earlier = sandbox.currentSession();
  await sandbox.stop();
  await shell(sandbox, "true");
  await earlier.stop();
  assert.equal(await shell(sandbox.currentSession(), "echo alive"), "alive");
});

test("a delete, running or stopped, removes the record and frees the name", async (context) => {
  for (const stopFirst of [false, true]) {
    const sandbox = await createSandbox(context, server, { name: "reused" });
    assert.equal(await shell(sandbox, "ls; touch old"), "");
    if (stopFirst) await sandbox.stop();
    await sandbox.delete();

    await rejectsWith(Sandbox.get({ name: "reused" }), 404, "not_found", "reused");
    await rejectsWith(sandbox.delete(), 404, "not_found");
    assertRefusal(await server.request("GET", sessionPath(sandbox)), 404, "not_found");
    assert.deepEqual(await server.listSandboxes(), []);
  }
});

test("a session that reaches its deadline stops, keeps its files, and says why", async (context) => {
  const sandbox = await createSandbox(context, server, { timeout: 8000 });
  const command = await detach(sandbox, "echo kept >file; sleep infinity");
  const session = await untilStopped(sandbox);
  assert.equal(session.stopReason, "timeout");
  assert.ok(session.stoppedAt >= session.startedAt + 8000);
  assert.partialDeepStrictEqual(await recordOf(server, command), {
    exitCode: 137,
    endReason: "session_timeout",
  });
  assert.equal(await shell(sandbox, "cat file"), "kept");
});

test("extensions add up and move the session's deadline, not the sandbox's setting", async (context) => {
  const sandbox = await createSandbox(context, server, { timeout: 4000 });
  await Promise.all([sandbox.extendTimeout(1000), sandbox.extendTimeout(2000)]);
  const session = await untilStopped(sandbox);
  assert.equal(session.timeout, 7000);
  assert.ok(session.stoppedAt >= session.startedAt + 7000);
  assert.equal((await Sandbox.get({ name: sandbox.name })).timeout, 4000);
});

test("an extension past the maximum is refused, and the deadline stays", async (context) => {
  const sandbox = await createSandbox(context, server, { timeout: DAY_MS - 1000 });
  for (const duration of [1001, 5 * DAY_MS]) {
    await rejectsWith(sandbox.extendTimeout(duration), 400, "sandbox_timeout_invalid");
  }
  await sandbox.extendTimeout(1000);
  assert.equal(sandbox.currentSession().timeout, DAY_MS);
});
