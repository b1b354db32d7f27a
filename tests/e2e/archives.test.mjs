// A source gives what `tar` or `unzip` gives, whatever its format. Uploads and image layers are read alike.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { startInternet } from "./network/internet.mjs";
import { imageEntries, tar } from "./support/archives.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { OURS } from "./support/teams.mjs";

const internet = await startInternet();
const server = await startServer({ resolvConf: internet.resolvConf });
const here = async (script) =>
  (
    await succeed(["bash", "-eco", "pipefail", script], { cwd: internet.directory, env: { TZ: "UTC" } })
  ).trimEnd();
const bytesOf = (name) => fs.readFileSync(join(internet.directory, name));
const sourceAt = (name) => ({ type: "tarball", url: `http://files.example/${name}` });

// The sparse file has more pieces than a header or one block of its map can list, and ends in a hole.
await here(String.raw`mkdir -p tree/top/{empty,locked,é}; cd tree/top
  echo run >tool; echo secret >locked/key; touch none; head -c 300000 /dev/urandom >"é/$(printf 'long%.0s' {1..40})"
  ln tool hard; ln -s tool soft; ln -s absent dangling; mkfifo -m 640 pipe
  for piece in {1..70}; do echo $piece | dd of=holes bs=16K seek=$piece conv=notrunc status=none; done
  truncate -s 2M holes; truncate -s 1M hole
  chmod 750 tool; chmod 400 locked/key; chmod 555 locked
  find . -exec touch -h -d '2001-02-03 04:05:06.25' {} +`);

// unzip gives links no time.
const describe = (linkTime) => String.raw`export LC_ALL=C
  find top -type l -printf '%p %l ${linkTime}\n' -o -type d -printf '%p %m %T@\n' -o -printf '%p %y %m %n %s %T@\n' | sort
  find top -type f -exec sha256sum {} + | sort`;

async function assertUnpacked(context, name, unpack, linkTime) {
  const expected = await here(`mkdir ${name}.d; cd ${name}.d; ${unpack} ../${name}; ${describe(linkTime)}`);
  const sandbox = await createSandbox(context, server, { source: sourceAt(name) });
  assert.equal(await shell(sandbox, describe(linkTime)), expected);
  assert.match(expected, /top\/tool f 750/);
  return sandbox;
}

const TAR = "tar -C tree -c top";
/** As parallel compressors write them: several streams, one after another. */
const inPieces = (program) => `${TAR} | split --bytes 1000000 --filter ${program}`;

for (const [name, make] of [
  ["plain.tar", TAR],
  ["pax.tgz", `${TAR} --format pax --gzip`],
  ["pieces.tar.bz2", inPieces("bzip2")],
  ["pieces.tar.xz", inPieces("xz")],
  ["pieces.tar.zst", inPieces("zstd")],
  ["labelled.tar", `${TAR} --label backup --listed-incremental increments`],
  ["depth-first.tar", "cd tree; find top -depth | tar -c --no-recursion --files-from -"],
]) {
  test(`a source that is ${name} gives what tar gives`, async (context) => {
    await here(`(${make}) >${name}`);
    await assertUnpacked(context, name, "tar -x --delay-directory-restore -pf", "%T@");
  });
}

for (const format of [
  "gnu",
  "pax --sparse-version 0.0",
  "pax --sparse-version 0.1",
  "pax --sparse-version 1.0",
]) {
  test(`sparse files in the format ${format} keep their holes`, async (context) => {
    const name = `sparse-${format.slice(-3)}.tar`;
    await here(`${TAR} --sparse --hole-detection raw --format ${format} >${name}`);
    assert.ok(bytesOf(name).length < 1 << 20);
    const sandbox = await assertUnpacked(context, name, "tar -xpf", "%T@");
    assert.equal(await shell(sandbox, "stat -c %b top/hole"), "0");
  });
}

