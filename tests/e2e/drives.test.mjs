// Drives: their routes, both kinds of mount, the one writer, forks, and the size limit.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import test from "node:test";

import * as sdk3 from "sandbox-3";
import * as sdk5 from "sandbox-5";

import { apiOf } from "./support/api.mjs";
import { footprint, idleFootprint, keepersOf, plantProcess, poolsOf, statusOf } from "./support/host.mjs";
import { setAside } from "./support/integrity.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import { attempt, detach, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";
import "./support/unprepared.mjs";

const MIB = 1024 * 1024;
const LIMIT_MIB = 64;
const server = await startServer({ flags: ["--drive-limit", `${LIMIT_MIB}MiB`] });
const { Drive, Sandbox } = sdk5;

test.afterEach(async () => {
  await server.deleteSandboxes();
  for await (const drive of await Drive.list()) await drive.delete();
});

const newDrive = (params) => Drive.getOrCreate({ name: randomUUID(), ...params });
const mount = (mounts, params) => Sandbox.create({ timeout: 3_600_000, mounts, ...params });
const create = (json) => server.request("POST", "/v3/sandboxes", { json });
const holderOf = async ({ name }) => (await Drive.get({ name })).currentSandboxName;

for (const [version, sdk] of Object.entries({ 3.9: sdk3, "5.0": sdk5 })) {
  test(`with SDK ${version}, a drive carries files to later sandboxes, readers and forks`, async () => {
    const drive = await sdk.Drive.getOrCreate({ name: "cache", maxSize: 32 * MIB });
    assert.deepEqual([drive.maxSize, drive.region, drive.projectId], [32 * MIB, "iad1", server.projectId]);
    await rejectsWith(drive.fork({ name: "early" }), 400, "drive_not_initialized", "cache");

    const writer = await sdk.Sandbox.create({ mounts: { "/data": drive }, persistent: false });
    assert.deepEqual(writer.mounts, { "/data": { drive: "cache", mode: "read-write" } });
    await writer.writeFiles([{ path: "/data/note", content: "first" }]);
    const held = await sdk.Drive.get({ name: "cache" });
    assert.equal(held.currentSessionId, writer.currentSession().sessionId);
    await rejectsWith(drive.delete(), 409, "drive_attached", writer.name);
    await rejectsWith(sdk.Sandbox.create({ mounts: { "/data": drive } }), 409, "drive_attached", writer.name);

    const reader = await sdk.Sandbox.create({ mounts: { "/seen": drive.snapshot() } });
    const fork = await drive.fork({ name: "copy" });
    const grandchild = await fork.fork({ name: "copy-of-copy" });
    assert.deepEqual(
      [grandchild.parentDriveId, grandchild.rootDriveId, grandchild.maxSize],
      [fork.driveId, drive.driveId, 32 * MIB],
    );
    await shell(writer, "echo second >/data/note");
    await writer.stop();

    const later = await sdk.Sandbox.create({ mounts: { "/a": drive, "/b": grandchild } });
    assert.equal(await shell(later, "cat /a/note /b/note"), "second\nfirst");
    await later.delete();
    await drive.delete();
    await rejectsWith(sdk.Drive.get({ name: "cache" }), 404, "not_found");
    assert.equal(await shell(reader, "cat /seen/note"), "first");
    assert.match((await attempt(reader, "touch /seen/more", { sudo: true })).stderr, /Read-only file system/);
  });
}

