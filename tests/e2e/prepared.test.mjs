// Prepared sandboxes: each is used once, is like any other to its owner, and is gone when it is not wanted.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { OFFLINE, ONLINE, assertOutcomes } from "./network/client.mjs";
import { startInternet } from "./network/internet.mjs";
import { apiOf, times } from "./support/api.mjs";
import { footprint, isAlive, limitsOf, plantProcess, sandboxProcesses } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { METRICS_FLAGS, disksOf, preparedCounts, untilPrepared, untilTaken } from "./support/prepared.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { TINY, importTinyImage } from "./support/state.mjs";
import "./support/unprepared.mjs";

const GIB = 2 ** 30;
const FLAGS = [...METRICS_FLAGS, "--prepared", "2"];

const internet = await startInternet();
const server = await startServer({ resolvConf: internet.resolvConf, flags: FLAGS });
const api = apiOf(server);

const sessionOf = (sandbox) => sandbox.currentSession().sessionId;
const createPrepared = (context, params) => untilTaken(server, () => createSandbox(context, server, params));

test("the first creates of a new server find one ready, by either default, and none is on record", async () => {
  const disks = await untilPrepared(server, 2);
  assert.deepEqual(await server.listSandboxes(), []);
  for (const id of disks)
    assertRefusal(await server.request("GET", `/v2/sandboxes/sessions/${id}`), 404, "not_found");

  const created = [await api.create({}, "v2"), await api.create({}, "v3")];
  assert.deepEqual(created.map(({ session }) => session.id).sort(), disks.sort());
  await untilPrepared(server, 2, 2);
  await server.deleteSandboxes();
});

test("each has its owner's variables and policy, a CA of its own, and nothing of an earlier owner", async (context) => {
  const describe = "echo ${SECRET:-none} $(id -un) $PWD $(ls /tmp /dev/shm | grep -c left)";
  const first = await createPrepared(context, { env: { SECRET: "first" } });
  assert.equal(await shell(first, describe), "first vercel-sandbox /vercel/sandbox 0");
  await assertOutcomes(first, ONLINE);
  const authority = await shell(first, "touch /tmp/left /dev/shm/left; cat /etc/ssl/gateway-ca.pem");
  await server.deleteSandbox(first.name);

  const second = await createPrepared(context, { networkPolicy: "deny-all" });
  assert.equal(await shell(second, describe), "none vercel-sandbox /vercel/sandbox 0");
  await assertOutcomes(second, OFFLINE);
  assert.notEqual(await shell(second, "cat /etc/ssl/gateway-ca.pem"), authority);
});

test("they follow what is asked for, and have its limits", async (context) => {
  const sandbox = await createPrepared(context, { resources: { vcpus: 1 } });
  const limits = limitsOf(await plantProcess(server, sessionOf(sandbox)));
  assert.partialDeepStrictEqual(limits, { cpus: 1, memory: 2 * GIB });
});

test("one that was taken outlasts a restart, and stops and resumes with its files", async (context) => {
  const sandbox = await createPrepared(context);
  await shell(sandbox, "echo kept > file");
  await server.restart({ signal: "SIGKILL" });
  assert.equal(await shell(sandbox, "cat file"), "kept");
  await sandbox.stop();
  assert.equal(await shell(await Sandbox.get({ name: sandbox.name }), "cat file"), "kept");
  assert.equal((await preparedCounts()).taken, 0);
});

test("of many creates at once, no two get the same", async () => {
  await untilPrepared(server, 2);
  const created = await times(8, () => api.create({}));
  assert.equal(new Set(created.map(({ session }) => session.id)).size, 8);
  await untilPrepared(server, 2, 8);
  await server.deleteSandboxes();
});

test("a quota refuses a create that one is ready for", async (context) => {
  context.after(() => api.updateProject({ quotas: { runningSandboxes: null } }));
  await api.updateProject({ quotas: { runningSandboxes: 1 } });
  await createPrepared(context);
  await untilPrepared(server, 2, 1);
  assertRefusal(await server.request("POST", "/v2/sandboxes", { json: {} }), 429, "quota_exceeded");
});

test("one that has died is never handed out", async (context) => {
  const disks = await untilPrepared(server, 2);
  for (const pid of await sandboxProcesses(server)) process.kill(Number(pid), "SIGKILL");
  await untilEqual(() => sandboxProcesses(server), []);
  const sandbox = await createSandbox(context, server);
  assert.equal(await shell(sandbox, "echo alive"), "alive");
  await untilEqual(async () => (await disksOf(server)).filter((id) => disks.includes(id)), []);
});

test("those of a server that was killed are swept, and a server that ends takes its own along", async () => {
  await server.restart();
  const disks = await untilPrepared(server, 2);
  await server.restart({ signal: "SIGKILL" });
  assert.equal(new Set([...disks, ...(await untilPrepared(server, 2))]).size, 4);

  const processes = await sandboxProcesses(server);
  await server.kill();
  assert.deepEqual([processes.length, processes.filter(isAlive)], [2, []]);
  await server.start();
});

test("no more are kept than fit the memory budget", async () => {
  await server.restart({ flags: [...METRICS_FLAGS, "--prepared", "50", "--prepared-memory", "8191KiB"] });
  await untilPrepared(server, 3);
  await times(6, () => api.create({}));
  await untilPrepared(server, 3, 6);
  await server.deleteSandboxes();
});

test("they do not keep an image that is removed", async () => {
  await server.restart({ flags: FLAGS });
  await importTinyImage(server);
  const sandbox = await untilTaken(server, async () => (await api.create(TINY)).sandbox);
  await server.deleteSandbox(sandbox.name);
  const images = async () => (await footprint(server)).subvolumes.filter((path) => path.startsWith("image/"));
  assert.equal((await images()).length, 2);
  assert.equal((await server.cli("image", "rm", TINY.image)).status, 0);
  assert.equal((await images()).length, 1);
});
