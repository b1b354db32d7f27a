// A full pool and a full host disk refuse new work clearly, and still let sandboxes stop and go.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "sandbox-3";

import { until } from "./support/poll.mjs";
import { execute, succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, detach, sessionPath, shell } from "./support/sandboxes.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";

const MIB = 1024 * 1024;
const GIB = 1024 * MIB;
const FLAGS = ["--host-reserve", "256MiB"];

/** Takes the project's share of the pool without writing it, then what is left for data, then that for metadata. */
const FILL_THE_POOL = `
  for size in 256M 16M 1M; do while fallocate --length $size /large-$((++n)); do :; done; done
  cat /dev/zero >/rest
  text=$(printf %2000s)
  while echo "$text" >/small-$((++n)); do :; done`;

const create = (server, json = {}) => server.request("POST", "/v3/sandboxes", { json });
const status = async (server) => (await server.call("GET", "/forkyard/v1/pool")).pool;

/** Each test has a server of its own, so the SDK is pointed at it call by call. */
function get(server, name) {
  const { token, teamId, projectId } = server;
  const redirected = (url, init) => fetch(String(url).replace("https://vercel.com", server.url), init);
  return Sandbox.get({ name, token, teamId, projectId, fetch: redirected });
}

/** Gives a sandbox with a file of its own and one on a drive, neither of them flushed. */
async function createWithFiles(server, name) {
  await server.request("POST", `/v1/drives/${name}`);
  const json = { name, timeout: 3_600_000, mounts: { "/data": { drive: name } } };
  await server.call("POST", "/v3/sandboxes", { json });
  const sandbox = await get(server, name);
  await shell(sandbox, `echo ${name} | tee /file /data/file`);
  return sandbox;
}

async function assertFilesKept(server, name) {
  assert.equal(await shell(await get(server, name), "cat /file /data/file"), `${name}\n${name}`);
}

test("with the pool and the host full, stops keep their files, and deleting makes room", async (context) => {
  const disk = await startOnSmallDisk(context, "3G", FLAGS);
  const { server } = disk;
  const [hog, first, second] = await Promise.all(
    ["hog", "first", "second"].map((name) => createWithFiles(server, name)),
  );
  assert.match((await attempt(hog, FILL_THE_POOL)).stderr, /(small-\d+|echo): .*Disk quota exceeded/);
  assertRefusal(await create(server), 429, "no_capacity", "the pool is full");
  assertRefusal(await server.request("POST", "/v1/drives/more"), 429, "no_capacity", "the pool is full");
  await first.stop();

  const size = disk.poolBytes();
  await disk.fill();
  await Promise.all([second.stop(), hog.stop()]);
  await server.deleteSandbox("hog");
  await server.call("DELETE", "/v1/drives/hog");
  disk.empty();

  for (const name of ["first", "second"]) await assertFilesKept(server, name);
  await shell(await get(server, "first"), "fallocate --length 768M /again");
  assert.equal(disk.poolBytes(), size);
});

test("on a full host disk new work is refused by name, and stop, delete and shrink work", async (context) => {
  const disk = await startOnSmallDisk(context, "8G", FLAGS);
  const { server } = disk;
  const names = Array.from({ length: 8 }, (_, index) => `sandbox-${index}`);
  const sandboxes = await Promise.all(names.map((name) => createWithFiles(server, name)));
  const waiting = await detach(sandboxes[0], "sleep infinity");
  // Deleting a sandbox overwrites its records. These are more than the database's spare room.
  const args = ["-c", ":", ...Array(8).fill("x".repeat(120_000))];
  for (let count = 0; count < 12; count++) await sandboxes[1].runCommand("bash", args);

  await disk.fill();
  for (const [path, json] of [
    ["/v3/sandboxes", {}],
    ["/v1/drives/more", {}],
    [`${sessionPath(sandboxes[0])}/cmd`, { command: "bash" }],
  ]) {
    assertRefusal(await server.request("POST", path, { json }), 429, "no_capacity", "disk is full");
  }
  assert.equal((await server.listSandboxes()).length, names.length);
  assert.equal((await status(server)).host.freeBytes, 0);

  // Together these are more than the database's log can hold.
  for (let count = 0; count < 30; count++) {
    const env = Object.fromEntries([..."ABCD"].map((name) => [name, "x".repeat(100_000)]));
    await server.call("PATCH", `/v2/sandboxes/${names[0]}`, { json: { env } });
  }
  await waiting.kill();
  await server.deleteSandbox(names[1]);
  await Promise.all([0, 2, 3, 4].map((index) => sandboxes[index].stop()));
  for (const name of names.slice(4)) await server.deleteSandbox(name);
  await server.call("DELETE", `/v1/drives/${names[4]}`);

  const { returnedBytes } = await server.call("POST", "/forkyard/v1/pool/shrink");
  assert.ok(returnedBytes >= GIB, `${returnedBytes} bytes were returned`);
  await server.restart({ signal: "SIGKILL" });
  const kept = [names[0], names[2], names[3]];
  assert.deepEqual((await server.listSandboxes()).map(({ name }) => name).sort(), kept);
  for (const name of kept) await assertFilesKept(server, name);
});