for (const prefix of ["/v1/drives", "/v2/sandboxes/drives"]) {
  test(`${prefix} creates once, finds by name or id, and lists in pages`, async () => {
    const post = (name, json = {}) => server.request("POST", `${prefix}/${name}`, { json });
    const replies = await Promise.all(Array.from({ length: 6 }, () => post("b-one")));
    assert.deepEqual(replies.map(({ status }) => status).sort(), [200, 200, 200, 200, 200, 201]);
    const { drive } = replies[0].json;
    assert.equal(drive.maxSizeBytes, LIMIT_MIB * MIB);
    for (const key of [drive.name, drive.id]) {
      assert.deepEqual(await server.call("GET", `${prefix}/${key}`), { drive });
    }
    assertRefusal(await post("b-one", { maxSizeBytes: MIB }), 409, "conflict", "maxSizeBytes");
    assertRefusal(await post("b-one", { region: "sfo1" }), 409, "conflict", "region");
    for (const maxSizeBytes of [0, 4097, (LIMIT_MIB + 1) * MIB, "large"]) {
      assertRefusal(await post("sized", { maxSizeBytes }), 400, "bad_request", "maxSizeBytes");
    }
    for (const name of ["two%20words", drive.id]) assertRefusal(await post(name), 400, "bad_request", "name");
    assertRefusal(await post("foreign", { projectId: "prj_other" }), 403, "forbidden");

    for (const name of ["fork", "b-two"]) assert.equal((await post(name)).status, 201);
    assertRefusal(await post("b-one/fork", { name: "b-one" }), 409, "conflict", "b-one");
    const list = (query) => server.call("GET", prefix, { query });
    const names = ({ drives }) => drives.map(({ name }) => name);
    assert.deepEqual(names(await list()), ["b-two", "fork", "b-one"]);
    const query = { sortBy: "name", sortOrder: "asc", namePrefix: "b-", limit: 1 };
    const first = await list(query);
    const second = await list({ ...query, cursor: first.pagination.next });
    assert.deepEqual([names(first), names(second), second.pagination.next], [["b-one"], ["b-two"], null]);
    assertRefusal(await server.request("GET", `${prefix}?namePrefix=b`), 400, "bad_request", "namePrefix");

    assert.deepEqual(await server.call("DELETE", `${prefix}/${drive.id}`), { drive });
    assertRefusal(await server.request("DELETE", `${prefix}/b-one`), 404, "not_found");
  });
}

test("a mount that breaks a rule is refused by name, and leaves nothing", async () => {
  const [one, two] = [{ drive: (await newDrive()).name }, { drive: (await newDrive()).name }];
  const abroad = await newDrive({ region: "sfo1" });
  const idle = await idleFootprint(server);
  const paths = ["data", "/", "/a/../b", "/proc/1", "//dev", "/sys/", "/run/cell", `/${"a".repeat(256)}`];
  const inTheImage = ["/bin/data", "/var/run/data", "/etc/passwd", "/etc/passwd/data"];
  for (const [mounts, message] of [
    ...[...paths, ...inTheImage].map((path) => [
      { [path]: one, "/z": { ...two, mode: "snapshot" } },
      `'${path}'`,
    ]),
    [{ "/a": one, "/a/b": two }, "overlap"],
    [{ "/a": one, "/a/": two }, "overlap"],
    [{ "/a": one, "/b": { ...one, mode: "snapshot" } }, one.drive],
    [{ "/a": { drive: "absent" } }, "absent"],
    [{ "/a": { drive: abroad.name } }, "sfo1"],
    [{ "/a": { ...one, mode: "append" } }, "mode"],
    [Object.fromEntries([..."abcde"].map((name) => [`/${name}`, one])), "more than 4"],
  ]) {
    assertRefusal(await create({ mounts }), 400, "bad_request", message);
  }
  await untilEqual(() => footprint(server), idle);
  const { json } = await create({ mounts: { "/a/": one, "/ab": { ...two, mode: "read-only" } } });
  assert.deepEqual(json.sandbox.mounts, {
    "/a": { ...one, mode: "read-write" },
    "/ab": { ...two, mode: "snapshot" },
  });
});

test("a link that the guest left at a mount point is not followed", async () => {
  const [drive, sandbox] = [await newDrive(), await mount()];
  await shell(sandbox, `ln -s ${server.home} /host && ln -s /proc/sys /kernel`, { sudo: true });
  await sandbox.stop();
  for (const path of ["/host/planted", "/kernel"]) {
    await sandbox.update({ mounts: { [path]: drive } });
    await rejectsWith(shell(sandbox, "true"), 400, "bad_request", new RegExp(`'${path}'.*symbolic link`));
  }
  assert.equal(fs.existsSync(`${server.home}/planted`), false);
  await sandbox.update({ mounts: { "/data": drive } });
  await shell(sandbox, "touch /data/file");
});

