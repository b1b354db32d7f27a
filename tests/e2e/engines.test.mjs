// Choosing an engine: a project's default and minimum, and engines that are missing.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { KITS } from "./engines/engine.mjs";
import { apiOf } from "./support/api.mjs";
import { footprint, idleFootprint, sandboxProcesses, statusOf } from "./support/host.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { E2E_ROOT } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import { newHolder } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const kits = fs.mkdtempSync(join(E2E_ROOT, "kits-"));
test.after(() => fs.rmSync(kits, { recursive: true }));
const server = await startServer({ flags: ["--engines-dir", kits] });
const api = apiOf(server);

const install = () => fs.symlinkSync(join(KITS, "gvisor"), join(kits, "gvisor"));
const remove = (name) => fs.rmSync(join(kits, name), { recursive: true, force: true });
const enginesOf = ({ sandbox, session }) => [sandbox.engine, session.engine];

async function processesNamed(...names) {
  const pids = await sandboxProcesses(server);
  return names.map((name) =>
    pids.find((pid) => fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").startsWith(name)),
  );
}

test.afterEach(async () => {
  await api.updateProject({ minimumEngine: "container", defaultEngine: "container" });
  await server.deleteSandboxes();
  fs.readdirSync(kits).forEach(remove);
});

test("an engine that is missing or unknown is refused by name, and nothing is made or changed", async () => {
  for (const engine of ["gvisor", "microvm"]) {
    const advice = `forkyard engine install ${engine}`;
    assertRefusal(await api.attempt.create({ __engine: engine }), 400, "not_supported", advice);
    for (const field of ["defaultEngine", "minimumEngine"]) {
      assertRefusal(await api.attempt.updateProject({ [field]: engine }), 400, "not_supported", advice);
    }
  }
  fs.mkdirSync(join(kits, "microvm"));
  const unaccelerated = await api.attempt.create({ __engine: "microvm" });
  assertRefusal(unaccelerated, 400, "not_supported", "--microvm-accelerator");
  assertRefusal(
    await api.attempt.create({ __engine: "firecracker" }),
    400,
    "bad_request",
    /__engine.*gvisor/,
  );
  assert.deepEqual(await server.listSandboxes(), []);
  assert.partialDeepStrictEqual((await api.project()).project, { defaultEngine: "container" });
});

test("a sandbox whose engine has gone neither resumes nor forks under a weaker one", async () => {
  install();
  await api.updateProject({ defaultEngine: "gvisor" });
  const { session } = await api.create({ name: "strong" });
  await api.stop(session.id);
  remove("gvisor");
  assertRefusal(await api.attempt.create({}), 400, "not_supported", "gvisor");
  await api.updateProject({ defaultEngine: "container" });
  assertRefusal(await api.attempt.resume("strong"), 400, "not_supported", "gvisor");
  assertRefusal(await api.attempt.fork("strong", {}), 400, "not_supported", "gvisor");
  install();
  assert.deepEqual(enginesOf(await api.resume("strong")), ["gvisor", "gvisor"]);
});

test("a minimum refuses weaker choices, and raises older sandboxes when they next start", async () => {
  install();
  const older = await api.create({ name: "older" });
  assert.deepEqual(enginesOf(older), ["container", "container"]);
  const { project } = await api.updateProject({ minimumEngine: "gvisor" });
  assert.deepEqual([project.defaultEngine, project.minimumEngine], ["gvisor", "gvisor"]);

  const weaker = { __engine: "container" };
  for (const refused of [
    await api.attempt.create(weaker),
    await api.attempt.fork("older", weaker),
    await api.attempt.update("older", weaker),
    await api.attempt.updateProject({ defaultEngine: "container" }),
  ]) {
    assertRefusal(refused, 400, "bad_request", "weaker than the project's minimum, `gvisor`");
  }
  const runner = apiOf(await newHolder(server, "run"));
  assert.equal((await runner.attempt.updateProject({ minimumEngine: "container" })).status, 403);

  assert.deepEqual(enginesOf(await api.get("older")), ["container", "container"]);
  assert.deepEqual(enginesOf(await api.fork("older", { __live: true })), ["gvisor", "gvisor"]);
  await api.stop(older.session.id);
  assert.deepEqual(enginesOf(await api.resume("older")), ["gvisor", "gvisor"]);
});

test("a kit that cannot start says why, and neither it nor a sandbox that ran leaves anything", async () => {
  const idle = await idleFootprint(server);
  fs.mkdirSync(join(kits, "gvisor"));
  const { text } = await api.attempt.create({ __engine: "gvisor" });
  assert.match(text, /the engine did not start: cannot run \/usr\/bin\/runsc: No such file/);
  remove("gvisor");
  install();
  await api.create({ __engine: "gvisor" });
  await server.deleteSandboxes();
  await untilEqual(() => footprint(server), idle);
});

test("gVisor's kernel and file server are filtered, in a jail that has only runsc and the sandbox's files", async () => {
  install();
  await api.create({ __engine: "gvisor" });
  const rootOf = (pid) => fs.readdirSync(`/proc/${pid}/root`);
  const [monitor, kernel, files] = await processesNamed("forkyard-agent", "runsc-sandbox", "runsc-gofer");

  assert.deepEqual(rootOf(monitor), ["dev", "guest", "proc", "run", "sys", "tmp", "usr"]);
  assert.deepEqual(fs.readdirSync(`/proc/${monitor}/root/usr`, { recursive: true }), ["bin", "bin/runsc"]);
  assert.deepEqual(rootOf(kernel), ["etc", "proc"]);
  assert.ok(rootOf(files).includes("vercel") && !rootOf(files).includes("guest"));
  for (const pid of [kernel, files]) {
    assert.ok(Number(statusOf(pid).Seccomp_filters) > Number(statusOf(monitor).Seccomp_filters));
  }
  for (const kind of ["user", "mnt", "pid", "net", "ipc"]) {
    assert.notEqual(fs.readlinkSync(`/proc/${monitor}/ns/${kind}`), fs.readlinkSync(`/proc/self/ns/${kind}`));
  }
});

test("no path in gVisor's jail leads to what its /proc masks", async () => {
  install();
  await api.create({ __engine: "gvisor" });
  const mountsOf = (pid) => fs.readFileSync(`/proc/${pid}/mounts`, "utf8").split("\n");
  const procs = (await processesNamed("forkyard-agent", "runsc-sandbox", "runsc-gofer")).flatMap((pid) =>
    mountsOf(pid)
      .map((line) => line.split(" "))
      .flatMap(([, path, type]) => (type === "proc" ? [`/proc/${pid}/root${path}`] : [])),
  );
  const shown = procs
    .map((proc) => fs.statSync(`${proc}/interrupts`, { throwIfNoEntry: false }))
    .filter(Boolean);
  // The jail's own /proc, in which the file is /dev/null.
  assert.deepEqual(
    shown.map((file) => file.isCharacterDevice()),
    [true],
  );
});

test("a kit that others than root can change is refused, by the name of the file", async () => {
  const [kit, program] = [join(kits, "gvisor"), join(kits, "gvisor/usr/bin/runsc")];
  fs.cpSync(join(KITS, "gvisor"), kit, { recursive: true, dereference: true });
  for (const path of [kits, kit, join(kit, "usr/bin"), program]) {
    const { mode } = fs.statSync(path);
    for (const [owner, extra] of [
      [1000, 0],
      [0, 0o020],
      [0, 0o002],
    ]) {
      fs.chownSync(path, owner, 0);
      fs.chmodSync(path, mode | extra);
      const reply = await api.attempt.create({ __engine: "gvisor" });
      fs.chownSync(path, 0, 0);
      fs.chmodSync(path, mode);
      assertRefusal(reply, 400, "not_supported", `others than root can change ${path};`);
    }
  }
  assert.deepEqual(enginesOf(await api.create({ __engine: "gvisor" })), ["gvisor", "gvisor"]);
});

test("a guest that freezes its agent holds up neither a restart nor, for long, its own stop", async () => {
  install();
  const { session } = await api.create({ name: "frozen", __engine: "gvisor" });
  const statusNow = async () => (await api.session(session.id)).session.status;
  const script = "echo kept >/note; until [ -e /tmp/go ]; do sleep 0.05; done; kill -STOP 1; touch /frozen";
  await api.run(session.id, { command: "sh", args: ["-c", script], sudo: true });
  // Its answer may be frozen too.
  api.write(session.id, "/tmp/go", "").catch(() => {});
  const [monitor] = await processesNamed("forkyard-agent");
  await until("the agent to be frozen", () => fs.existsSync(`/proc/${monitor}/root/guest/frozen`));

  const stop = api.stop(session.id).catch((error) => error.message);
  await untilEqual(statusNow, "stopping");
  await server.restart({ signal: "SIGKILL" });
  assert.deepEqual([await stop, await statusNow()], ["fetch failed", "stopping"]);
  await untilEqual(statusNow, "stopped");
  assert.equal((await server.cli("files", "cat", "frozen", "/note")).stdout, "kept\n");
});

test("the command line chooses engines in any letter case, and `doctor` says what each can do", async () => {
  install();
  assert.match((await server.cli("run", "--engine", "gVisor", "dmesg")).stdout, /gVisor/);
  const set = await server.cli("project", "set", "--default-engine", "GVISOR");
  assert.match(set.stdout, /Engine +gvisor by default, container at least/);
  const { checks } = JSON.parse((await server.cli("doctor", "--json", "--engines-dir", kits)).stdout);
  const found = Object.fromEntries(checks.map(({ name, detail }) => [name, detail]));
  assert.match(found.gvisor, /^installed: \S*20\d{6}\S*, \d+ days old$/);
  assert.match(found.microvm, /forkyard engine install microvm/);
});
