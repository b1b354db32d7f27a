// The .deb's life on a host with systemd, step by step. Runs in the emulated machine, and in the
// machine's own network namespace, where the unit listens.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { isAlive, keepersOf, plantProcess } from "../e2e/support/host.mjs";
import { packed, unpackDeb } from "../e2e/support/packages.mjs";
import { until, untilEqual } from "../e2e/support/poll.mjs";
import { execute, succeed } from "../e2e/support/programs.mjs";
import { startServer } from "../e2e/support/server.mjs";

assert.match(fs.readFileSync("/proc/cmdline", "utf8"), /systemd\.run=/, "run this with `make test-slow`");

const BINARY = "/usr/bin/forkyard";
const SETTINGS = "/etc/forkyard/server.toml";
const DEFAULT_DATA = "/var/lib/forkyard";

// The unit takes this server's place, since its data directory has the default image.
const server = await startServer();
await server.down();
const api = apiOf(server);
const settings = `data-dir = "${server.dataDir}"\nlisten = "127.0.0.1:${server.port}"\n`;
let session, pid;

async function unit(property) {
  return (await succeed(["systemctl", "show", "--value", `--property=${property}`, "forkyard"])).trim();
}

function untilServing(url) {
  const ask = () => fetch(`${url}/healthz`).catch(() => undefined);
  return until("the unit to answer", async () => (await ask())?.ok);
}

/** Does `action`, and waits until a new server has taken the last one's place. */
async function replaceServer(action) {
  const before = await unit("MainPID");
  await action(before);
  await until("a new server", async () => ![before, "0"].includes(await unit("MainPID")));
  await untilServing(server.url);
}

async function outputOf(command, ...args) {
  const reply = await api.run(session.id, { command, args, wait: true, logs: true });
  const records = reply.split("\n").filter(Boolean);
  return records.map((line) => JSON.parse(line).data ?? "").join("");
}

/** The package again, as a later version. */
async function nextVersion() {
  const root = await unpackDeb();
  await succeed(["sed", "--in-place", "s/^Version: .*/&+1/", `${root}/DEBIAN/control`]);
  await succeed(["dpkg-deb", "-Znone", "--build", root, `${root}.deb`]);
  return `${root}.deb`;
}

async function assertNothingHeld() {
  const units = () => succeed(["systemctl", "list-units", "--no-legend", "forkyard*"]);
  const held = async () => [await units(), await succeed(["losetup", "--all"])];
  await untilEqual(held, ["", ""]);
}

test("installing enables and starts a server that its first key opens", async () => {
  await succeed(["dpkg", "--install", packed(".deb")]);
  assert.equal(await unit("UnitFileState"), "enabled");
  await untilServing("http://127.0.0.1:7440");
  const env = { FORKYARD_TOKEN: fs.readFileSync(`${DEFAULT_DATA}/admin-token`, "utf8") };
  assert.match(await succeed([BINARY, "image", "list"], { env }), /no images yet/);
});

test("down ends the unit, which does not come back", async () => {
  await succeed([BINARY, "down", "--config", SETTINGS]);
  assert.deepEqual([await unit("ActiveState"), await unit("NRestarts")], ["inactive", "0"]);
  await assertNothingHeld();
});

test("the unit follows the settings file, and runs a sandbox in which sudo works", async () => {
  fs.writeFileSync(SETTINGS, settings);
  await replaceServer(() => succeed(["systemctl", "start", "forkyard"]));
  ({ session } = await api.create({ name: "kept", timeout: 60 * 60 * 1000 }));
  await api.write(session.id, "/tmp/note", "written");
  pid = await plantProcess(server, session.id);
  assert.equal(await outputOf("sudo", "id", "-u"), "0\n");
});

for (const [what, action] of Object.entries({
  "a restart": () => succeed(["systemctl", "restart", "forkyard"]),
  "a crash": (main) => process.kill(Number(main), "SIGKILL"),
  "an upgrade": async () => succeed(["dpkg", "--install", await nextVersion()]),
})) {
  test(`the sandbox and the settings outlast ${what}`, async () => {
    await replaceServer(action);
    assert.ok(isAlive(pid));
    assert.equal(await outputOf("cat", "/tmp/note"), "written");
    assert.equal(fs.readFileSync(SETTINGS, "utf8"), settings);
  });
}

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
  await untilServing(server.url);
  assert.ok(isAlive(pid));
});

test("removing stops the sandbox, whose files are there after installing again", async () => {
  assert.match(await succeed(["dpkg", "--remove", "forkyard"]), /Sandboxes stopped: 1.*is kept/s);
  assert.deepEqual([isAlive(pid), fs.existsSync(BINARY)], [false, false]);
  await assertNothingHeld();

  await replaceServer(() => succeed(["dpkg", "--install", packed(".deb")]));
  ({ session } = await api.resume("kept"));
  assert.equal(await api.read(session.id, "/tmp/note"), "written");
});

test("purging deletes the settings and the unit, and says that it keeps the data", async () => {
  assert.match(await succeed(["dpkg", "--purge", "forkyard"]), /is kept/);
  await assertNothingHeld();
  assert.equal(await succeed(["find", "/etc", "-name", "forkyard*"]), "");
  for (const data of [DEFAULT_DATA, server.dataDir]) assert.ok(fs.existsSync(`${data}/keeper/pool`));
});
