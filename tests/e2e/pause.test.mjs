// Pausing a sandbox, when asked or when it is idle, and what wakes it. `engines/suite.mjs` pauses each engine.

import assert from "node:assert/strict";
import { once } from "node:events";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox } from "@vercel/sandbox";

import { installApp, startApp } from "./ingress/guest.mjs";
import { Terminal } from "./ingress/terminal.mjs";
import { begin, connect, seenBy } from "./ingress/visitor.mjs";
import { startEgress } from "./network/egress.mjs";
import { ECHO_PORT, OUTSIDE } from "./network/internet.mjs";
import { apiOf, times } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { isFrozen, plantProcess } from "./support/host.mjs";
import { until } from "./support/poll.mjs";
import { METRICS_FLAGS, metric } from "./support/prepared.mjs";
import { eventsOf } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, detach, gate, openGate, sessionPath, shell } from "./support/sandboxes.mjs";
import { newHolder, newProject } from "./support/teams.mjs";

const IDLE = 1000;

const { server } = await startEgress(METRICS_FLAGS);
const api = apiOf(server);
const forkyard = commandLineOf(server);

const isPaused = async ({ name }) => (await api.get(name)).sandbox.pausedAt !== undefined;
const untilPaused = (sandbox) => until("a pause", () => isPaused(sandbox));

async function pausesOf({ name }) {
  const events = await eventsOf(server, { sandbox: name });
  return events.map(({ type }) => type).filter((type) => /paused|woken/.test(type));
}

async function withApp(context, params) {
  const sandbox = await createSandbox(context, server, { ports: [3000], ...params });
  await installApp(sandbox);
  await startApp(server, sandbox, [3000]);
  return sandbox;
}

async function openTerminal(sandbox) {
  const ticket = await server.call("POST", `${sessionPath(sandbox)}/interactive`, { json: {} });
  const terminal = await Terminal.open(ticket, {
    command: "bash",
    args: ["-c", "echo ready; exec sed s/^/got-/"],
    cols: 80,
    rows: 24,
  });
  await terminal.shows("ready");
  return terminal;
}

test("each kind of use wakes a paused sandbox, in the same session, and looking at it does not", async (context) => {
  const sandbox = await withApp(context);
  const { sessionId } = sandbox.currentSession();
  const pid = await plantProcess(server, sessionId);
  const terminal = await openTerminal(sandbox);
  const uses = {
    resume: () => api.resume(sandbox.name),
    command: () => shell(sandbox, "true"),
    write: () => sandbox.writeFiles([{ path: "note", content: "kept" }]),
    read: async () => assert.equal(String(await sandbox.readFileToBuffer({ path: "note" })), "kept"),
    preview: () => seenBy(sandbox.domain(3000)),
    "new terminal": async () => (await openTerminal(sandbox)).socket.terminate(),
    keystroke: () => (terminal.type("this\r"), terminal.shows("got-this")),
  };
  for (const [what, use] of Object.entries(uses)) {
    // The hang-up of a terminal is a use too.
    await until(
      "a lasting pause",
      async () => (await api.pause(sandbox.name), await sleep(50), isPaused(sandbox)),
    );
    const { status } = await Sandbox.get({ name: sandbox.name, resume: false });
    await api.commands(sessionId);
    await server.call("GET", `/forkyard/v1/sessions/${sessionId}/usage`);
    await forkyard.text("diff", sandbox.name);
    for (const list of ["ports", "processes"]) {
      assertRefusal(
        await server.request("GET", `/forkyard/v1/sessions/${sessionId}/${list}`),
        409,
        "conflict",
        "is paused",
      );
    }
    assert.deepEqual([status, await isPaused(sandbox), isFrozen(pid)], ["running", true, true], what);
    assert.equal(await metric("sessions_paused"), 1, what);
    await use();
    assert.deepEqual([await isPaused(sandbox), isFrozen(pid)], [false, false], what);
    assert.equal(await metric("sessions_paused"), 0, what);
  }
  assert.equal((await api.get(sandbox.name)).session.id, sessionId);
  terminal.socket.terminate();
});

test("following a command wakes its sandbox, unless the key may only read", async (context) => {
  const sandbox = await createSandbox(context, server);
  const { cmdId } = await detach(sandbox, `echo started; ${gate()}`);
  await api.pause(sandbox.name);
  for (const [role, staysPaused] of [
    ["read", true],
    ["run", false],
  ]) {
    const response = await (
      await newHolder(server, role)
    ).fetch("GET", `${sessionPath(sandbox)}/cmd/${cmdId}/logs`);
    assert.deepEqual([response.status, await isPaused(sandbox)], [200, staysPaused]);
    await response.body.cancel();
  }
});

test("many callers cause one wake, and a repeated pause is one", async (context) => {
  const sandbox = await withApp(context);
  const [first, second] = await times(2, () => api.pause(sandbox.name));
  assert.equal(first.session.pausedAt, second.session.pausedAt);
  await times(50, (number) => (number % 5 ? seenBy(sandbox.domain(3000)) : shell(sandbox, "true")));
  assert.deepEqual(await pausesOf(sandbox), ["session.paused", "session.woken"]);
});

