// Servers for tests of kept state, and what their pools and records hold.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";

import { apiOf, idsOf, keptSnapshots, listAll } from "./api.mjs";
import { imageEntries, tar } from "./archives.mjs";
import { footprint, idleFootprint, keepersOf, poolsOf } from "./host.mjs";
import { untilEqual } from "./poll.mjs";
import { FORKYARD_BIN, execute, succeed } from "./programs.mjs";
import { emptyServer, startServer } from "./server.mjs";

/** The create fields for an image that has no programs. It imports at once, and its file routes work. */
export const TINY = { image: "tiny", timeout: 60 * 60 * 1000 };
export const TINY_FILE = { path: "/etc/greeting", content: "Hello from the image.\n" };

/** As `startServer`, and each test begins with no sandbox, snapshot or template. */
export async function startClearedServer(settings) {
  const server = await startServer(settings);
  await clear(server);
  test.afterEach(() => clear(server));
  return server;
}

/** A running server of one test's own, with only the tiny image. */
export async function tinyServer(context, settings) {
  const server = emptyServer(context, settings);
  await startWithTinyImage(server);
  return server;
}

/** As `tinyServer`, for a whole file. Call it once, at the top. */
export async function startTinyServer(settings) {
  const server = await tinyServer({ after: test.after, passed: true }, settings);
  test.afterEach((context) => server.reportLog(context));
  return server;
}

export async function startWithTinyImage(server) {
  await server.start();
  await importTinyImage(server);
}

export async function importTinyImage(server) {
  const layer = tar([
    { name: "etc", type: "directory", mode: 0o755 },
    { name: TINY_FILE.path.slice(1), content: TINY_FILE.content },
  ]);
  const archive = join(server.home, "tiny.tar");
  fs.writeFileSync(archive, tar(imageEntries([layer])));
  await succeed([FORKYARD_BIN, "image", "import", TINY.image, archive], { env: server.clientEnv });
}

/** Removes every template, hold, sandbox and snapshot. */
export async function clear(server) {
  const api = apiOf(server);
  for (const { name } of (await api.templates()).templates) await api.deleteTemplate(name);
  for (const { name, held } of await listAll(server, "sandboxes")) {
    if (held) await api.release(name);
    await api.delete(name);
  }
  for (const { id, held } of await keptSnapshots(server)) {
    if (held) await api.releaseSnapshot(id);
    await api.deleteSnapshot(id);
  }
}

/** Creates a tiny sandbox whose file /note holds `note`. Gives `{sandbox, session}`. */
export async function createNoted(server, name, note, settings) {
  const api = apiOf(server);
  const created = await api.create({ ...TINY, name, ...settings });
  await api.write(created.session.id, "/note", note);
  return created;
}

/** What /note holds in a sandbox, which is resumed if need be. */
export async function noteIn(server, name) {
  const api = apiOf(server);
  return api.read((await api.resume(name)).session.id, "/note");
}

/** What a file holds in a snapshot, as a sandbox made from it finds. */
export async function fileInSnapshot(server, snapshotId, path = "/note") {
  const api = apiOf(server);
  const { sandbox, session } = await api.create({ source: { type: "snapshot", snapshotId } });
  const content = await api.read(session.id, path);
  await api.delete(sandbox.name);
  return content;
}

function onEachHost(server, look) {
  return Promise.all((server.nodes ?? [server]).map(look));
}

/** A cluster's nodes keep copies of layers for a while. `tests/cluster/layers` sees them go. */
function isCached(server, path) {
  return server.nodes !== undefined && /\b(snapshot|image|output|incoming)\b/.test(path);
}

/** Waits until the pool has a volume for each running session and each kept snapshot, and no other. */
export async function assertVolumesMatchRecords(server) {
  const differences = async () => {
    const running = await listAll(server, "sandboxes", { status: "running" });
    const recorded = new Set([
      ...running.map(({ currentSessionId }) => `disk/${currentSessionId}/volume`),
      ...idsOf(await keptSnapshots(server)).map((id) => `snapshot/${id}/volume`),
    ]);
    const subvolumes = (await onEachHost(server, footprint)).flatMap(({ subvolumes }) => subvolumes);
    const present = new Set(subvolumes.filter((path) => /^(disk|snapshot)\//.test(path)));
    const leaked = [...present.difference(recorded)].filter((path) => !isCached(server, path));
    return { leaked, missing: [...recorded.difference(present)] };
  };
  await untilEqual(differences, { leaked: [], missing: [] });
}

/** Notes what an idle server holds. Gives a function that waits until it holds just that again. */
export async function noteIdle(server) {
  const held = ({ processes, cgroups, links, subvolumes, files }) => ({
    processes,
    cgroups,
    links,
    subvolumes: subvolumes.filter((path) => !isCached(server, path)),
    files: files.filter((path) => !isCached(server, path)),
  });
  const idle = (await onEachHost(server, idleFootprint)).map(held);
  return () => untilEqual(async () => (await onEachHost(server, footprint)).map(held), idle);
}

/** The pool of disks and snapshots, by a path that leads into the keeper's mount namespace. */
export function poolPath(server) {
  const keeper = Math.min(...keepersOf(server).map(Number));
  return `/proc/${keeper}/root${poolsOf(server, keeper).find((path) => path.endsWith("/pool"))}`;
}

/** The files in any volume, or in the server's own directory, that hold `text`. */
export async function filesHolding(server, text) {
  const places = [poolPath(server), join(server.dataDir, "server")];
  const { status, stdout, stderr } = await execute(["grep", "-rlF", "--devices=skip", text, ...places]);
  assert.ok(status <= 1 || /No such file/.test(stderr), stderr);
  return stdout.split("\n").filter(Boolean);
}

/** Lets time pass for a server: ends it, moves every time in its records back, and starts it again. */
export async function age(server, milliseconds) {
  await server.kill();
  // SQLite gives the journal that root opens to the database's owner, and removes it on closing.
  const database = new DatabaseSync(join(server.dataDir, "server", "records.db"));
  const names = (sql) => Array.from(database.prepare(sql).iterate(), ({ name }) => name);
  // Any number of 13 digits is a time, since no size or duration in a test is as large.
  const earlier = (record) => record.replace(/(?<=":)\d{13}(?=[,}])/g, (time) => time - milliseconds);
  database.function("earlier", earlier);
  // The audit log cannot be changed.
  for (const table of names("SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'audit'")) {
    const columns = names(`SELECT name FROM pragma_table_info('${table}')`);
    if (!columns.includes("record")) continue;
    database.exec(`UPDATE ${table} SET record = earlier(record)`);
    for (const column of columns.filter((name) => name.endsWith("_at"))) {
      database.exec(
        `UPDATE ${table} SET ${column} = ${column} - ${milliseconds} WHERE length(${column}) = 13`,
      );
    }
  }
  database.close();
  await server.start();
}
