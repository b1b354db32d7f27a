// What only a host with systemd and cgroup v2 can show. Runs in the emulated machine, which it has to itself.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { isAlive, keepersOf, limitsOf, plantProcess } from "../e2e/support/host.mjs";
import { LIMITS, assertWorking, createLimited } from "../e2e/support/limited.mjs";
import { untilEqual } from "../e2e/support/poll.mjs";
import { FORKYARD_BIN, succeed } from "../e2e/support/programs.mjs";
import { shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";

assert.match(fs.readFileSync("/proc/cmdline", "utf8"), /systemd\.run=/, "run this with `make test-slow`");

const diagnosis = await succeed([FORKYARD_BIN, "doctor"]);
const server = await startServer({
  flags: ["--memory-per-vcpu", `${LIMITS.memory}`, "--max-processes", `${LIMITS.processes}`],
});

/** Everything on the machine that could be Forkyard's. */
async function holdings() {
  const list = async (...command) => (await succeed(command)).split("\n").filter(Boolean);
  return {
    units: await list("systemctl", "list-units", "--all", "--no-legend", "forkyard*"),
    cgroups: await list("find", "/sys/fs/cgroup", "-ignore_readdir_race", "-name", "forkyard*", "-prune"),
    loopDevices: await list("losetup", "--all"),
  };
}

test("doctor passes a stock machine before anything has run on it, and sees cgroup v2", () => {
  assert.match(diagnosis, /version 2/);
});

test("the sudo binary and sudo: true both give root", async (context) => {
  const sandbox = await createLimited(context, server);
  assert.equal(await shell(sandbox, "id -u; sudo id -u 2>&1"), "1000\n0");
  assert.equal(await shell(sandbox, "id -u", { sudo: true }), "0");
});

test("limits stay in force when systemd reloads", async (context) => {
  const session = (await createLimited(context, server)).currentSession();
  const pid = await plantProcess(server, session.sessionId);
  await succeed(["systemctl", "daemon-reload"]);
  assert.deepEqual(limitsOf(pid), LIMITS);
  await assertWorking(session);
  await createLimited(context, server);
});

test("a sandbox outlives the unit that ran its server and keeper", async (context) => {
  await server.down();
  server.prefix = ["systemd-run", "--quiet", "--scope", "--unit=server.scope"];
  await server.start();
  server.prefix = [];
  const session = (await createLimited(context, server)).currentSession();
  const pid = await plantProcess(server, session.sessionId);

  await succeed(["systemctl", "stop", "server.scope"]);
  await untilEqual(() => [server.running, keepersOf(server)], [false, []]);
  await server.start();
  assert.ok(isAlive(pid));
  assert.deepEqual(limitsOf(pid), LIMITS);
  await assertWorking(session);
});

test("down leaves no unit, cgroup or loop device", async (context) => {
  await createLimited(context, server);
  for (const [kind, held] of Object.entries(await holdings())) assert.ok(held.length > 0, kind);
  await server.down();
  await untilEqual(holdings, { units: [], cgroups: [], loopDevices: [] });
  await server.start();
});
