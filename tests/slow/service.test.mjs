// The installed package's life on a host with systemd, step by step, to its removal.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { isAlive, keepersOf, limitsOf, plantProcess } from "../e2e/support/host.mjs";
import { LIMITS, createLimited } from "../e2e/support/limited.mjs";
import { packed, unpackDeb } from "../e2e/support/packages.mjs";
import { until, untilEqual } from "../e2e/support/poll.mjs";
import { execute, succeed } from "../e2e/support/programs.mjs";
import { createSandbox, shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";
import { BINARY, DEFAULT_DATA, SETTINGS, assertNothingHeld } from "./unit.mjs";

const server = await startServer({
  flags: ["--memory-per-vcpu", `${LIMITS.memory}`, "--max-processes", `${LIMITS.processes}`],
});
const api = apiOf(server);
const settings = fs.readFileSync(SETTINGS, "utf8");
const sandbox = await createSandbox(test, server, { resources: { vcpus: 1 } });
const session = sandbox.currentSession();
const pid = await plantProcess(server, session.sessionId);
await api.write(session.sessionId, "/tmp/note", "written");

/** Does `action`, and waits until a new server has taken the last one's place. */
async function replaceServer(action) {
  await action();
  await until("the last server to end", () => !server.running);
  await server.attach();
}

/** The package again, as a later version. */
async function nextVersion() {
  const root = await unpackDeb();
  await succeed(["sed", "--in-place", "s/^Version: .*/&+1/", `${root}/DEBIAN/control`]);
  await succeed(["dpkg-deb", "-Znone", "--build", root, `${root}.deb`]);
  return `${root}.deb`;
}

test("the sudo binary and sudo: true both give root", async () => {
  assert.equal(await shell(session, "id -u; sudo id -u 2>&1"), "1000\n0");
  assert.equal(await shell(session, "id -u", { sudo: true }), "0");
});

for (const [what, action] of Object.entries({
  "a restart": () => succeed(["systemctl", "restart", "forkyard"]),
  "the killing of the whole unit": () => succeed(["systemctl", "kill", "--signal=KILL", "forkyard"]),
  "an upgrade, which reloads systemd": async () => succeed(["dpkg", "--install", await nextVersion()]),
})) {
  test(`the sandbox, its limits and the settings outlast ${what}`, async () => {
    await replaceServer(action);
    assert.ok(isAlive(pid));
    assert.deepEqual(limitsOf(pid), LIMITS);
    assert.equal(await shell(session, "cat /tmp/note"), "written");
    assert.equal(fs.readFileSync(SETTINGS, "utf8"), settings);
  });
}

test("a new sandbox gets its limits after systemd has reloaded", async (context) => {
  await createLimited(context, server);
});

test("stopping the unit ends the keeper too, but not the sandbox", async () => {
  await succeed(["systemctl", "stop", "forkyard"]);
  await untilEqual(() => keepersOf(server), []);
  assert.ok(isAlive(pid));
});

test("the package is not removed while its sandboxes cannot be stopped", async () => {
  fs.writeFileSync(SETTINGS, "not TOML");
  const { status, stderr } = await execute(["dpkg", "--remove", "forkyard"]);
  fs.writeFileSync(SETTINGS, settings);
  assert.notEqual(status, 0);
  assert.match(stderr, /server\.toml.*stays installed/s);
  await server.attach();
  assert.ok(isAlive(pid));
});

test("removing stops the sandbox, whose files are there after installing again", async () => {
  assert.match(await succeed(["dpkg", "--remove", "forkyard"]), /Sandboxes stopped: 1.*is kept/s);
  assert.deepEqual([isAlive(pid), fs.existsSync(BINARY)], [false, false]);
  await assertNothingHeld();

  await replaceServer(() => succeed(["dpkg", "--install", packed(".deb")]));
  assert.equal(await api.read((await api.resume(sandbox.name)).session.id, "/tmp/note"), "written");
});

test("purging deletes the settings and the unit, and says that it keeps the data", async () => {
  assert.match(await succeed(["dpkg", "--purge", "forkyard"]), /is kept/);
  await assertNothingHeld();
  assert.equal(await succeed(["find", "/etc", "-name", "forkyard*"]), "");
  for (const data of [DEFAULT_DATA, server.dataDir]) assert.ok(fs.existsSync(`${data}/keeper/pool`));
});