test("a pause outlasts the server, a live fork and a checkpoint", async (context) => {
  const sandbox = await createSandbox(context, server);
  const pid = await plantProcess(server, sandbox.currentSession().sessionId);
  const command = await detach(sandbox, `echo before >note; ${gate()}; echo after`);
  await shell(sandbox, "until [ -s note ]; do sleep 0.01; done");
  await api.pause(sandbox.name);
  for (const signal of ["SIGTERM", "SIGKILL"]) await server.restart({ signal });
  await api.checkpoint(sandbox.name);
  const fork = await Sandbox.fork({ sourceSandbox: sandbox.name, __live: true });
  context.after(() => server.deleteSandbox(fork.name));
  assert.deepEqual([await shell(fork, "cat note"), await isPaused(fork)], ["before", false]);
  assert.deepEqual([await isPaused(sandbox), isFrozen(pid)], [true, true]);

  await openGate(sandbox);
  assert.equal(await (await command.wait()).stdout(), "after\n");
});

test("a paused sandbox counts against quotas, and stops at its deadline with its files", async () => {
  const holder = await newHolder(server, "admin", await newProject(server));
  const theirs = apiOf(holder);
  await theirs.updateProject({ quotas: { runningSandboxes: 1 } });
  const { session } = await theirs.create({ name: "brief", timeout: 3000 });
  await theirs.write(session.id, "/tmp/note", "kept");
  await theirs.pause("brief");
  assert.equal((await theirs.attempt.create({})).status, 429);
  await until("the deadline", async () => (await theirs.get("brief")).sandbox.status === "stopped");
  const stopped = await theirs.get("brief");
  assert.deepEqual([stopped.session.stopReason, stopped.sandbox.pausedAt], ["timeout", undefined]);
  assertRefusal(await theirs.attempt.pause("brief"), 410, "sandbox_stopped");
  assert.equal(await theirs.read((await theirs.resume("brief")).session.id, "/tmp/note"), "kept");
  await theirs.delete("brief");
});

test("an idle sandbox pauses though a detached command runs, and not while it is in use", async (context) => {
  const uses = {
    "a waited command": async (sandbox) => {
      const waited = shell(sandbox, gate());
      return () => Promise.all([openGate(sandbox), waited]);
    },
    "a terminal": async (sandbox) => {
      const { socket } = await openTerminal(sandbox);
      return () => socket.terminate();
    },
    "a visitor's WebSocket": async (sandbox) => {
      const { socket } = await connect(`${sandbox.domain(3000)}/socket`);
      return () => socket.close();
    },
    "a visitor's unanswered request": async (sandbox) => {
      const request = begin(`${sandbox.domain(3000)}/hold?begin`).end();
      await once(request, "response");
      return () => request.destroy();
    },
    "a silent connection of its own": async (sandbox) => {
      await detach(sandbox, `exec 3<>/dev/tcp/${OUTSIDE}/${ECHO_PORT}; ${gate()}`);
      return () => openGate(sandbox);
    },
  };
  const tryUse = async ([what, start]) => {
    const sandbox = await withApp(context);
    const end = await start(sandbox);
    await api.update(sandbox.name, { __idlePause: IDLE });
    await sleep(2.5 * IDLE);
    assert.deepEqual(await pausesOf(sandbox), [], what);
    await end();
    await untilPaused(sandbox);
    await seenBy(sandbox.domain(3000));
    await untilPaused(sandbox);
  };
  await Promise.all(Object.entries(uses).map(tryUse));
});

test("a project's default idle pause goes to its new sandboxes, unless they say otherwise", async (context) => {
  await forkyard.text("project", "set", "--default-idle-pause", "1s");
  context.after(() => api.updateProject({ defaultIdlePause: 0 }));
  const [awake, idle] = [
    await createSandbox(context, server, { __idlePause: 0 }),
    await createSandbox(context, server),
  ];
  assert.equal((await api.get(idle.name)).sandbox.idlePause, IDLE);
  await untilPaused(idle);
  await shell(idle, "true");
  await server.restart();
  await untilPaused(idle);
  assert.deepEqual(await pausesOf(awake), []);
  for (const __idlePause of [-1, 999, "1s"])
    assertRefusal(await api.attempt.create({ __idlePause }), 400, "bad_request", "__idlePause");
});

test("the command line pauses, lists and resumes", async (context) => {
  await forkyard.text("create", "--name", "napper", "--idle-pause", "1h");
  context.after(() => server.deleteSandbox("napper"));
  assert.equal(await forkyard.text("pause", "napper"), "Paused napper.");
  assert.match(await forkyard.text("ls"), /^napper +paused/m);
  assert.equal(await forkyard.text("resume", "napper"), "napper is running.");
  assert.match(await forkyard.text("ls"), /^napper +running/m);
  await forkyard.fails(["pause", "nobody"], 1, /nobody/);
});