/** Grows the pool, leaves data near its end, and frees what lies before that. */
async function leaveDataAtTheEnd(server, sandbox) {
  for (let count = 0; count < 6; count++) {
    await until("the pool to grow", async () => (await status(server)).disks.freeBytes > 1.5 * GIB);
    await shell(sandbox, `fallocate --length 1G /large-${count}`);
  }
  await shell(sandbox, "head -c 32M /dev/urandom | tee /random >/data/random; rm /large-*");
}

test("shrinking returns what was freed and reports it, beside a running writer", async (context) => {
  const disk = await startOnSmallDisk(context, "16G", FLAGS);
  const { server } = disk;
  const sandbox = await createWithFiles(server, "writer");
  await leaveDataAtTheEnd(server, sandbox);
  const writer = await detach(sandbox, "until [ -e /done ]; do cat /file >/data/copy || exit; done");

  const before = JSON.parse((await server.cli("pool", "status", "--json")).stdout).pool;
  assert.equal(before.disks.sizeBytes, disk.poolBytes());
  const { returnedBytes, pool } = JSON.parse((await server.cli("pool", "shrink", "--json")).stdout);
  const total = ({ disks, images }) => disks.sizeBytes + images.sizeBytes;
  assert.equal(returnedBytes, total(before) - total(pool));
  assert.ok(returnedBytes > 4 * GIB && disk.poolBytes() < 3 * GIB, JSON.stringify(pool));
  assert.ok(pool.host.freeBytes - before.host.freeBytes > returnedBytes - 16 * MIB);

  await shell(sandbox, ": >/done; cmp /random /data/random");
  assert.equal((await writer.wait()).exitCode, 0);
  assert.match(
    (await server.cli("pool", "shrink")).stdout,
    /^Returned 0 B to the host.\n.*SIZE +FREE\ndisks/,
  );
  await leaveDataAtTheEnd(server, sandbox);
});

test("a shrink that is cut short loses nothing, and the next one finishes it", async (context) => {
  const disk = await startOnSmallDisk(context, "16G", FLAGS);
  const { server } = disk;
  const sandbox = await createWithFiles(server, "kept");
  await leaveDataAtTheEnd(server, sandbox);
  await sandbox.stop();

  for (let round = 0; round < 2; round++) {
    const size = disk.poolBytes();
    const shrinking = server.request("POST", "/forkyard/v1/pool/shrink").catch(() => {});
    await until("the pool to start shrinking", () => disk.poolBytes() < size || size < 3 * GIB);
    for (const pid of disk.keepers()) await execute(["kill", "-KILL", pid]);
    await Promise.all([shrinking, server.restart({ signal: "SIGKILL" })]);
  }
  // What a crash between the two halves of a step leaves: a file that is longer than its filesystem.
  await server.down();
  await succeed(["fallocate", "--length", `${disk.poolBytes() + GIB}`, `${server.dataDir}/keeper/pool`]);
  await server.start();

  await server.call("POST", "/forkyard/v1/pool/shrink");
  assert.ok(disk.poolBytes() < 3 * GIB);
  await assertFilesKept(server, "kept");
  await shell(await get(server, "kept"), "cmp /random /data/random");
});
