// What was acknowledged survives a power cut, and an interrupted disk is kept as far as it was written.
//
// The data directory is on an ext4 filesystem in a file. A reflink copies that file at one instant,
// with what ext4 has sent to its device and nothing that is only in memory. A new server gets the copy.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { apiOf, keptSnapshots } from "./support/api.mjs";
import { tar } from "./support/archives.mjs";
import { until } from "./support/poll.mjs";
import { imageOf } from "./support/program-image.mjs";
import { E2E_ROOT, succeed } from "./support/programs.mjs";
import { auditOf, eventsOf } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { emptyServer } from "./support/server.mjs";
import {
  TINY,
  assertVolumesMatchRecords,
  clear,
  createNoted,
  fileInSnapshot,
  noteIn,
  poolPath,
  startWithTinyImage,
} from "./support/state.mjs";
import "./support/unprepared.mjs";

const SETTINGS = { flags: ["--host-reserve", "64MiB"] };

/** Runs what is given to `after` in reverse, since later things stand on earlier ones. */
class Cleanups {
  #actions = [];
  passed = true;

  after(action) {
    this.#actions.push(action);
  }

  async run() {
    while (this.#actions.length > 0) await this.#actions.pop()();
  }
}

async function mount(cleanups, file, directory, options) {
  fs.mkdirSync(directory);
  await succeed(["mount", "-o", `loop,${options}`, file, directory]);
  cleanups.after(() => succeed(["umount", "--lazy", directory]));
}

/** btrfs now and then refuses to mount a pool's copy beside its original. Here that would only spoil the clean-up. */
function disposeAgain(server, error) {
  assert.match(error.message, /cannot mount .*pool: File exists/);
  return server.dispose();
}

/** A server, not yet started, whose data directory is the filesystem in `drive`. */
async function serverOn(cleanups, drive) {
  const server = emptyServer(cleanups, SETTINGS);
  // Nothing is written on a timer, which would hide a missing flush.
  await mount(cleanups, drive, server.dataDir, "commit=600,noinit_itable");
  cleanups.after(() => server.dispose().catch((error) => disposeAgain(server, error)));
  return server;
}

const host = new Cleanups();
test.after(() => host.run());
const shelf = join(fs.mkdtempSync(join(E2E_ROOT, "drives-")), "shelf");
await succeed(["truncate", "--size=4G", `${shelf}.img`]);
await succeed(["mkfs.btrfs", "--quiet", `${shelf}.img`]);
await mount(host, `${shelf}.img`, shelf, "noatime");
const drive = join(shelf, "drive");
await succeed(["mkfs.ext4", "-q", "-E", "lazy_journal_init", drive, "3G"]);

const server = await serverOn(host, drive);
await startWithTinyImage(server);
const api = apiOf(server);
test.afterEach(() => clear(server));

/** Gives the server that comes up after a power cut at this instant. */
async function cutPower(context) {
  const copy = join(shelf, "copy");
  await succeed(["cp", "--reflink=always", drive, copy]);
  const cleanups = new Cleanups();
  cleanups.after(() => fs.rmSync(copy));
  const survivor = await serverOn(cleanups, copy);
  context.after(() => {
    survivor.reportLog(context);
    return cleanups.run();
  });
  await survivor.start();
  return survivor;
}

/** Writes out everything so far, as the kernel does within half a minute. */
function writeOut() {
  return succeed(["sync", "--file-system", poolPath(server), server.dataDir]);
}

test("the copy lacks what was never flushed", async (context) => {
  const [flushed, unflushed] = ["flushed", "unflushed"].map((name) => join(server.dataDir, name));
  fs.writeFileSync(flushed, "text", { flush: true });
  fs.writeFileSync(unflushed, "text");
  const { dataDir } = await cutPower(context);
  const holdsText = (name) => fs.existsSync(join(dataDir, name)) && fs.statSync(join(dataDir, name)).size > 0;
  assert.deepEqual([holdsText("flushed"), holdsText("unflushed")], [true, false]);
});

for (const [what, persistent, keep] of [
  ["stop", true, (session) => api.stop(session.id)],
  ["snapshot", false, (session) => api.snapshot(session.id)],
  ["checkpoint", false, () => api.checkpoint("kept")],
]) {
  test(`an acknowledged ${what} survives`, async (context) => {
    const { session } = await createNoted(server, "kept", "acknowledged", { persistent });
    const { snapshot } = await keep(session);
    const survivor = await cutPower(context);
    assert.deepEqual(await keptSnapshots(survivor), [snapshot]);
    assert.equal(await fileInSnapshot(survivor, snapshot.id), "acknowledged");
    if (what !== "checkpoint") assert.equal(await noteIn(survivor, "kept"), "acknowledged");
    await assertVolumesMatchRecords(survivor);
  });
}

test("an event that has been read keeps its id, and the audit log soon reaches the disk", async (context) => {
  await createNoted(server, "brief", "gone", { persistent: false });
  const [last] = await eventsOf(server, { sortOrder: "desc", limit: 1 });
  await context.test("the event", async (inner) => {
    assert.deepEqual((await eventsOf(await cutPower(inner), { after: last.id - 1 }))[0], last);
  });
  await api.attempt.delete("sought");
  let isKept = false;
  await until("the entry to outlast a cut", async () => {
    await context.test("the entry", async (inner) => {
      isKept = (await auditOf(await cutPower(inner), { object: "sandbox:sought" })).length === 1;
    });
    return isKept;
  });
});

test("an acknowledged hold survives", async (context) => {
  await api.stop((await createNoted(server, "evidence", "failed here")).session.id);
  const { sandbox } = await api.hold("evidence");
  const after = apiOf(await cutPower(context));
  assertRefusal(await after.attempt.delete("evidence"), 409, "held");
  assertRefusal(await after.attempt.deleteSnapshot(sandbox.currentSnapshotId), 409, "held");
});

test("an acknowledged delete does not come undone, though the pool may bring its volumes back", async (context) => {
  await api.stop((await createNoted(server, "deleted", "private")).session.id);
  await api.resume("deleted");
  await writeOut();
  await api.delete("deleted", { deleteOrphanSnapshots: true });
  const survivor = await cutPower(context);
  assert.deepEqual([await survivor.listSandboxes(), await keptSnapshots(survivor)], [[], []]);
  await assertVolumesMatchRecords(survivor);
});

test("an interrupted disk becomes a recovered snapshot, unless its sandbox was ephemeral", async (context) => {
  await createNoted(server, "ephemeral", "private", { persistent: false });
  const { snapshot: earlier } = await api.stop((await createNoted(server, "busy", "earlier")).session.id);
  const { session } = await api.resume("busy");
  await api.write(session.id, "/note", "written out");
  await writeOut();
  await api.write(session.id, "/last", "at risk");

  const survivor = await cutPower(context);
  const [recovered, ...others] = await keptSnapshots(survivor);
  assert.partialDeepStrictEqual(recovered, {
    recovered: true,
    sourceSessionId: session.id,
    parentId: earlier.id,
  });
  assert.deepEqual(
    others.map(({ id, recovered }) => [id, recovered]),
    [[earlier.id, undefined]],
  );
  assert.partialDeepStrictEqual(await survivor.listSandboxes(), [
    { name: "busy", status: "stopped", currentSnapshotId: recovered.id },
    { name: "ephemeral", status: "stopped" },
  ]);
  await assertVolumesMatchRecords(survivor);
  assert.equal(await noteIn(survivor, "busy"), "written out");
  assert.equal(await fileInSnapshot(survivor, earlier.id), "earlier");
});

for (const count of [3, 100]) {
  for (const withStop of [false, true]) {
    test(`an upload of ${count} files holds${withStop ? " after another sandbox's stop" : ""}`, async (context) => {
      const { session: other } = await createNoted(server, "other", "stopping");
      const { session } = await createNoted(server, "busy", "replaced");
      const files = Array.from({ length: count }, (_, number) => ({
        name: number === 0 ? "note" : `new/${number}`,
        content: `${number} `.repeat(5000),
      }));
      const { status } = await server.request("POST", `/v2/sandboxes/sessions/${session.id}/fs/write`, {
        body: gzipSync(tar(files)),
        headers: { "content-type": "application/gzip", "x-cwd": "/" },
      });
      assert.equal(status, 200);
      if (withStop) await api.stop(other.id);

      const after = apiOf(await cutPower(context));
      const { id } = (await after.resume("busy")).session;
      for (const { name, content } of files) assert.equal(await after.read(id, `/${name}`), content);
    });
  }
}

test("what `sync` has flushed holds", async (context) => {
  await server.call("PUT", "/forkyard/v1/images/sync", { body: await imageOf(["bash", "sync"]) });
  const { session } = await api.create({ ...TINY, image: "sync", name: "busy" });
  const command = { command: "bash", args: ["-c", "printf synced >/note && sync -f /note"], wait: true };
  assert.match((await api.attempt.run(session.id, command)).text, /"exitCode":0/);
  assert.equal(await noteIn(await cutPower(context), "busy"), "synced");
});

test("SQLite loses no commit of a sandbox that has only just started", async (context) => {
  await server.call("PUT", "/forkyard/v1/images/sqlite", { body: await imageOf(["bash", "sqlite3"]) });
  const { session } = await api.create({ ...TINY, image: "sqlite", name: "database" });
  const sql =
    "PRAGMA journal_mode = $1; CREATE TABLE IF NOT EXISTS t (n INTEGER PRIMARY KEY, pad); INSERT INTO t VALUES (NULL, randomblob(9000))";
  const script = `commit() { sqlite3 /$1.db "${sql}" >/dev/null; }; for ((n = 1; ; n++)); do commit wal && commit truncate && echo $n >>/acknowledged || exit; done`;
  await api.run(session.id, { command: "bash", args: ["-c", script] });
  const acknowledged = await until("some commits", async () => {
    const { status, text } = await api.attempt.read(session.id, "/acknowledged");
    const count = status === 200 ? text.split("\n").length - 1 : 0;
    return count >= 20 && count;
  });

  const survivor = await cutPower(context);
  const { id } = (await apiOf(survivor).resume("database")).session;
  for (const mode of ["wal", "truncate"]) {
    const query = `PRAGMA integrity_check; SELECT count(*) >= ${acknowledged} AND count(*) = max(n) FROM t`;
    const { command } = await apiOf(survivor).run(id, {
      command: "bash",
      args: ["-c", `sqlite3 /${mode}.db "$0" &>/${mode}`, query],
    });
    await survivor.call("GET", `/v2/sandboxes/sessions/${id}/cmd/${command.id}`, { query: { wait: true } });
    assert.equal(await apiOf(survivor).read(id, `/${mode}`), "ok\n1\n");
  }
});

test("keepLastSnapshots does not give up the last sound snapshot for a recovered one", async (context) => {
  const { session } = await createNoted(server, "busy", "sound", { keepLastSnapshots: { count: 1 } });
  const { snapshot } = await api.stop(session.id);
  await api.resume("busy");
  await writeOut();
  assert.equal(await fileInSnapshot(await cutPower(context), snapshot.id), "sound");
});

for (const [what, flush] of [
  [
    "on record, but whose disk was never written out",
    () => api.update("young", { tags: { durable: "yes" } }),
  ],
  ["whose disk was written out, but not its record", () => succeed(["sync", "-f", poolPath(server)])],
]) {
  test(`a session that is ${what} leaves its sandbox able to resume`, async (context) => {
    await api.stop((await createNoted(server, "young", "acknowledged")).session.id);
    await api.resume("young");
    await flush();
    const survivor = await cutPower(context);
    await assertVolumesMatchRecords(survivor);
    assert.equal(await noteIn(survivor, "young"), "acknowledged");
  });
}
