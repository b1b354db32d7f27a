// When the pool or the host's disk runs short, the project that holds the most is refused, and the others carry on.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { floodDisk } from "./hogs/host.mjs";
import { finish, run, start } from "./hogs/scripts.mjs";
import * as hogs from "./hogs/storage.mjs";
import { apiOf, keptSnapshots } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const MIB = 1024 * 1024;
const RESERVE = 256 * MIB;

const poolStatus = async (server) => (await server.call("GET", `${OURS}/pool`)).pool;
const used = async (holder) => (await apiOf(holder).project()).project.usage.storageBytes;

async function twoTeams(context, size) {
  const disk = await startOnSmallDisk(context, size, ["--host-reserve", `${RESERVE}B`]);
  const holder = async () => newHolder(disk.server, "run", await newProject(disk.server));
  return { ...disk, hog: await holder(), victim: await holder() };
}

/** Takes all of the host's disk but its reserve and `spare` bytes, as another program might. */
async function leaveHost(server, spare) {
  const { host } = await poolStatus(server);
  await succeed([
    "fallocate",
    "--length",
    `${host.freeBytes - RESERVE - spare}`,
    `${server.dataDir}/../other`,
  ]);
}

async function assertWholeOutput(holder, session, mebibytes) {
  const { id, outputTruncated } = await finish(holder, session, `head -c ${mebibytes}M /dev/zero`);
  assert.ok(!outputTruncated);
  const output = await holder.fetch("GET", `${OURS}/sessions/${session}/commands/${id}/output`);
  assert.ok((await output.arrayBuffer()).byteLength >= mebibytes * MIB);
}

async function assertWorks(victim) {
  const api = apiOf(victim);
  const { name, session } = await start(victim);
  assert.equal((await run(victim, session, "head -c 8M /dev/zero >/data && echo new >/f")).exitCode, 0);
  await assertWholeOutput(victim, session, 2);
  await api.checkpoint(name);
  await api.stop(session);
  const resumed = await api.resume(name);
  assert.deepEqual(await run(victim, resumed.session.id, "cat /f"), { exitCode: 0, output: "new\n" });
  await api.stop(resumed.session.id);
}

test("a writer gets nearly all of the pool, is refused first, and has room again once it deletes", async (context) => {
  const { server, hog, victim } = await twoTeams(context, "8G");
  const early = await start(victim);
  const box = await start(hog);
  const { disks, host } = await poolStatus(server);
  const all = disks.freeBytes + host.freeBytes - RESERVE;

  assertRefusal(await hogs.fillPool(hog, box.session), 429, "no_capacity", "the pool is full");
  assert.ok((await used(hog)) > 0.75 * all, `it holds ${await used(hog)} of ${all} bytes`);
  assertRefusal(await hogs.touchAndCheckpoint(hog, box), 429, "no_capacity", "the pool is full");
  assertRefusal(await hog.request("POST", "/v1/drives/more"), 429, "no_capacity", "the pool is full");
  assert.equal((await run(victim, early.session, "head -c 20M /dev/zero >/f")).exitCode, 0);
  await assertWorks(victim);
  await apiOf(victim).stop(early.session);

  assert.equal((await run(hog, box.session, "rm /large-*")).exitCode, 0);
  await start(hog);
  await until(
    "its limit to rise",
    async () => (await run(hog, box.session, "fallocate -l 1G /f")).exitCode === 0,
  );
});

test("a project that writes the same files over and over takes no room from another", async (context) => {
  const { hog, victim } = await twoTeams(context, "2300M");
  const early = await start(victim);
  await floodDisk(hog);
  const writes = "for _ in {1..100}; do head -c 1M /dev/zero >/f || exit; sleep 0.05; done";
  assert.deepEqual(await run(victim, early.session, writes), { exitCode: 0, output: "" });
  await assertWorks(victim);
});

test("what only snapshots hold counts too, also if it was written before there were accounts", async (context) => {
  const { server, hog, victim } = await twoTeams(context, "4G");
  assertRefusal(await hogs.writeAndStop(hog, "512M"), 429, "no_capacity", "the pool is full");
  await assertWorks(victim);
  const before = await used(hog);

  await server.down();
  // The kernel may drop a deleted volume's group meanwhile, so what counts is that none is left in an account.
  const forget = `members() { btrfs qgroup show -p --raw pool | awk '$1 ~ /^0/ && $4 ~ /^1/ { print $1, $4 }'; }
    cd "$1" && mkdir pool && mount -o loop "$0" pool && [ -n "$(members)" ] || exit
    members | xargs -L1 sh -c 'btrfs qgroup remove --no-rescan $0 $1 pool'
    [ -z "$(members)" ] && umount pool`;
  await succeed(["unshare", "--mount", "sh", "-c", forget, `${server.dataDir}/keeper/pool`, server.home]);
  fs.rmSync(`${server.dataDir}/server/volumes-assigned`);
  await server.start();
  await until("its use to be known again", async () => (await used(hog)) > 0.99 * before);
  assert.ok((await used(victim)) < 32 * MIB);

  for (const { id } of await keptSnapshots(hog)) await apiOf(hog).deleteSnapshot(id);
  await start(hog);
});

test("one project's output and records stop short of the host's reserve, and the database shrinks", async (context) => {
  const { server, hog, victim } = await twoTeams(context, "2300M");
  const databaseBytes = () => fs.statSync(`${server.dataDir}/server/records.db`).size;
  // Then the pool has nothing to give back.
  const box = await start(hog);
  await hogs.fillPool(hog, box.session);
  assert.ok((await hogs.floodOutput(hog, box.session, "300M")).outputTruncated);
  assert.ok((await poolStatus(server)).host.freeBytes > RESERVE);
  assert.deepEqual(await run(hog, box.session, "echo looking"), { exitCode: 0, output: "looking\n" });
  await assertWorks(victim);
  await apiOf(hog).delete(box.name);

  const next = await start(hog);
  await leaveHost(server, 0);
  await server.call("POST", `${OURS}/pool/shrink`);
  assertRefusal(await hogs.floodRecords(hog, next.session), 429, "no_capacity", "the host's disk is full");
  await assertWorks(victim);
  await until("the log to be copied", () => databaseBytes() > 48 * MIB);
  await apiOf(hog).delete(next.name);
  await until("the database to shrink", () => databaseBytes() < 24 * MIB);
  assert.ok((await used(hog)) < 16 * MIB);
});

test("a pool that has reached the host's reserve gives room back for output", async (context) => {
  const { server, victim, poolBytes } = await twoTeams(context, "8G");
  const { session } = await start(victim);
  await leaveHost(server, 0);
  const before = poolBytes();
  await assertWholeOutput(victim, session, 100);
  assert.ok(poolBytes() < before);
  assert.ok((await poolStatus(server)).host.freeBytes > RESERVE);
});