for (const [name, options] of [
  ["deflated.zip", ""],
  ["stored.zip", "-0 -X"],
  ["large.zip", "--force-zip64 -Z bzip2"],
]) {
  test(`a source that is ${name} gives what unzip gives, and nothing else`, async (context) => {
    await here(`cd tree; zip -qry ${options} ../${name} top -x top/pipe`);
    const sandbox = await assertUnpacked(context, name, "LC_ALL=C.UTF-8 unzip -q", "");
    assert.equal(await shell(sandbox, "find . /tmp /var/tmp -name '.forkyard-*'"), "");
  });
}

test("a zip from Windows, written as a stream, has folders and the usual modes", async (context) => {
  await here(String.raw`python3 -c '
import sys, zipfile
with zipfile.ZipFile(sys.stdout.buffer, "w") as archive:
    entry = zipfile.ZipInfo("src\\main.js", (2001, 2, 3, 4, 5, 6))
    entry.create_system, entry.external_attr = 0, 0x20
    archive.writestr(entry, "main", zipfile.ZIP_DEFLATED)' | cat >windows.zip`);
  const sandbox = await createSandbox(context, server, { source: sourceAt("windows.zip") });
  assert.equal(await shell(sandbox, "cat src/main.js; stat -c ' %a %Y' src/main.js"), "main 644 981173106");
});

test("a source that cannot be read whole is refused by its cause", async () => {
  await here(`cd tree/top; zip -q -P word ../../encrypted.zip tool; zip -q0 ../../bad.zip locked/key; cd ../..
    sed -i s/secret/public/ bad.zip
    for program in xz bzip2; do ${TAR} | $program >whole; head -c -9 whole >cut.$program; done`);
  for (const [name, message] of [
    ["encrypted.zip", /tool in the zip file is encrypted/],
    ["bad.zip", /checksum/],
    ["cut.xz", /cut short|cannot read/],
    ["cut.bzip2", /cut short|cannot read/],
  ]) {
    const json = { projectId: server.projectId, source: sourceAt(name) };
    assertRefusal(await server.request("POST", "/v2/sandboxes", { json }), 400, "source_failed", message);
  }
});

test("an upload may be a plain tar or a zip, and its files get the current time", async (context) => {
  await here(`${TAR} --sparse >upload.tar; cd tree; zip -qry ../upload.zip top -x top/pipe`);
  const sandbox = await createSandbox(context, server);
  const sums = "find top -type f -mmin -60 -exec sha256sum {} + | LC_ALL=C sort";
  const expected = await here(`cd tree; ${sums.replace("-mmin -60", "")}`);
  for (const name of ["upload.tar", "upload.zip"]) {
    const request = { body: bytesOf(name), headers: { "x-cwd": name } };
    const reply = await server.request("POST", `${sessionPath(sandbox)}/fs/write`, request);
    assert.equal(reply.status, 200, reply.text);
    assert.equal(await shell(sandbox, `cd ${name}; ${sums}`), expected);
  }
});

test("an image may have sparse files, and ids that a sandbox lacks become 65534", async (context) => {
  await here(`mkdir far; cd far; echo text >setuid; chmod 6755 setuid; cp -p setuid group; truncate -s 100G lastlog
    tar -c --sparse --owner 369884941 --group 70000 setuid lastlog >../far.tar
    tar -c --format pax --owner 7 --group 4000000000 group >../group.tar`);
  const file = join(server.home, "far-image.tar");
  fs.writeFileSync(file, tar(imageEntries(["far.tar", "group.tar"].map(bytesOf))));
  const imported = await server.cli("image", "import", "far", file);
  assert.equal(imported.status, 0, imported.stderr);
  const { name } = await createSandbox(context, server, { image: "far" });
  const { entries } = await server.call("GET", `${OURS}/sandboxes/${name}/files`, { query: { path: "/" } });
  const files = entries.filter(({ type }) => type === "file");
  assert.deepEqual(
    files.map(({ name, uid, gid, mode, size }) => [name, uid, gid, mode & 0o6000, size]),
    [
      ["group", 7, 65534, 0o4000, 5],
      ["lastlog", 65534, 65534, 0, 100 * 2 ** 30],
      ["setuid", 65534, 65534, 0, 5],
    ],
  );
});
