// Guests have an AppArmor profile of ours, so that none of the host's attaches to their programs.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { KITS } from "../e2e/engines/engine.mjs";
import { sandboxProcesses } from "../e2e/support/host.mjs";
import { untilEqual } from "../e2e/support/poll.mjs";
import { METRICS_FLAGS, metric } from "../e2e/support/prepared.mjs";
import { execute, succeed } from "../e2e/support/programs.mjs";
import { createSandbox, shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";
import "../e2e/support/unprepared.mjs";
import "./unit.mjs";

const PARSER = "/usr/sbin/apparmor_parser";
const PROBE = "/usr/local/bin/probe";
const HOSTS_PROFILE = `profile probe ${PROBE} flags=(attach_disconnected) { file, network, unix, audit deny /etc/passwd r, }`;

await succeed([PARSER, "--replace"], { input: HOSTS_PROFILE });
fs.copyFileSync("/usr/bin/head", PROBE);
const server = await startServer({ flags: ["--engines-dir", KITS] });

async function labels() {
  const labelOf = (pid) => fs.readFileSync(`/proc/${pid}/attr/apparmor/current`, "utf8").trim();
  return [...new Set((await sandboxProcesses(server)).map(labelOf))];
}

/** Runs the program that the host has a profile for, in a sandbox. */
async function assertProbeIsFree(sandbox) {
  assert.equal(
    await shell(sandbox, `sudo cp /usr/bin/head ${PROBE} && ${PROBE} --bytes 4 /etc/passwd`),
    "root",
  );
}

test("the host's profile holds the host's program", async () => {
  assert.match((await execute([PROBE, "/etc/passwd"])).stderr, /Permission denied/);
});

test("a guest's program at the same path has our profile, under which ordinary work goes on", async (context) => {
  const sandbox = await createSandbox(context, server);
  await assertProbeIsFree(sandbox);
  const sockets = "import socket; a, b = socket.socketpair(); a.send(b'!'); socket.create_server(('', 8000))";
  await shell(sandbox, `python3 -c "${sockets}" && { sleep 600 & readlink /proc/$!/exe && sudo kill $!; }`);
  await shell(sandbox, "exec 3>/tmp/gone && rm /tmp/gone && echo text >/dev/fd/3");
  await sandbox.stop();
  await assertProbeIsFree(sandbox);
  assert.deepEqual(await labels(), ["forkyard-guest (enforce)"]);
});

test("gVisor runs under a profile too", async (context) => {
  const sandbox = await createSandbox(context, server, { __engine: "gvisor" });
  assert.match(await shell(sandbox, "dmesg"), /gVisor/);
  assert.deepEqual(await labels(), ["forkyard-gvisor (enforce)"]);
});

test("a profile that has been unloaded is loaded again", async (context) => {
  fs.writeFileSync("/sys/kernel/security/apparmor/.remove", "forkyard-guest");
  await createSandbox(context, server);
  assert.deepEqual(await labels(), ["forkyard-guest (enforce)"]);
});

test("a standby has our profile, and one that has lost it is not used", async (context) => {
  const flags = server.flags;
  context.after(() => server.restart({ flags }));
  await server.restart({ flags: [...flags, ...METRICS_FLAGS, "--standbys", "1"] });
  await untilEqual(() => metric("standbys"), 1);
  assert.deepEqual(await labels(), ["forkyard-guest (enforce)"]);
  fs.writeFileSync("/sys/kernel/security/apparmor/.remove", "forkyard-guest");
  for (let round = 0; round < 2; round++) {
    await untilEqual(() => metric("standbys"), 1);
    const sandbox = await Sandbox.create();
    assert.equal(await shell(sandbox, "cat /proc/self/attr/apparmor/current"), "forkyard-guest (enforce)");
    await assertProbeIsFree(sandbox);
    await server.deleteSandbox(sandbox.name);
  }
});

test("without the parser, guests are in a policy namespace that has none of the host's profiles", async (context) => {
  fs.renameSync(PARSER, `${PARSER}.away`);
  context.after(() => fs.renameSync(`${PARSER}.away`, PARSER));
  await server.restart();
  await assertProbeIsFree(await createSandbox(context, server));
  assert.match((await labels()).join(), /^:forkyard:(\/\/)?unconfined[^,]*$/);
});

test("our profiles denied nothing in all of this", async () => {
  const log = await succeed(["journalctl", "--boot", "--output=cat", "--grep", 'apparmor="DENIED"']);
  assert.match(log, /profile="probe"/);
  assert.doesNotMatch(log, /profile="forkyard/);
});
