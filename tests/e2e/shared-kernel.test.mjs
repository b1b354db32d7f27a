// Memory, process ids, terminals, disk bandwidth and cgroups: one project's greed costs no other anything.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import {
  NEEDS_CGROUP_V1,
  fillSharedMemory,
  floodDisk,
  shrinkHost,
  untilRefused,
  useUpProcesses,
  useUpTerminals,
} from "./hogs/host.mjs";
import { begin, outputOf, start } from "./hogs/scripts.mjs";
import { assertServed, runnerOf, statusOf, untilEvicted } from "./hogs/verdicts.mjs";
import { apiOf } from "./support/api.mjs";
import { loopDevicesOf, plantProcess } from "./support/host.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";

const MIB = 1024 * 1024;
const HOST = { memory: 1024 * MIB, processes: 1024, terminals: 400 };
/** What the keeper leaves to the server and itself on such a host. */
const RESERVED_PROCESSES = 256;

/** A sandbox's slot in one hierarchy. */
async function slotOf(holder, { session }, controller) {
  const memberships = fs.readFileSync(`/proc/${await plantProcess(holder, session)}/cgroup`, "utf8");
  const [, path] = new RegExp(`:${controller}:(.*/forkyard-[^/]+/\\d+)`).exec(memberships);
  return join("/sys/fs/cgroup", controller, path);
}

