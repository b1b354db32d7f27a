// Standbys: each is used once, is like any other sandbox to its owner, and is gone when it is not wanted.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";
import { Drive, Sandbox as SandboxWithDrives } from "sandbox-3";

import { OFFLINE, ONLINE, assertOutcomes } from "./network/client.mjs";
import { startInternet } from "./network/internet.mjs";
import { apiOf, times } from "./support/api.mjs";
import { isAlive, limitsOf, plantProcess, sandboxProcesses } from "./support/host.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { METRICS_FLAGS, metric } from "./support/prepared.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { noteIdle } from "./support/state.mjs";
import "./support/unprepared.mjs";

const GIB = 2 ** 30;
const COUNT = 2;
const FLAGS = [...METRICS_FLAGS, "--standbys", `${COUNT}`];

/** All that a program could tell two sandboxes apart by, less what differs between any two, and the order of mounts. */
const DESCRIBE = String.raw`
  cut -d ' ' -f 2- /proc/mounts | sed -E 's/gid=[0-9]+|uid=[0-9]+|cpu[0-9]+//g' | sort
  grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|Seccomp_filters|Sig(Blk|Ign)|Umask):' /proc/self/status /proc/1/status
  cat /proc/self/limits /proc/self/cgroup /proc/self/oom_score_adj /proc/self/attr/current 2>&1 | sed 's/command-[0-9]*//'
  readlink /proc/self/fd/0; ls -A / /dev /dev/pts /sys /sys/fs; stat -c '%U %a %n' / /dev /sys /proc
  df -BG --output=size,target / /dev/shm; head -1 /proc/meminfo; nproc; hostname; sudo id; ps -e -o comm= | head -1`;

const internet = await startInternet();
const server = await startServer({ resolvConf: internet.resolvConf, flags: FLAGS });
const api = apiOf(server);

const sessionOf = (sandbox) => sandbox.currentSession().sessionId;

/** Waits until all are ready, and gives the processes of every sandbox and standby. */
async function untilReady() {
  await untilEqual(() => metric("standbys"), COUNT);
  return sandboxProcesses(server);
}

/** Gives what `start` does, which must start one sandbox, and whether that one's agent ran before. */
async function watchStart(start) {
  const before = await untilReady();
  const sandbox = await start();
  const planted = await plantProcess(server, sessionOf(sandbox));
  const agent = /^PPid:\s+(\d+)/m.exec(fs.readFileSync(`/proc/${planted}/status`, "utf8"))[1];
  return { sandbox, agent, planted, wasStandby: before.includes(agent) };
}

test.afterEach(() => server.deleteSandboxes());

test("a create, a live fork, a resume and a create from a snapshot each take a standby of their own", async () => {
  const created = await watchStart(() => Sandbox.create());
  const { name } = created.sandbox;
  await shell(created.sandbox, "echo kept > file; touch /dev/shm/left");
  const fork = async () => (await api.forks(name, { live: true })).forks[0].sandbox;
  const forked = await watchStart(async () => Sandbox.get({ name: (await fork()).name }));
  const { snapshot } = await api.stop(sessionOf(created.sandbox));
  const resumed = await watchStart(() => api.resume(name).then(() => Sandbox.get({ name })));
  const copied = await watchStart(() =>
    Sandbox.create({ source: { type: "snapshot", snapshotId: snapshot.id } }),
  );

  const starts = [created, forked, resumed, copied];
  assert.deepEqual(
    starts.map(({ wasStandby }) => wasStandby),
    [true, true, true, true],
  );
  assert.equal(new Set(starts.map(({ agent }) => agent)).size, 4);
  for (const { sandbox } of starts.slice(1))
    assert.equal(await shell(sandbox, "cat file; ls /dev/shm"), "kept");
});

test("a sandbox that was a standby looks like one that was not, from inside", async (context) => {
  const { sandbox, wasStandby } = await watchStart(() => Sandbox.create());
  const described = await shell(sandbox, DESCRIBE);
  context.after(() => server.restart({ flags: FLAGS }));
  await server.restart({ flags: METRICS_FLAGS });
  assert.deepEqual([wasStandby, described], [true, await shell(await Sandbox.create(), DESCRIBE)]);
});

test("each has its owner's network policy", async (context) => {
  await untilReady();
  await assertOutcomes(await createSandbox(context, server), ONLINE);
  await assertOutcomes(await createSandbox(context, server, { networkPolicy: "deny-all" }), OFFLINE);
});

test("one serves a sandbox with a drive, and none one with two, which need another filter", async () => {
  const mount = async (...names) => {
    const mounts = {};
    for (const name of names) mounts[`/${name}`] = await Drive.getOrCreate({ name, maxSize: GIB });
    return watchStart(() => SandboxWithDrives.create({ mounts }));
  };
  const [one, two] = [await mount("a"), await mount("b", "c")];
  assert.deepEqual([one.wasStandby, two.wasStandby], [true, false]);
  assert.equal(
    await shell(one.sandbox, "touch /a/file; df -BM --output=size /a | tail -1 | tr -d ' '"),
    "1025M",
  );
  assert.equal(await shell(two.sandbox, "touch /b/file /c/file; ls /b /c | grep -c file"), "2");
});

test("they follow the vCPUs that are asked for, and have their limits", async () => {
  const { planted } = await until("a standby with one vCPU", async () => {
    const start = await watchStart(() => Sandbox.create({ resources: { vcpus: 1 } }));
    return start.wasStandby && start;
  });
  assert.partialDeepStrictEqual(limitsOf(planted), { cpus: 1, memory: 2 * GIB });
  await server.restart();
});

test("of many starts at once, no two get the same", async () => {
  await untilReady();
  await times(8, () => api.create({}));
  await untilEqual(async () => (await untilReady()).length, 8 + COUNT);
});

test("a start whose standby has died succeeds all the same", async (context) => {
  for (const pid of await untilReady()) process.kill(Number(pid), "SIGKILL");
  await untilEqual(() => sandboxProcesses(server), []);
  assert.equal(await shell(await createSandbox(context, server), "echo alive"), "alive");
});

test("a start that fails in a standby says why, and leaves nothing", async (context) => {
  context.after(() => server.restart({ flags: FLAGS }));
  await server.restart({ flags: METRICS_FLAGS });
  const mounts = { "/etc/passwd/inside": await Drive.getOrCreate({ name: "misplaced" }) };
  const untilIdle = await noteIdle(server);
  await server.restart({ flags: FLAGS });
  await untilReady();
  await assert.rejects(SandboxWithDrives.create({ mounts }), ({ json }) =>
    /not a directory/.test(json.error.message),
  );
  assert.equal(await metric("standby_starts_total"), 1);
  await untilEqual(async () => (await untilReady()).length, COUNT);
  await server.restart({ flags: METRICS_FLAGS });
  await untilIdle();
});

test("those of a server that was killed are swept, and a server that ends takes its own along", async () => {
  const orphans = await untilReady();
  await server.restart({ signal: "SIGKILL" });
  const processes = await untilReady();
  assert.deepEqual([orphans.filter(isAlive), processes.length], [[], COUNT]);
  await server.kill();
  assert.deepEqual(processes.filter(isAlive), []);
  await server.start();
});
