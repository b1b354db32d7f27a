// No command starts on parts of a data directory that do not belong together, and none deletes what it does not know.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";

import { apiOf } from "./support/api.mjs";
import { isAlive, loopDevicesOf, sandboxProcesses } from "./support/host.mjs";
import { assertRefused, offline, repair, setAside } from "./support/integrity.mjs";
import { untilEqual } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import {
  TINY,
  TINY_FILE,
  createNoted,
  fileInSnapshot,
  importTinyImage,
  noteIn,
  poolPath,
  tinyServer,
} from "./support/state.mjs";
import { OURS } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const [RECORDS, LOG, KEY] = ["server/records.db", "server/records.db-wal", "server/sealing-key"];
const [POOL, IMAGE_POOL] = ["keeper/pool", "keeper/image-pool"];

/** A running server with an image, a drive and a held snapshot. */
async function filledServer(context) {
  const server = await tinyServer(context);
  const api = apiOf(server);
  await createNoted(server, "evidence", "held");
  const held = (await api.hold("evidence")).sandbox.currentSnapshotId;
  const drive = await server.request("POST", "/v2/sandboxes/drives/cache", {
    json: { projectId: server.projectId },
  });
  assert.equal(drive.status, 201);
  const path = (part) => join(server.dataDir, part);
  const copy = (from, to) =>
    succeed(["cp", "--archive", "--sparse=always", "--remove-destination", from, to]);
  return {
    server,
    api,
    held,
    path,
    /** Copies some parts, and gives a function that puts the copies in their place. */
    async save(...parts) {
      const shelf = fs.mkdtempSync(join(server.home, "saved-"));
      const saved = parts.map((part, index) => [path(part), join(shelf, `${index}`)]);
      for (const [file, kept] of saved) if (fs.existsSync(file)) await copy(file, kept);
      return async () => {
        for (const [file, kept] of saved) {
          if (fs.existsSync(kept)) await copy(kept, file);
          else fs.rmSync(file, { force: true });
        }
      };
    },
    async assertWhole() {
      await server.start();
      assert.equal(await fileInSnapshot(server, held), "held");
      assert.deepEqual(await setAside(server), []);
    },
  };
}

test("a part that is missing or empty is named, and nothing is touched", async (context) => {
  const { server, path, assertWhole } = await filledServer(context);
  await server.down();
  const describe = () => succeed(["find", server.dataDir, "-type", "f", "-printf", "%p %s %T@\n"]);
  const aside = join(server.home, "aside");
  for (const part of [RECORDS, KEY, POOL, IMAGE_POOL]) {
    fs.renameSync(path(part), aside);
    for (const leave of [() => {}, () => fs.writeFileSync(path(part), "")]) {
      leave();
      const before = await describe();
      await assertRefused(server, new RegExp(`${part} is missing or empty`));
      assert.equal(await describe(), before);
    }
    fs.renameSync(aside, path(part));
  }

  // With nothing else to tell that the directory was in use, the pools do.
  for (const part of ["server", "keeper/witness"]) fs.renameSync(path(part), `${path(part)}.aside`);
  await assertRefused(server, /records\.db is missing or empty/);
  fs.rmSync(path("server"), { recursive: true });
  for (const part of ["server", "keeper/witness"]) fs.renameSync(`${path(part)}.aside`, path(part));
  await assertWhole();
});