test("on a small host", { skip: NEEDS_CGROUP_V1 }, async (context) => {
  const { server } = await startOnSmallDisk(context, "8G", ["--host-reserve", "256MiB"]);
  const host = await shrinkHost(context, server, HOST);
  const [hog, victim] = [await runnerOf(server), await runnerOf(server)];
  context.afterEach(() => Promise.all([hog, victim].map((holder) => holder.deleteSandboxes())));

  await context.test("a project that forks without end is refused first, and can be stopped", async () => {
    const neighbour = await start(victim);
    const hogs = await useUpProcesses(hog);
    assertRefusal(await untilRefused(hog), 429, "no_capacity", "short of process ids");
    assert.ok(host.processes() > 0.8 * (HOST.processes - RESERVED_PROCESSES), `${host.processes()}`);
    assert.ok(host.processes() < HOST.processes - RESERVED_PROCESSES / 2, `${host.processes()}`);
    await assertServed(victim);
    assert.equal(await outputOf(victim, neighbour, "echo forked | cat"), "forked");
    assert.equal(await outputOf(hog, hogs[0], "echo its agent still answers"), "its agent still answers");

    await server.restart();
    assertRefusal(await untilRefused(hog), 429, "no_capacity", "short of process ids");
    await assertServed(victim);
    for (const sandbox of hogs) assert.equal(await statusOf(hog, sandbox), "running");
    // Their loops would retry, and take what is freed. Their parts differ by chance, so the smallest stays.
    const desist = ": >/enough; set -- /proc/[0-9]*; echo $#";
    for (const sandbox of hogs) sandbox.held = Number(await outputOf(hog, sandbox, desist));
    hogs.sort((one, other) => one.held - other.held);
    await apiOf(hog).checkpoint(hogs[0].name);
    await apiOf(hog).stop(hogs[1].session);
    await apiOf(hog).delete(hogs[2].name);
    // The limit that the last server lowered rises again.
    const forkMany = "for n in {1..100}; do sleep 3600 & done 2>/dev/null; echo $n";
    assert.equal(await outputOf(hog, hogs[0], forkMany), "100");
  });

  await context.test(
    "if process ids run out all the same, the largest project loses a sandbox",
    async (inner) => {
      const neighbour = await start(victim);
      const hogs = await useUpProcesses(hog);
      await untilRefused(hog);
      inner.after(() => host.limitProcesses(HOST.processes));
      // Sandboxes may have three quarters of this, which is less than they hold.
      host.limitProcesses(Math.round(1.2 * host.processes()));
      await untilEvicted(hog, hogs, "process ids");
      // Until the evicted sandbox's processes have gone, even the start of a command can be refused.
      await untilEqual(() => outputOf(victim, neighbour, "echo forked | cat").catch(String), "forked");
    },
  );

  for (const [shape, count, size] of [
    ["one large sandbox", 1, "2G"],
    ["many sandboxes smaller than its neighbour", 9, "90M"],
  ]) {
    await context.test(`a project that fills /dev/shm in ${shape} goes first, and is told why`, async () => {
      const neighbour = await start(victim);
      const hold =
        "head -c 60M /dev/zero >/dev/shm/kept; printf -v kept %50000000s; : >/holding; sleep 3600; :";
      const resident = await begin(victim, neighbour.session, hold);
      await outputOf(victim, neighbour, "until [ -e /holding ]; do sleep 0.05; done");

      const hogs = await fillSharedMemory(hog, count, size);
      const ended = await untilEvicted(hog, hogs, "memory");
      assert.equal((await apiOf(victim).command(neighbour.session, resident)).command.exitCode, null);
      await assertServed(victim);
      // Only as many go as must, and each keeps its files.
      assert.ok(count === 1 || host.sharedMemory() > 300 * MIB, `${host.sharedMemory()}`);
      assert.ok((await apiOf(hog).get(ended.name)).sandbox.currentSnapshotId);
    });
  }

  await context.test("no sandbox starts while the server's own cgroup is short of memory", async () => {
    await host.whileMemoryIsTaken(800 * MIB, async () => {
      assertRefusal(await untilRefused(victim), 429, "no_capacity", "short of memory");
    });
    await until(
      "room for a sandbox",
      async () => (await apiOf(victim).attempt.create({}, "v3")).status === 200,
    );
  });

  await context.test("a project that opens terminals without end leaves some to the others", async () => {
    const hogs = await useUpTerminals(hog);
    const held = async () => {
      const counts = hogs.map((sandbox) => outputOf(hog, sandbox, "set -- /dev/pts/[0-9]*; echo $#"));
      return (await Promise.all(counts)).reduce((sum, count) => sum + Number(count), 0);
    };
    await until("the hog to have most terminals", async () => (await held()) > 0.8 * HOST.terminals);
    const neighbour = await start(victim);
    const openTwenty = "for n in {1..20}; do exec {terminal}<>/dev/ptmx || exit; done; echo opened";
    await untilEqual(() => outputOf(victim, neighbour, openTwenty), "opened");
    assert.ok((await held()) <= 0.9 * HOST.terminals + hogs.length);
  });

  await context.test("a project that floods a slow disk is throttled, until it stops", async () => {
    const numberOf = (device) => fs.readFileSync(`/sys/block/${device}/dev`, "utf8").trim();
    const pool = numberOf(/loop\d+/.exec((await loopDevicesOf(server))[0]));
    const { dev } = fs.statSync(server.dataDir);
    const disk = `${(dev >> 8) & 0xfff}:${(dev & 0xff) | ((dev >> 12) & 0xfff00)}`;
    const throttles = (slot) => join(slot, "blkio.throttle.write_bps_device");
    const isThrottled = (slot) => fs.readFileSync(throttles(slot), "utf8").includes(`${pool} `);

    const neighbour = await start(victim);
    const neighbours = await slotOf(victim, neighbour, "blkio");
    let hogs;
    const [flooder] = await floodDisk(hog, async (sandbox) => {
      hogs = await slotOf(hog, sandbox, "blkio");
      // The disk beneath the pool is made slow, which also spares the machine's own.
      fs.writeFileSync(throttles(hogs), `${disk} ${20 * MIB}`);
    });
    await until("the hog to be throttled", () => isThrottled(hogs));
    assert.equal(await outputOf(victim, neighbour, "echo written >/file; cat /file"), "written");
    assert.equal(isThrottled(neighbours), false);
    await apiOf(victim).stop(neighbour.session);
    await apiOf(hog).write(flooder.session, "/tmp/enough", "");
    await until("the throttle to be lifted", () => !isThrottled(hogs));
  });

  // Commands cannot reach their cgroups, so the test does what a broken agent could.
  for (const [excess, make] of Object.entries({
    "nests cgroups deeper than a path can name"(work) {
      let parent = fs.openSync(work);
      for (let depth = 0; depth < 600; depth++) {
        const child = `/proc/self/fd/${parent}/${"n".repeat(20)}`;
        fs.mkdirSync(child);
        const next = fs.openSync(child);
        fs.closeSync(parent);
        parent = next;
      }
      fs.closeSync(parent);
    },
    "makes more cgroups than it can have processes"(work) {
      for (let leaf = 0; leaf < 4096 + 1024 + 600; leaf++) fs.mkdirSync(join(work, `${leaf}`));
    },
  })) {
    await context.test(`a sandbox whose agent ${excess} is ended, and they are removed`, async () => {
      const [neighbour, sandbox] = [await start(victim), await start(hog)];
      const slot = await slotOf(hog, sandbox, "pids");
      // Held still, the server cannot remove the slot while it is being filled.
      process.kill(server.pid, "SIGSTOP");
      try {
        make(join(slot, "work"));
      } finally {
        process.kill(server.pid, "SIGCONT");
      }
      await untilEqual(() => statusOf(hog, sandbox), "stopped");
      assert.equal(fs.existsSync(slot), false);
      assert.equal(await statusOf(victim, neighbour), "running");
    });
  }
});
