// Installing gVisor from a file, and from a stand-in for its makers' site on loopback.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { machine } from "node:os";
import { join } from "node:path";
import test from "node:test";

import { KITS } from "./engines/engine.mjs";
import { E2E_ROOT, FORKYARD_BIN, execute, succeed } from "./support/programs.mjs";

assert.ok(process.env.E2E_OFFLINE, "these tests must run in a network namespace with no way out");

const ARCHIVE = `/releases/release/latest/${machine()}/gvisor.tar.bz2`;
const CHECKSUM = `${ARCHIVE}.sha512`;

const home = fs.mkdtempSync(join(E2E_ROOT, "install-"));
test.after(() => fs.rmSync(home, { recursive: true }));
const kits = join(home, "kits");

/** A small program that answers as a release of runsc with these flags does. */
async function standIn(version, flags) {
  const source = `#include <stdio.h>
    int main(int count, char **words) { puts(words[1][0] == '-' ? "runsc version ${version}" : "${flags}"); }`;
  await succeed(["cc", "-x", "c", "-o", join(home, "built"), "-"], { input: source });
  return fs.readFileSync(join(home, "built"));
}

/** An archive as the makers pack it. A string stands for a link to that path. */
async function pack(files) {
  const tree = fs.mkdtempSync(join(home, "tree-"));
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(join(tree, name, ".."), { recursive: true });
    if (typeof content === "string") fs.symlinkSync(content, join(tree, name));
    else fs.writeFileSync(join(tree, name), content);
  }
  const ownership = ["--owner=1000", "--group=1000", "--mode=6777"];
  await succeed(["tar", "-cjf", `${tree}.tar.bz2`, ...ownership, ...fs.readdirSync(tree)], { cwd: tree });
  return fs.readFileSync(`${tree}.tar.bz2`);
}

const checksumOf = (bytes) => `${createHash("sha512").update(bytes).digest("hex")}  gvisor.tar.bz2\n`;
const published = (bytes) => ({ [ARCHIVE]: bytes, [CHECKSUM]: checksumOf(bytes) });

const older = await standIn("release-20250106.0", "-platform");
const runsc = await standIn(
  "release-20260817.0",
  "-allow-suid -platform -sidecar-release-enforcement-policy",
);
const sidecars = { "gvisor-bin/gvisor_sentry": older };
const release = await pack({ runsc, "containerd-shim-runsc-v1": older, ...sidecars });
const RELEASE_KIT = ["allow-suid", "usr/bin/gvisor-bin/gvisor_sentry", "usr/bin/runsc"];

/** What the mirror has at each path: bytes, or a function that answers. */
let served;
const mirror = http.createServer((request, response) => {
  const answer = served[request.url];
  if (typeof answer === "function") answer(response);
  else response.writeHead(answer === undefined ? 404 : 200).end(answer);
});
await once(mirror.listen(0, "127.0.0.1"), "listening");
test.after(() => mirror.close());

function install(...args) {
  const env = {
    FORKYARD_GVISOR_MIRROR: `http://127.0.0.1:${mirror.address().port}/releases/`,
    no_proxy: "*",
  };
  return execute([FORKYARD_BIN, "engine", "install", "--engines-dir", kits, ...args], { env, cwd: home });
}

async function assertInstalls(args, files) {
  const { status, stderr } = await install("gvisor", ...args);
  assert.equal(status, 0, stderr);
  const found = await succeed(["find", kits, "!", "-type", "d", "-printf", "%P\n"]);
  assert.deepEqual(
    found.trim().split("\n").sort(),
    files.map((file) => `gvisor/${file}`),
  );
  assert.equal(await succeed(["find", kits, "!", "-user", "root", "-o", "-perm", "/6022"]), "");
  return stderr;
}

async function assertRefused(args, message) {
  const survey = () => succeed(["find", kits, "-mindepth", "1", "-printf", "%P %i %s %C@\n"]);
  const before = await survey();
  const { status, stderr } = await install(...args);
  assert.match(stderr, message);
  assert.notEqual(status, 0);
  assert.equal(await survey(), before);
}

async function diagnosis() {
  const { stdout } = await execute([FORKYARD_BIN, "doctor", "--json", "--engines-dir", kits]);
  return JSON.parse(stdout).checks.find(({ name }) => name === "gvisor");
}

