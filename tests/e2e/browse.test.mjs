// Files are listed, read and downloaded from a sandbox or a snapshot, which stays as it was.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { footprint, idleFootprint, peakMemoryDuring } from "./support/host.mjs";
import { NEST_TOO_DEEP, sandboxAfter, snapshotAfter } from "./support/inspect.mjs";
import { untilEqual } from "./support/poll.mjs";
import { FORKYARD_BIN, execute, succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

const MIB = 1024 * 1024;

function route(subject, name) {
  return `/forkyard/v1/${subject.name ? `sandboxes/${subject.name}` : `snapshots/${subject}`}/${name}`;
}

function get(subject, name, path) {
  return server.request("GET", route(subject, name), { query: path === undefined ? {} : { path } });
}

function open(subject, name, path, signal) {
  return server.fetch("GET", route(subject, name), { query: { path }, signal });
}

const scratch = () => fs.mkdtempSync(join(server.home, "scratch-"));

test("a stopped sandbox is listed and read without being resumed or altered", async (context) => {
  const sandbox = await sandboxAfter(
    context,
    server,
    `mkdir -m 750 w; cd w; echo secret >private; chmod 600 private; chown 7:8 private; ln -s private link
     mkfifo pipe; mkdir sub; echo odd >$'\\xff\\n'; touch -h -d @1700000000.25 *; rm /etc/issue`,
  );
  await sandbox.stop();
  const record = () => server.call("GET", `/v2/sandboxes/${sandbox.name}`);
  const [before, held] = [await record(), await idleFootprint(server)];

  const entry = (name, type, mode, size, more) => {
    return { name, type, mode, size, uid: 0, gid: 0, modifiedAt: 1_700_000_000_250, ...more };
  };
  assert.deepEqual((await get(sandbox, "files", "w/")).json, {
    path: `${sandbox.cwd}/w`,
    truncated: false,
    entries: [
      entry("\\xff\\x0a", "file", 0o644, 4),
      entry("link", "symlink", 0o777, 7, { target: "private" }),
      entry("pipe", "other", 0o644, 0),
      entry("private", "file", 0o600, 7, { uid: 7, gid: 8 }),
      entry("sub", "directory", 0o755, 0),
    ],
  });
  assert.ok((await get(sandbox, "files")).json.entries.some(({ name }) => name === "w"));
  assert.equal((await get(sandbox, "file", "/vercel/sandbox/w/link")).text, "secret\n");
  assert.equal((await get(sandbox, "file", "w/\\xff\\x0a")).text, "odd\n");
  assert.match((await get(sandbox, "file", "/etc/os-release")).text, /Debian/);
  assertRefusal(await get(sandbox, "file", "/etc/issue"), 404, "not_found", "/etc/issue");

  assert.deepEqual(await record(), before);
  await untilEqual(() => footprint(server), held);
});

test("a running sandbox is read as it is now, and a snapshot as it was", async (context) => {
  const id = await snapshotAfter(context, server, "echo first >/note");
  const sandbox = await sandboxAfter(context, server, "echo second >/note", { from: id });
  assert.deepEqual(
    [(await get(id, "file", "/note")).text, (await get(sandbox, "file", "/note")).text],
    ["first\n", "second\n"],
  );
  assert.equal(await shell(sandbox, "cat /note"), "second");
});

test("links resolve inside the view, and special files are refused at once", async (context) => {
  const hostOnly = join(server.home, "host-only");
  fs.writeFileSync(hostOnly, "the host's");
  const id = await snapshotAfter(
    context,
    server,
    `echo inside >/note; ln -s ../../../../note up; ln -s ${hostOnly} host; ln -s /proc/self/environ own
     ln -s /dev/zero zero; ln -s loop loop; ln -s / top; mkfifo pipe; touch empty; truncate -s 1T vast`,
  );
  for (const path of ["up", "top/../note", "../../../note"]) {
    assert.equal((await get(id, "file", path)).text, "inside\n", path);
  }
  const empty = await get(id, "file", "empty");
  assert.deepEqual([empty.status, empty.text], [200, ""]);
  for (const name of ["file", "files", "archive"]) {
    for (const path of ["host", "own", "zero", "absent", "empty/below"]) {
      assertRefusal(await get(id, name, path), 404, "not_found", path);
    }
    assertRefusal(await get(id, name, "loop"), 400, "file_error", "symbolic links");
    assertRefusal(await get(id, name, "a\0"), 400, "bad_request", "`path`");
    assertRefusal(await get("snap_absent", name, "."), 404, "not_found", "snap_absent");
    assertRefusal(await get({ name: "absent" }, name, "."), 404, "not_found", "absent");
  }
  assertRefusal(await get(id, "file", "pipe"), 400, "file_error", "Not a regular file");
  assertRefusal(await get(id, "files", "pipe"), 400, "file_error", "Not a directory");
  assertRefusal(await get(id, "file", "top"), 400, "file_error", "Is a directory");
  assertRefusal(await get(id, "file", "vast"), 413, "payload_too_large", "vast");
});

test("the command line lists, prints, and saves a folder that tar unpacks as it was", async (context) => {
  const long = "n".repeat(150);
  const id = await snapshotAfter(
    context,
    server,
    `mkdir -p w/${long}; cd w; printf '\\377\\0' >${long}/data; ln ${long}/data twin; chown 7:8 twin; chmod 4755 twin
     ln -s /etc/passwd link; mkfifo pipe; touch -d @0 twin; ln -s w ../alias`,
  );
  assert.match(
    (await server.cli("files", "ls", id, "w")).stdout,
    /^file +4755 +7:8 +2 +1970-01-01T00:00:00Z +twin$/m,
  );
  assert.deepEqual(
    JSON.parse((await server.cli("files", "ls", id, "--json")).stdout),
    (await get(id, "files")).json,
  );
  assert.match((await server.cli("files", "cat", id, "/etc/hostname")).stdout, /^sandbox\n$/);
  const printed = JSON.parse((await server.cli("files", "cat", id, "w/twin", "--json")).stdout);
  assert.deepEqual(printed, { encoding: "base64", content: "/wA=", size: 2 });

  const cwd = scratch();
  const download = (...args) =>
    execute([FORKYARD_BIN, "files", "download", id, ...args], { cwd, env: server.clientEnv });
  assert.equal((await download("alias/")).status, 0);
  assert.match((await download("alias")).stderr, /alias.tar.gz exists/);
  assert.equal(JSON.parse((await download("w/twin", "one.tgz", "--json")).stdout).file, "one.tgz");
  assert.equal(await succeed(["tar", "-tf", "one.tgz"], { cwd }), "twin\n");

  await succeed(["tar", "-xpf", "alias.tar.gz"], { cwd });
  const { mode, uid, gid, nlink, mtimeMs } = fs.statSync(join(cwd, "alias/twin"));
  assert.deepEqual([mode & 0o7777, uid, gid, nlink, mtimeMs], [0o4755, 7, 8, 2, 0]);
  assert.deepEqual([...fs.readFileSync(join(cwd, "alias", long, "data"))], [255, 0]);
  assert.equal(fs.readlinkSync(join(cwd, "alias/link")), "/etc/passwd");
  assert.ok(fs.statSync(join(cwd, "alias/pipe")).isFIFO());
});

test("a large file streams in bounded memory, even if its snapshot is deleted meanwhile", async (context) => {
  const id = await snapshotAfter(context, server, "truncate -s 400M large; echo end >>large");
  const rise = await peakMemoryDuring(server.pid, async () => {
    const { body } = await open(id, "file", "large");
    await server.call("DELETE", `/v2/sandboxes/snapshots/${id}`);
    let [size, last] = [0];
    for await (const chunk of body) [size, last] = [size + chunk.length, chunk];
    assert.deepEqual([size, last.at(-1)], [400 * MIB + 4, 10]);
  });
  assert.ok(rise < 64 * MIB, `the server grew by ${rise} bytes`);
  await untilEqual(async () => (await footprint(server)).subvolumes.filter((path) => path.includes(id)), []);
});

test("a caller that hangs up frees the slot and the snapshot", async (context) => {
  const sandbox = await sandboxAfter(context, server, "mkdir w; truncate -s 20G w/large");
  const held = async () => {
    const { processes, subvolumes } = await footprint(server);
    return { processes, subvolumes };
  };
  const before = await held();
  for (const [name, path] of Object.entries({ file: "w/large", archive: "w" })) {
    const hangUp = new AbortController();
    assert.equal((await open(sandbox, name, path, hangUp.signal)).status, 200);
    assert.equal((await held()).subvolumes.length, before.subvolumes.length + 1);
    hangUp.abort();
    await untilEqual(held, before);
  }
});

test("a failure midway breaks the download off, and the command line keeps none of it", async (context) => {
  const id = await snapshotAfter(
    context,
    server,
    `mkdir w; cd w; head -c 8M /dev/urandom >first; ${NEST_TOO_DEEP}`,
  );
  const response = await open(id, "archive", "w");
  assert.equal(response.status, 200);
  await assert.rejects(response.arrayBuffer());

  const file = join(scratch(), "kept.tar.gz");
  fs.writeFileSync(file, "earlier");
  const { status, stderr } = await server.cli("files", "download", id, "w", file);
  assert.deepEqual([status, stderr.includes("broke off")], [1, true], stderr);
  assert.deepEqual(fs.readdirSync(join(file, "..")), ["kept.tar.gz"]);
  assert.equal(fs.readFileSync(file, "utf8"), "earlier");
  assertRefusal(await get(id, "archive", `w/${"z".repeat(200)}`), 400, "bad_request", "too long");
});
