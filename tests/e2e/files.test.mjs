// Files go in and come out unchanged, with the default user's rights.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { sha256, tar } from "./support/archives.mjs";
import { peakMemoryDuring } from "./support/host.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import { createSandbox, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);

async function assertRoundTrip(size) {
  const content = randomBytes(size);
  const path = `random-${size}`;
  await sandbox.writeFiles([{ path, content }]);
  assert.equal(await shell(sandbox, `sha256sum <${path}`), `${sha256(content)}  -`);
  assert.equal(sha256(await sandbox.readFileToBuffer({ path })), sha256(content));
}

async function read(path, cwd) {
  return (await sandbox.readFileToBuffer({ path, cwd }))?.toString();
}

function upload(entries, headers) {
  headers = { "content-type": "application/gzip", ...headers };
  return server.request("POST", `${sessionPath(sandbox)}/fs/write`, {
    body: gzipSync(tar(entries)),
    headers,
  });
}

for (const size of [0, 1, 20_000, 65_536, 131_072, 1_048_577]) {
  test(`a random file of ${size} bytes is the same inside and read back`, () => assertRoundTrip(size));
}

test("a random file of 100 MB is too, and the server's memory stays flat", async () => {
  const growth = await peakMemoryDuring(server.pid, () => assertRoundTrip(100_000_000));
  assert.ok(growth < 30_000_000, `the server grew by ${growth} bytes`);
});

test("1,000 files arrive in one upload, with their parents", async () => {
  const files = Array.from({ length: 1000 }, (_, number) => ({
    path: `many/${number % 10}/${number}`,
    content: `${number}\n`,
  }));
  await sandbox.writeFiles(files);
  assert.equal(await shell(sandbox, "cat many/*/* | sort -n"), await shell(sandbox, "seq 0 999"));
});

test("names stay as they are", async () => {
  const long = `${"d".repeat(200)}/${"f".repeat(255)}`;
  const paths = [
    "two words",
    "é€😀",
    "line\nbreak",
    "-rf",
    "$(id)`id`",
    "a%20b?c#d",
    "back\\slash",
    "..dots",
    long,
  ];
  await sandbox.writeFiles(paths.map((path) => ({ path: `names/${path}`, content: path })));
  const listed = await shell(sandbox, "find names -type f -printf '%P\\0'");
  assert.deepEqual(listed.split("\0").slice(0, -1).sort(), paths.toSorted());
  for (const path of paths) assert.equal(await read(path, "names"), path);
});

test("uploads get their mode, the default user and the current time, whatever the archive says", async () => {
  const entries = [
    { name: "modes/tool", mode: 0o755, owner: 0 },
    { name: "modes/key", mode: 0o600, owner: 4242 },
    { name: "modes/shared", mode: 0o666 },
  ];
  assert.equal((await upload(entries)).status, 200);
  assert.equal(
    await shell(sandbox, "find modes -mmin -60 -printf '%p %m %U:%G\\n' | sort"),
    "modes 755 1000:1000\nmodes/key 600 1000:1000\nmodes/shared 666 1000:1000\nmodes/tool 755 1000:1000",
  );
});

test("an upload replaces a longer file whole, with the new mode", async () => {
  await sandbox.writeFiles([{ path: "replaced", content: "a long first version" }]);
  await sandbox.writeFiles([{ path: "replaced", content: "short", mode: 0o700 }]);
  assert.equal(await shell(sandbox, "cat replaced; stat -c ' %a' replaced"), "short 700");
});

test("an upload leaves the owner and mode of existing directories alone", async () => {
  await shell(sandbox, "install -d -o root -g 1000 -m 2770 /srv/team", { sudo: true });
  const describe = () => shell(sandbox, "stat -c '%n %u:%g %a' / /srv /srv/team /tmp /vercel");
  const before = await describe();
  await sandbox.writeFiles(["/srv/team/a", "/tmp/a", "a"].map((path) => ({ path, content: "" })));
  assert.equal(
    (await upload([{ name: "team", type: "directory", mode: 0o777 }], { "x-cwd": "/srv" })).status,
    200,
  );
  assert.equal(await describe(), before);
});

test("links are followed inside the sandbox", async () => {
  await shell(sandbox, "mkdir /tmp/target && ln -s /tmp/target link");
  await sandbox.writeFiles([{ path: "link/file", content: "through" }]);
  assert.equal(await read("/tmp/target/file"), "through");
  assert.equal(await read("link/file"), "through");
});

test("a missing file reads as null, and a directory is an error", async () => {
  assert.equal(await sandbox.readFileToBuffer({ path: "missing" }), null);
  const reply = await server.request("POST", `${sessionPath(sandbox)}/fs/read`, {
    json: { path: "no/where" },
  });
  assertRefusal(reply, 404, "not_found", "no/where");
  await rejectsWith(read("/tmp"), 400, "file_error", "/tmp");
});

test("a named pipe hangs neither a read nor a write", async () => {
  await shell(sandbox, "mkfifo pipe");
  const replies = [
    await server.request("POST", `${sessionPath(sandbox)}/fs/read`, { json: { path: "pipe" } }),
    await upload([{ name: "pipe", content: "text" }]),
  ];
  for (const { status, text } of replies) assert.ok(status < 500, text);
});

test("the file routes have only the default user's rights", async () => {
  await rejectsWith(read("/etc/shadow"), 400, "file_error", "Permission denied");
  await rejectsWith(
    sandbox.writeFiles([{ path: "/etc/new", content: "" }]),
    400,
    "file_error",
    "Permission denied",
  );
  await rejectsWith(sandbox.mkDir("/etc/new"), 400, "file_error", "Permission denied");
});

test("mkdir makes one directory unless it is recursive, and fails in the system's words", async () => {
  await sandbox.mkDir("made");
  await rejectsWith(sandbox.mkDir("made"), 400, "file_error", /File exists$/);
  await rejectsWith(sandbox.mkDir("made/a/b"), 400, "file_error", /No such file or directory$/);
  for (let round = 0; round < 2; round++) {
    await server.call("POST", `${sessionPath(sandbox)}/fs/mkdir`, {
      json: { path: "a/b/", cwd: "made", recursive: true },
    });
  }
  assert.equal(await shell(sandbox, "stat -c '%u %a' made made/a/b"), "1000 755\n1000 755");
});

test("an upload or a download that is dropped midway leaves the sandbox working", async () => {
  const archive = gzipSync(tar([{ name: "dropped", content: randomBytes(8_000_000) }]));
  async function* half() {
    yield archive.subarray(0, archive.length / 2);
    throw new Error("dropped");
  }
  await assert.rejects(server.fetch("POST", `${sessionPath(sandbox)}/fs/write`, { body: half() }));

  await shell(sandbox, "truncate -s 1G large");
  const download = await server.fetch("POST", `${sessionPath(sandbox)}/fs/read`, { json: { path: "large" } });
  await assertRoundTrip(1000);
  await download.body.cancel();
  await assertRoundTrip(2000);
});
