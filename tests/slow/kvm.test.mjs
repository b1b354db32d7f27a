// The microvm engine with KVM, which here is the emulated machine's own, on a processor that is software.

import assert from "node:assert/strict";
import fs from "node:fs";
import { release } from "node:os";
import test from "node:test";

import { KITS } from "../e2e/engines/engine.mjs";
import { apiOf } from "../e2e/support/api.mjs";
import { limitsOf, sandboxProcesses } from "../e2e/support/host.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { attempt, createSandbox, recordOf, shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";
import { fileInSnapshot } from "../e2e/support/state.mjs";
import "../e2e/support/unprepared.mjs";
import "./emulated.mjs";

const MIB = 1024 * 1024;
const MEMORY = 256 * MIB;

await succeed(["modprobe", "kvm_amd"]);
const engineFlags = ["--engines-dir", KITS, "--microvm-accelerator", "kvm"];
const server = await startServer({ flags: [...engineFlags, "--memory-per-vcpu", `${MEMORY}B`] });
const api = apiOf(server);

// A boot is slow here, so the tests share this one.
const sandbox = await createSandbox(test, server, { __engine: "microvm", resources: { vcpus: 1 } });
const session = sandbox.currentSession();

/** The sandboxes' processes that hold one of KVM's virtual processors. */
async function kvmProcesses() {
  const holdsProcessor = (pid) =>
    fs.readdirSync(`/proc/${pid}/fd`).some((fd) => /kvm-vcpu/.test(fs.readlinkSync(`/proc/${pid}/fd/${fd}`)));
  const isQemu = (pid) => fs.readFileSync(`/proc/${pid}/comm`, "utf8").startsWith("qemu");
  return (await sandboxProcesses(server)).filter(isQemu).filter(holdsProcessor);
}

test("doctor finds KVM, and that a running machine can be frozen", async () => {
  const { checks } = JSON.parse((await server.cli("doctor", "--json", ...engineFlags)).stdout);
  assert.partialDeepStrictEqual(checks, [
    { name: "microvm", ok: true, detail: "installed, and /dev/kvm exists" },
    { name: "live snapshots", ok: true },
  ]);
});

test("a sandbox starts on KVM, with a kernel of its own", async () => {
  assert.equal((await kvmProcesses()).length, 1);
  assert.notEqual(await shell(session, "uname -r"), release());
});

test("commands give their output and status, and sudo is root", async () => {
  const ended = await attempt(session, "sudo id -u; echo oops >&2; exit 7");
  assert.partialDeepStrictEqual(ended, { exitCode: 7, stdout: "0\n", stderr: "oops\n" });
});

test("allocating past the memory limit ends the command, and the session runs on", async () => {
  const [qemu] = await kvmProcesses();
  assert.ok(limitsOf(qemu).memory <= MEMORY + 1024 * MIB);
  const allocate = (bytes) =>
    session.runCommand("dd", ["if=/dev/zero", "of=/dev/null", `bs=${bytes}`, "count=1"]);
  assert.equal((await allocate(MEMORY / 4)).exitCode, 0);
  const hog = await allocate(2 * MEMORY);
  assert.partialDeepStrictEqual(await recordOf(server, hog), { exitCode: 137, endReason: "memory" });
  assert.equal(await shell(session, "echo alive"), "alive");
});

test("a checkpoint has what the guest had not yet flushed, and nothing later", async () => {
  await shell(session, "printf first >/note", { sudo: true });
  const { snapshot } = await api.checkpoint(sandbox.name, {});
  await shell(session, "printf second >/note", { sudo: true });
  assert.equal(await fileInSnapshot(server, snapshot.id), "first");
});

test("a live fork runs on KVM beside its source, with a copy of its files", async (context) => {
  await shell(session, "echo shared >forked");
  const fork = await api.fork(sandbox.name, { __live: true });
  context.after(() => server.deleteSandbox(fork.sandbox.name));
  assert.equal((await kvmProcesses()).length, 2);
  await shell(session, "echo later >forked");
  assert.equal(await api.read(fork.session.id, "forked"), "shared\n");
});

test("`engine test microvm` passes", async (context) => {
  await server.deleteSandboxes();
  const { status, stdout, stderr } = await server.cli("engine", "test", "microvm");
  context.diagnostic(stdout);
  assert.equal(status, 0, stdout + stderr);
  assert.deepEqual(await server.listSandboxes(), []);
});