test("a drive belongs to the default user, keeps owners, and allows no devices or subvolumes", async () => {
  const drive = await newDrive();
  const first = await mount({ "/vercel/sandbox": drive }, { image: "vercel/sandbox/node:al-24" });
  assert.match(await shell(first, "grep ' /vercel/sandbox ' /proc/mounts"), /btrfs rw,nodev.*idmapped/);
  await shell(first, "touch mine && sudo install --owner 4242 /dev/null theirs");
  const subvolume =
    "import fcntl, os; fcntl.ioctl(os.open('.', 0), 0x5000940E, bytearray(b'12345678a'.ljust(4096, b'\\0')))";
  assert.match((await attempt(first, `python3 -c "${subvolume}"`, { sudo: true })).stderr, /not permitted/);
  await first.stop();
  // This takes the first one's slot, so the drive is next opened in another range of ids.
  await mount();

  const second = await mount({ "/vercel/.new/cache": drive });
  const owners = await shell(second, "cd /vercel/.new/cache && stat --format %u .. . mine theirs");
  assert.equal(owners, "1000\n1000\n1000\n4242");
});

test("of many sandboxes that want the same drives at once, exactly one gets them", async () => {
  const [a, b] = [{ drive: (await newDrive()).name }, { drive: (await newDrive()).name }];
  const replies = await Promise.all(
    Array.from({ length: 12 }, (_, index) =>
      create({ mounts: index % 2 ? { "/1": a, "/2": b } : { "/1": b, "/2": a } }),
    ),
  );
  const [winner, ...others] = replies.filter(({ status }) => status === 200);
  assert.equal(others.length, 0);
  for (const reply of replies.filter((reply) => reply !== winner))
    assertRefusal(reply, 409, "drive_attached");
  assert.equal(await holderOf({ name: b.drive }), winner.json.sandbox.name);
});

test("a drive is released by a stop or a crash, and attached again by a resume but not a fork", async () => {
  const drive = await newDrive();
  const sandbox = await mount({ "/data": drive });
  await shell(sandbox, "echo kept >/data/file");
  await sandbox.stop();
  assert.equal(await holderOf(drive), undefined);

  const plain = await Sandbox.fork({ sourceSandbox: sandbox.name });
  assert.deepEqual([plain.mounts, await shell(plain, "ls /data")], [undefined, ""]);
  const rival = await Sandbox.fork({ sourceSandbox: sandbox.name, mounts: { "/data": drive } });
  await rejectsWith(shell(sandbox, "true"), 409, "drive_attached", rival.name);

  const agent = statusOf(await plantProcess(server, rival.currentSession().sessionId)).PPid;
  process.kill(Number(agent), "SIGKILL");
  await untilEqual(() => holderOf(drive), undefined);
  assert.equal(await shell(sandbox, "cat /data/file"), "kept");

  await sandbox.update({ mounts: {} });
  assert.equal(await holderOf(drive), sandbox.name);
  await sandbox.stop();
  assert.equal(await shell(sandbox, "ls /data"), "");
});

test("a snapshot mount beside a busy writer shows one instant, until the next session", async () => {
  const drive = await newDrive();
  const writer = await mount({ "/data": drive });
  await detach(writer, "cd /data; for ((n = 0; ; n++)); do echo $n >>ahead; echo $n >>behind; done");
  await shell(writer, "until [ -s /data/behind ]; do sleep 0.01; done");
  const reader = await mount({ "/data": drive.snapshot() });
  const count = async () => (await shell(reader, "cd /data; wc -l <ahead; wc -l <behind")).split("\n");
  let before = 0;
  for (let round = 0; round < 3; round++) {
    const [ahead, behind] = await count();
    assert.ok([0, 1].includes(ahead - behind) && Number(behind) > before, `${ahead}, ${behind}, ${before}`);
    await shell(writer, `until (($(wc -l </data/behind) > ${ahead})); do sleep 0.01; done`);
    assert.deepEqual(await count(), [ahead, behind]);
    before = Number(behind);
    await reader.stop();
  }
});