test("another server's part is refused, and so is a key of no server", async (context) => {
  const other = await tinyServer(context);
  await other.down();
  const { server, path, save, assertWhole } = await filledServer(context);
  await server.down();
  for (const [parts, problem] of [
    [[RECORDS, LOG], /records\.db is another server's|records\.db is corrupt/],
    [[KEY], /sealing-key is not the key/],
    [[POOL], /keeper\/pool is another server's/],
    [[IMAGE_POOL], /image-pool is another server's/],
  ]) {
    const undo = await save(...parts);
    const theirs = parts.map((part) => [join(other.dataDir, part), path(part)]);
    for (const [from, to] of theirs) {
      if (fs.existsSync(from)) await succeed(["cp", "--sparse=always", from, to]);
      else fs.rmSync(to, { force: true });
    }
    await assertRefused(server, problem, ["serve"]);
    await undo();
  }
  assert.deepEqual(await loopDevicesOf(server), []);
  await assertWhole();
});

test("with a wrong key, the sandboxes run on", async (context) => {
  const { server, api, path, save } = await filledServer(context);
  const { session } = await createNoted(server, "busy", "running", { persistent: false });
  await server.kill();
  const undo = await save(KEY);
  for (const key of [randomBytes(32), "short"]) {
    fs.writeFileSync(path(KEY), key);
    await assertRefused(server, /sealing-key is not the key/);
  }
  await undo();
  await server.start();
  assert.equal(await api.read(session.id, "/note"), "running");
});

test("older records are refused, a repair sets aside what they lack, and the newer ones take it back", async (context) => {
  const { server, api, held, path, save, assertWhole } = await filledServer(context);
  await server.down();
  const putOlder = await save(RECORDS, LOG);
  await server.start();
  const stop = async (name) =>
    (await api.stop((await createNoted(server, name, name)).session.id)).snapshot.id;
  const [wanted, unwanted] = [await stop("wanted"), await stop("unwanted")];
  const { sourceSessionId } = (await api.getSnapshot(wanted)).snapshot;
  await server.down();
  const putNewer = await save(RECORDS, LOG);
  const output = path(`server/output/${sourceSessionId}`);
  assert.ok(fs.existsSync(output));

  await putOlder();
  await assertRefused(server, /records\.db is older than the pools/);
  await repair(server);
  await server.start();
  await server.restart();
  assert.equal(await fileInSnapshot(server, held), "held");
  assert.deepEqual(await setAside(server), [wanted, unwanted].sort());
  assert.match((await server.cli("pool", "set-aside")).stdout, new RegExp(`^${wanted} +snapshot +\\d`, "m"));
  assertRefusal(await server.request("DELETE", `${OURS}/pool/volumes/${held}`), 404, "not_found");
  assert.equal((await server.cli("pool", "rm", unwanted)).stdout, `Deleted snapshot ${unwanted}.\n`);
  assert.deepEqual(await setAside(server), [wanted]);

  await server.down();
  await putNewer();
  await assertRefused(
    server,
    /another server's, or that of a copy which has run since|older than the pools/,
    ["serve"],
  );
  await repair(server);
  await assertWhole();
  assert.equal(await noteIn(server, "wanted"), "wanted");
  assert.ok(fs.existsSync(output));
});

test("records that have lost their log, or were copied while the server ran, are refused", async (context) => {
  const { server, api, path, save, assertWhole } = await filledServer(context);
  const copy = join(server.home, "copy.db");
  const database = new DatabaseSync(path(RECORDS));
  database.exec(`VACUUM INTO '${copy}'`);
  database.close();
  const { session } = await createNoted(server, "young", "newest");
  await server.kill("SIGKILL");
  const undo = await save(RECORDS, LOG);

  for (const name of [LOG, `${RECORDS}-shm`]) fs.rmSync(path(name));
  await assertRefused(server, /has lost its log/);
  fs.writeFileSync(path(RECORDS), fs.readFileSync(copy));
  await assertRefused(server, /older than the pools/);
  await undo();
  await assertWhole();
  assert.equal(await api.read(session.id, "/note"), "newest");
});

test("an older database is not read through a newer log", async (context) => {
  const { server, save, assertWhole } = await filledServer(context);
  await server.down();
  const putOlder = await save(RECORDS);
  for (const name of ["first", "second"]) {
    await server.start();
    await createNoted(server, name, name);
    await server.kill("SIGKILL");
  }
  const undo = await save(RECORDS);
  await putOlder();
  await assertRefused(server, /older than the log beside it/, ["serve", "recover-key"]);
  await undo();
  await assertWhole();
});

test("an older pool is refused, of an earlier start or of the same", async (context) => {
  const { server, api, save, assertWhole } = await filledServer(context);
  await server.down();
  const putOlder = await save(POOL);
  await server.start();
  await server.kill();
  await untilEqual(() => loopDevicesOf(server), []);
  const putNewer = await save(POOL);
  await putOlder();
  await assertRefused(server, /keeper\/pool is older than the records/);
  await putNewer();
  await assertWhole();

  const { snapshot } = await api.stop((await createNoted(server, "late", "late")).session.id);
  const shelf = join(poolPath(server), "snapshot");
  fs.renameSync(join(shelf, snapshot.id), join(shelf, "not.a.volume"));
  await server.kill();
  await assertRefused(server, new RegExp(`the pools lack 1 of the volumes .* ${snapshot.id}`));
  await repair(server);
  await assertWhole();
  assertRefusal(await api.attempt.resume("late"), 409, "conflict");
});

test("on corrupt records `down` halts the sandboxes and keeps their disks", async (context) => {
  const { server, path, save, assertWhole } = await filledServer(context);
  await createNoted(server, "busy", "unsaved");
  const processes = await sandboxProcesses(server);
  await server.kill();
  const undo = await save(RECORDS, LOG);
  fs.rmSync(path(LOG));
  fs.writeFileSync(path(RECORDS), randomBytes(64 * 1024));
  await assertRefused(server, /records\.db is corrupt/, ["serve", "recover-key"]);
  assert.deepEqual(processes.map(isAlive), [true]);

  const { status, stdout, stderr } = await offline(server, "down");
  assert.equal(status, 0, stderr);
  assert.match(stderr + stdout, /records\.db is corrupt.*halted, and their disks are kept/s);
  assert.deepEqual([processes.map(isAlive), await loopDevicesOf(server)], [[false], []]);
  await undo();
  await assertWhole();
  assert.equal(await noteIn(server, "busy"), "unsaved");
});

test("a repair of corrupt records keeps them, and sets every volume aside", async (context) => {
  const { server, held, path } = await filledServer(context);
  const { session } = await createNoted(server, "busy", "unsaved");
  await server.kill();
  const garbage = randomBytes(64 * 1024);
  fs.rmSync(path(LOG));
  fs.writeFileSync(path(RECORDS), garbage);
  await repair(server);
  const [kept] = fs.globSync(`${path(RECORDS)}.unusable-*`);
  assert.deepEqual(fs.readFileSync(kept), garbage);
  await server.start();
  const { volumes } = await server.call("GET", `${OURS}/pool/volumes`);
  assert.partialDeepStrictEqual(volumes, [
    { kind: "image" },
    { kind: "disk", id: session.id },
    { kind: "snapshot", id: held },
    { kind: "drive" },
  ]);
});

test("after the images' pool is lost, importing an image again restores it", async (context) => {
  const { server, api, path, held } = await filledServer(context);
  await server.down();
  fs.rmSync(path(IMAGE_POOL));
  await repair(server);
  await server.start();
  await server.restart();
  const refusal = await api.attempt.create(TINY);
  assertRefusal(refusal, 409, "conflict");
  assert.match(refusal.json.error.message, /importing or pulling it again restores it/);
  await importTinyImage(server);
  assert.equal(await fileInSnapshot(server, held, TINY_FILE.path), TINY_FILE.content);
});

test("a volume whose record has vanished is set aside, even after a crash", async (context) => {
  const { server, api, path } = await filledServer(context);
  await createNoted(server, "busy", "kept");
  const { snapshot } = await api.checkpoint("busy");
  await server.kill("SIGKILL");
  const database = new DatabaseSync(path(RECORDS));
  const { id: drive } = database.prepare("DELETE FROM drives RETURNING id").get();
  database.prepare("DELETE FROM snapshots WHERE id = ?").run(snapshot.id);
  database.close();
  await server.start();
  assert.deepEqual(await setAside(server), [drive, snapshot.id].sort());
});

test("without its lock file, a running server still keeps a second one out, and `down` finds it", async (context) => {
  const server = await tinyServer(context);
  fs.rmSync(join(server.dataDir, "lock"));
  const { status, stderr } = await offline(server, "serve");
  assert.equal(status, 1);
  assert.match(stderr, /a server is already running/);
  await server.down();
  assert.equal(await server.ended(), 0);
});
