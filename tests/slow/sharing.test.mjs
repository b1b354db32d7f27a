// On cgroup v2 under systemd, one project's greed for memory, process ids or the disk costs no other anything.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { fillSharedMemory, floodDisk, untilRefused, useUpProcesses } from "../e2e/hogs/host.mjs";
import { outputOf, start } from "../e2e/hogs/scripts.mjs";
import { assertServed, runnerOf, statusOf, untilEvicted } from "../e2e/hogs/verdicts.mjs";
import { apiOf } from "../e2e/support/api.mjs";
import { loopDevicesOf, plantProcess } from "../e2e/support/host.mjs";
import { until } from "../e2e/support/poll.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { startServer } from "../e2e/support/server.mjs";
import "../e2e/support/unprepared.mjs";
import "./unit.mjs";

const MIB = 1024 * 1024;
const server = await startServer();
const [hog, victim] = [await runnerOf(server), await runnerOf(server)];
test.afterEach(() => Promise.all([hog, victim].map((holder) => holder.deleteSandboxes())));

/** Limits the slice that holds the server, its sandboxes and these tests. */
async function shrinkSlice(context, property, file, value) {
  const set = (to) =>
    succeed(["systemctl", "set-property", "--runtime", "system.slice", `${property}=${to}`]);
  context.after(() => set("infinity"));
  await set(value);
  assert.equal(fs.readFileSync(`/sys/fs/cgroup/system.slice/${file}`, "utf8"), `${value}\n`);
}

test("a project that forks without end is refused first, and can be stopped", async (context) => {
  await shrinkSlice(context, "TasksMax", "pids.max", 500);
  const [one, other] = await useUpProcesses(hog, 2);
  assertRefusal(await untilRefused(hog), 429, "no_capacity", "short of process ids");
  await apiOf(hog).stop(one.session);
  await assertServed(victim);
  await apiOf(hog).delete(other.name);
});

test("a project that fills /dev/shm goes first, and is told why", async (context) => {
  await shrinkSlice(context, "MemoryMax", "memory.max", 1200 * MIB);
  const neighbour = await start(victim);
  await outputOf(victim, neighbour, "head -c 60M /dev/zero >/dev/shm/kept");
  await untilEvicted(hog, await fillSharedMemory(hog), "memory");
  assert.equal(await statusOf(victim, neighbour), "running");
  await assertServed(victim);
});

test("a project that floods a slow disk is throttled, until it stops", async () => {
  const numberOf = (device) => fs.readFileSync(`/sys/block/${device}/dev`, "utf8").trim();
  const pool = numberOf(/loop\d+/.exec((await loopDevicesOf(server))[0]));
  let throttles;
  const [flooder] = await floodDisk(hog, async ({ session }) => {
    const membership = fs.readFileSync(`/proc/${await plantProcess(hog, session)}/cgroup`, "utf8");
    throttles = join("/sys/fs/cgroup", /::(.*\.service\/\d+)/.exec(membership)[1], "io.max");
    // The disk beneath the pool is made slow.
    fs.writeFileSync(throttles, `${numberOf("vdb")} wbps=${8 * MIB}`);
  });
  const isThrottled = () => fs.readFileSync(throttles, "utf8").includes(`${pool} `);
  await until("the hog to be throttled", isThrottled);
  await assertServed(victim);
  await apiOf(hog).write(flooder.session, "/tmp/enough", "");
  await until("the throttle to be lifted", () => !isThrottled());
});