test("a restart keeps writers and frozen copies, and sets aside a drive that no record names", async () => {
  const drive = await newDrive();
  const idle = await idleFootprint(server);
  const writer = await mount({ "/data": drive });
  await shell(writer, "echo frozen >/data/file");
  const reader = await mount({ "/data": drive.snapshot() });

  const [keeper] = keepersOf(server);
  const shelf = `${poolsOf(server, keeper).find((path) => path.endsWith("/pool"))}/drive`;
  const plant = "cd $0 && mkdir drv_empty drv_half && btrfs subvolume create drv_half/volume";
  await succeed(["nsenter", `--mount=/proc/${keeper}/ns/mnt`, "sh", "-c", plant, shelf]);
  await server.restart({ signal: "SIGKILL" });
  assert.deepEqual(await setAside(server), ["drv_half"]);
  await server.call("DELETE", "/forkyard/v1/pool/volumes/drv_half");

  await rejectsWith(mount({ "/data": drive }), 409, "drive_attached", writer.name);
  assert.equal(await shell(reader.currentSession(), "cat /data/file"), "frozen");
  await server.deleteSandboxes();
  assert.deepEqual((await idleFootprint(server)).subvolumes, idle.subvolumes);
});

test("what was written to a drive is on disk once the stop is acknowledged", async (context) => {
  const { server: small } = await startOnSmallDisk(context, "2G", ["--host-reserve", "0"]);
  assert.equal((await small.request("POST", "/v1/drives/kept")).status, 201);
  // A persistent sandbox's snapshot would write part of the pool out by itself.
  const json = { persistent: false, mounts: { "/data": { drive: "kept" } } };
  const path = `/v2/sandboxes/sessions/${(await small.call("POST", "/v3/sandboxes", { json })).session.id}`;
  const script = { command: "bash", args: ["-c", "head -c 100000 /dev/zero >/data/file"] };
  const { command } = await small.call("POST", `${path}/cmd`, { json: script });
  await small.call("GET", `${path}/cmd/${command.id}?wait=true`);
  await small.call("POST", `${path}/stop`);

  // The pool's file holds what a power cut would leave, since it is written without a cache.
  const read = `cd "$1" && cp --sparse=always "$0" copy && mkdir seen && mount -o loop copy seen &&
    cat seen/drive/*/volume/file | wc --bytes`;
  const pool = `${small.dataDir}/keeper/pool`;
  assert.equal(await succeed(["unshare", "--mount", "sh", "-c", read, pool, small.home]), "100000\n");
});

function write(sandbox, path, mebibytes) {
  return attempt(sandbox, `head -c ${mebibytes}M /dev/zero >${path}`);
}

/** Writes until the drive at /data refuses, and asserts that it then holds about its size. */
async function assertFillsToLimit(sandbox) {
  assert.match((await write(sandbox, `/data/${randomUUID()}`, 2 * LIMIT_MIB)).stderr, /quota exceeded/);
  const held = parseInt(await shell(sandbox, "du --summarize --bytes /data")) / MIB;
  assert.ok(held > 0.75 * LIMIT_MIB && held <= LIMIT_MIB + 2, `the drive holds ${held} MiB`);
}

function untilWritten(sandbox, path, mebibytes) {
  return until("room on the drive", async () => (await write(sandbox, path, mebibytes)).exitCode === 0);
}

test("the size limit holds across sessions, and deleting files frees room at once", async () => {
  const sandbox = await mount({ "/data": await newDrive() });
  await untilWritten(sandbox, "/data/first", 40);
  for (let round = 0; round < 3; round++) {
    await sandbox.stop();
    await assertFillsToLimit(sandbox);
  }
  await shell(sandbox, "rm /data/*");
  await untilWritten(sandbox, "/data/again", 50);
});

test("the size limit holds across forks, and deleting shared files frees room on both sides", async () => {
  const drive = await newDrive();
  const parent = await mount({ "/data": drive });
  await untilWritten(parent, "/data/shared", 40);
  const forks = [await drive.fork({ name: "child" })];
  const child = await mount({ "/data": forks[0] });
  await assertFillsToLimit(child);
  forks.push(await forks[0].fork({ name: "grandchild" }));
  await assertFillsToLimit(await mount({ "/data": forks[1] }));

  for (const sandbox of [parent, child]) {
    await shell(sandbox, "rm /data/*");
    await sandbox.stop();
    assert.equal((await write(sandbox, "/data/new", 50)).exitCode, 0);
  }
  for (const sandbox of await server.listSandboxes()) {
    if (sandbox.name !== parent.name) await server.deleteSandbox(sandbox.name);
  }
  for (const fork of forks) await fork.delete();
  await server.call("POST", "/forkyard/v1/pool/shrink");
  await assertFillsToLimit(parent);
});

