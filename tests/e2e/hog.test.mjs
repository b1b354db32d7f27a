// One team uses up all that it can, one thing on top of another, while another team works without a failure.

import assert from "node:assert/strict";
import test from "node:test";

import * as front from "./hogs/front.mjs";
import * as host from "./hogs/host.mjs";
import { begin, outputOf, run, start } from "./hogs/scripts.mjs";
import * as storage from "./hogs/storage.mjs";
import { apiOf, times } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";
import { newHolder, newProject } from "./support/teams.mjs";

const MIB = 1024 * 1024;
const HOST = { memory: 1536 * MIB, processes: 1024, terminals: 400 };
const DESCRIPTORS = 2048;
const OUTPUT = `${"x".repeat(200_000)}\n`;

/** Creates, writes, reads its output, stops, resumes and deletes. No call is tried twice. */
async function work(victim) {
  const api = apiOf(victim);
  assert.equal((await victim.request("GET", "/healthz")).status, 200);
  const { name, session } = await start(victim);
  await api.write(session, "/uploaded", OUTPUT);
  const script = "cat /uploaded | tee /written && exec {terminal}<>/dev/ptmx";
  assert.deepEqual(await run(victim, session, script), { exitCode: 0, output: OUTPUT });
  await api.stop(session);
  assert.equal(await api.read((await api.resume(name)).session.id, "/written"), OUTPUT);
  await api.delete(name, { deleteOrphanSnapshots: true });
}

test(
  "a hog of every shared resource stops no other team",
  { skip: host.NEEDS_CGROUP_V1 },
  async (context) => {
    const { server } = await startOnSmallDisk(context, "2300M", ["--host-reserve", "256MiB"]);
    server.prefix = [...server.prefix, "prlimit", `--nofile=${DESCRIPTORS}`];
    const small = await host.shrinkHost(context, server, HOST);
    const [hog, victim] = await times(2, async () => newHolder(server, "run", await newProject(server)));
    const isRefused = (reply, resource) => assertRefusal(reply, 429, "no_capacity", resource);

    /** The victim works all the while, and once more when the hog has all that it can get. */
    async function whileVictimWorks(what, action) {
      let isDone = false;
      const working = (async () => {
        while (!isDone) await work(victim);
        await work(victim);
      })();
      const [hogged, worked] = await Promise.allSettled([action().finally(() => (isDone = true)), working]);
      for (const { reason } of [worked, hogged]) {
        if (reason) throw new Error(`while the hog used up ${what}`, { cause: reason });
      }
      return hogged.value;
    }

    await whileVictimWorks("memory", async () => {
      const [{ session }] = await host.fillSharedMemory(hog);
      await until(
        "it to be stopped",
        async () => (await apiOf(hog).session(session)).session.status === "stopped",
      );
    });
    const [writer, talker, ...idle] = await times(5, () => start(hog));
    await whileVictimWorks("terminals", async () => {
      const openers = await host.useUpTerminals(hog, 2);
      await until("it to have most terminals", async () => {
        const counts = openers.map((sandbox) => outputOf(hog, sandbox, "set -- /dev/pts/[0-9]*; echo $#"));
        return (
          (await Promise.all(counts)).reduce((sum, count) => sum + Number(count), 0) > 0.8 * HOST.terminals
        );
      });
    });
    const [flooder] = await host.floodDisk(hog);
    await whileVictimWorks("the disk's bandwidth", async () => {
      await until(
        "it to write",
        async () => (await run(hog, flooder.session, "[ -s /tmp/flood-16 ]")).exitCode === 0,
      );
    });
    await apiOf(hog).delete(flooder.name);
    const busy = await start(hog);
    await storage.plantCommands(server, hog, busy.session, 100_000);
    await whileVictimWorks("the time of the database", () => apiOf(hog).delete(busy.name));
    await whileVictimWorks("the pool", async () => {
      isRefused(await storage.fillPool(hog, writer.session), "the pool is full");
      isRefused(await storage.touchAndCheckpoint(hog, writer), "the pool is full");
    });
    const bodies = await whileVictimWorks("memory for bodies", () => front.holdBodies(hog, 100));
    bodies.release();
    await whileVictimWorks("process ids", async () => {
      await Promise.all(
        idle.map((sandbox) => begin(hog, sandbox.session, "while :; do sleep 3600 & done 2>/dev/null")),
      );
      await until("it to have most ids", () => small.processes() > 0.6 * HOST.processes);
    });
    const connections = await whileVictimWorks("connections", () =>
      front.holdConnections(server, DESCRIPTORS),
    );
    await apiOf(hog).stop(idle[0].session);
    await apiOf(hog).delete(idle[1].name);
    const followers = await whileVictimWorks("descriptors", () => front.holdFollowers(hog, talker.session));
    isRefused(followers.refusal, "file descriptors");
    for (const held of [followers, connections]) held.release();
    await until(
      "its descriptors to be back",
      async () => (await apiOf(hog).attempt.get(talker.name)).status === 200,
    );
    await whileVictimWorks("the host's disk", async () => {
      assert.ok((await storage.floodOutput(hog, talker.session, "300M")).outputTruncated);
      isRefused(await storage.floodRecords(hog, talker.session), "the host's disk is full");
    });
    await whileVictimWorks("the server's time, by deleting it all", () => hog.deleteSandboxes());
  },
);