/** Writes a download, with or without a checksum beside it, and gives the flag that names it. */
function downloaded(bytes, checksum) {
  const name = "my download";
  fs.writeFileSync(join(home, name), bytes);
  fs.rmSync(join(home, `${name}.sha512`), { force: true });
  if (checksum !== undefined) fs.writeFileSync(join(home, `${name}.sha512`), checksum);
  return ["--from", name];
}

test.beforeEach(async () => {
  served = {};
  await assertInstalls(downloaded(older, checksumOf(older)), ["usr/bin/runsc"]);
});

test("the current release replaces the kit, as root's alone, and doctor gives its version and age", async () => {
  served = published(release);
  await assertInstalls([], RELEASE_KIT);
  assert.deepEqual(fs.readFileSync(join(kits, "gvisor/usr/bin/runsc")), runsc);
  assert.match((await diagnosis()).detail, /^installed: release-20260817\.0, \d+ days old$/);
});

test("a download that fails names the other sources, and takes none of them", async () => {
  const cutShort = (response) =>
    response
      .writeHead(200, { "content-length": release.length })
      .write(release.subarray(0, 100), () => response.destroy());
  for (const [path, answer] of [
    [CHECKSUM, undefined],
    [ARCHIVE, undefined],
    [ARCHIVE, cutShort],
  ]) {
    served = { ...published(release), [path]: answer };
    await assertRefused(["gvisor"], new RegExp(`cannot download \\S+${path}\\. .*--from FILE.*--debian`));
  }
});

test("a download that is corrupt, or whose checksum is none, leaves the kit as it was", async () => {
  for (const bytes of [Buffer.from(release).fill(0, 200, 210), release.subarray(0, 100), ""]) {
    served = { ...published(release), [ARCHIVE]: bytes };
    await assertRefused(["gvisor"], /gvisor\.tar\.bz2 does not match the checksum/);
  }
  for (const text of ["", "<html>Sign in</html>", checksumOf(release).slice(64)]) {
    served = { ...published(release), [CHECKSUM]: text };
    await assertRefused(["gvisor"], /sha512 holds no SHA-512 checksum/);
  }
});

test("a release for another processor, or with a part missing, leaves the kit as it was", async () => {
  const foreign = Buffer.from(runsc);
  foreign.writeUInt16LE(machine() === "x86_64" ? 183 : 62, 18);
  for (const [files, message] of [
    [{ runsc: foreign, ...sidecars }, /runsc is for another processor/],
    [{ runsc, "gvisor-bin/gvisor_sentry": foreign }, /gvisor_sentry is for another processor/],
    [sidecars, /has no program runsc/],
    [{ runsc: "/usr/bin/true", ...sidecars }, /has no program runsc/],
    [{ runsc }, /needs the gvisor-bin of its release/],
  ]) {
    served = published(await pack(files));
    await assertRefused(["gvisor"], message);
  }
});

test("--from takes an archive or a real lone runsc, and says when there is no checksum", async () => {
  assert.equal(await assertInstalls(downloaded(release, checksumOf(release)), RELEASE_KIT), "");
  const real = ["--from", join(KITS, "gvisor/usr/bin/runsc")];
  assert.match(
    await assertInstalls(real, ["usr/bin/runsc"]),
    /runsc\.sha512, so the file is installed unchecked/,
  );
  assert.equal((await diagnosis()).ok, true);
});

test("--from refuses a file that is missing, changed, cut short, or no whole gVisor", async () => {
  const refuses = (flags, message) => assertRefused(["gvisor", ...flags], message);
  await refuses(["--from", "missing"], /there is no file missing/);
  await refuses(downloaded(release, checksumOf(older)), /my download does not match the checksum/);
  await refuses(downloaded(release.subarray(0, -100)), /neither runsc nor a whole archive/);
  await refuses(downloaded("some text"), /neither runsc nor a whole archive|has no program runsc/);
  await refuses(["--from", "/usr/bin/true"], /is not runsc/);
  await refuses(downloaded(runsc), /needs the gvisor-bin of its release/);
});

test("only gvisor has a choice of sources, and takes one", async () => {
  await assertRefused(["microvm", ...downloaded(release)], /only for gvisor/);
  await assertRefused(["microvm", "--debian"], /only for gvisor/);
  await assertRefused(["gvisor", "--debian", ...downloaded(release)], /cannot be used with/);
});

test("doctor fails a kit whose runsc is gone", async () => {
  fs.rmSync(join(kits, "gvisor/usr/bin/runsc"));
  const { ok, detail, fix } = await diagnosis();
  assert.equal(ok, false);
  assert.match(`${detail} ${fix}`, /the kit's runsc.*engine install gvisor/);
});