test("a file that is copied between two drives counts at once against the one that gets it", async () => {
  const both = await mount({ "/from": await newDrive(), "/data": await newDrive() });
  await shell(
    both,
    "head -c 40M /dev/urandom >/from/file && cp /from/file /data && cmp /from/file /data/file",
  );
  assert.match((await attempt(both, "cp --reflink /from/file /data/second")).stderr, /cross-device/);
  assert.match((await attempt(both, "cp /from/file /data/second")).stderr, /quota exceeded/);
  // Overwriting it would start with a truncation, for which btrfs wants room in the quota.
  await shell(both, "rm /data/second");
  await shell(
    both,
    `node -e 'fs.copyFileSync("/etc/passwd", "/from/a"); fs.copyFileSync("/from/a", "/data/second")'`,
  );
});

test("what only a reader or a fork holds does not count against the drive's writer", async () => {
  const drive = await newDrive();
  const writer = await mount({ "/data": drive });
  for (const copy of [
    () => mount({ "/data": drive.snapshot() }),
    () => drive.fork({ name: "copy" }),
    () => {},
  ]) {
    assert.equal((await write(writer, "/data/file", 40)).stderr, "");
    await copy();
  }
  await server.restart();
  await untilWritten(writer, "/data/file", 50);
  await writer.stop();
  await untilWritten(writer, "/data/file", 50);
});

test("nor does what a fork holds that was made between two sessions", async () => {
  const drive = await newDrive();
  const writer = await mount({ "/data": drive });
  await untilWritten(writer, "/data/file", 50);
  await writer.stop();
  await drive.fork({ name: "copy" });
  await untilWritten(writer, "/data/file", 50);
  await until("a second file to be refused", async () => {
    return /quota exceeded/.test(
      (await attempt(writer, "rm -f /data/more; fallocate -l 30M /data/more")).stderr,
    );
  });
});

test("a rollback keeps its drive from the sandboxes that race for it, or is refused with no effect", async () => {
  const [api, drive, taken] = [apiOf(server), await newDrive(), await newDrive()];
  const sandbox = await mount({ "/data": drive });
  const { snapshot } = await api.checkpoint(sandbox.name);
  let isOver = false;
  const race = async () => {
    while (!isOver)
      assertRefusal(await create({ mounts: { "/data": { drive: drive.name } } }), 409, "drive_attached");
  };
  const rollBack = async () => {
    for (let round = 0; round < 5; round++) {
      assert.equal((await api.rollback(sandbox.name, snapshot.id)).session.status, "running");
    }
  };
  await Promise.all([race(), race(), rollBack().finally(() => (isOver = true))]);

  await mount({ "/data": taken });
  await api.update(sandbox.name, { mounts: { "/data": { drive: taken.name } } });
  const [before, later] = [await api.get(sandbox.name), await api.checkpoint(sandbox.name)];
  assertRefusal(await api.attempt.rollback(sandbox.name, later.snapshot.id), 409, "drive_attached");
  assert.deepEqual(await api.get(sandbox.name), before);
});

test("a rollback to files that the sandbox cannot start from is done, and the next use says why", async () => {
  const [api, sandbox] = [apiOf(server), await mount({})];
  await shell(sandbox, "ln -s /tmp /data", { sudo: true });
  const { snapshot } = await api.checkpoint(sandbox.name);
  await api.update(sandbox.name, { mounts: { "/data": { drive: (await newDrive()).name } } });
  assert.partialDeepStrictEqual(await api.rollback(sandbox.name, snapshot.id), {
    sandbox: { status: "stopped", currentSnapshotId: snapshot.id },
    session: { status: "stopped" },
  });
  assertRefusal(await api.attempt.resume(sandbox.name), 400, "bad_request", "/data");
});
