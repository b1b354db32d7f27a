// A release's versions, bill of materials and signature. It is verified by the manual's own commands.

import assert from "node:assert/strict";
import fs from "node:fs";
import { basename, join } from "node:path";
import test from "node:test";

import { DIST, newDirectory, packed } from "./support/packages.mjs";
import { FORKYARD_BIN, REPOSITORY, execute, succeed } from "./support/programs.mjs";

const manual = fs.readFileSync(join(REPOSITORY, "docs/install.md"), "utf8");
const [, VERIFY] = /^## Verifying a release\n.*?```sh\n(.*?)```/ms.exec(manual);
const DEB = basename(packed(".deb"));
const sbom = fs.readFileSync(packed(".cdx.json"), "utf8");

const isFromNpm = ({ purl }) => purl?.startsWith("pkg:npm/");

async function newKey() {
  const key = join(newDirectory(), "key");
  await succeed(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "forkyard", "-f", key]);
  return key;
}

const key = await newKey();

/** Signs a copy of the release, runs the script `tamper` in it, and verifies it. */
async function verifyAfter(tamper, env) {
  const cwd = newDirectory();
  fs.cpSync(DIST, cwd, { recursive: true });
  fs.copyFileSync(`${key}.pub`, join(cwd, "release-key.pub"));
  await succeed(["scripts/sign", key, cwd]);
  await succeed(["sh", "-ec", tamper], { cwd, env });
  return execute(["sh", "-c", VERIFY], { cwd, env: { LC_ALL: "C" } });
}

test("the packages and the bill of materials have the binary's version", async () => {
  const [, version] = (await succeed([FORKYARD_BIN, "--version"])).trim().split(" ");
  const manifest = await succeed([
    "tar",
    "--extract",
    "--to-stdout",
    "--file",
    packed(".tgz"),
    "package/package.json",
  ]);
  const versions = [
    (await succeed(["dpkg-deb", "--field", packed(".deb"), "Version"])).trim(),
    JSON.parse(manifest).version,
    basename(packed(".whl")).split("-")[1],
    JSON.parse(sbom).metadata.component.version,
  ];
  assert.deepEqual(versions, [version, version, version, version]);
});

test("a binary of another version than the clients is refused", async () => {
  const binary = join(newDirectory(), "forkyard");
  fs.writeFileSync(binary, "#!/bin/sh\necho forkyard 0.0.1\n", { mode: 0o755 });
  const { status, stdout, stderr } = await execute(["scripts/version", binary]);
  assert.deepEqual([status, stdout], [1, ""]);
  assert.match(stderr, /package\.json has version .*, but the binary has 0\.0\.1/);
});

test("the bill of materials has the locked crates of the server and the agent, and no address or path", () => {
  const { components, dependencies } = JSON.parse(sbom);
  const names = components.map(({ name }) => name);
  for (const name of ["forkyard-agent", "libsqlite3-sys", "ring", "rustls"])
    assert.ok(names.includes(name), name);
  // The lockfile has it too, for tests.
  assert.ok(!names.includes("proptest"));

  const locked = fs.readFileSync(join(REPOSITORY, "Cargo.lock"), "utf8").split("[[package]]");
  for (const { name, version, hashes } of components.filter((component) => !isFromNpm(component))) {
    const entry = locked.find((entry) => entry.startsWith(`\nname = "${name}"\nversion = "${version}"\n`));
    assert.equal(hashes?.[0].content, /^checksum = "(.*)"/m.exec(entry)?.[1], name);
  }
  const needed = new Set(dependencies.flatMap(({ dependsOn }) => dependsOn));
  assert.deepEqual(needed, new Set(components.map((component) => component["bom-ref"])));
  assert.ok(!sbom.includes("://") && !sbom.includes(REPOSITORY));
});

test("the bill of materials has the dashboard's xterm.js, as the npm lockfile has it", () => {
  const { packages } = JSON.parse(fs.readFileSync(join(REPOSITORY, "package-lock.json"), "utf8"));
  const listed = JSON.parse(sbom).components.filter(isFromNpm);
  assert.deepEqual(
    listed.map(({ name }) => name),
    ["@xterm/xterm", "@xterm/addon-fit"],
  );
  for (const { name, version, hashes } of listed) {
    const integrity = `sha512-${Buffer.from(hashes[0].content, "hex").toString("base64")}`;
    assert.partialDeepStrictEqual(packages[`node_modules/${name}`], { version, integrity });
  }
});

test("a signed release verifies, with every file", async () => {
  const { status, stdout, stderr } = await verifyAfter("true");
  assert.equal(status, 0, stderr);
  const files = [".deb", ".tgz", ".whl", ".cdx.json"].map((suffix) => basename(packed(suffix)));
  assert.deepEqual(new Set(stdout.match(/^.*(?=: OK$)/gm)), new Set(files));
});

const CHANGE = `echo >>${DEB}`;
const RELIST = `${CHANGE}; sha256sum forkyard* >SHA256SUMS`;
for (const [what, tamper, complaint] of [
  ["a changed package", CHANGE, /deb: FAILED/],
  ["a missing package", `rm ${DEB}`, /deb: FAILED open or read/],
  ["checksums that were made again", RELIST, /Could not verify signature/],
  ["another's signature", `${RELIST}; "$SIGN" "$OTHER_KEY" .`, /Could not verify signature/],
  [
    "a signature for another purpose",
    'ssh-keygen -Y sign -n git -f "$KEY" <SHA256SUMS >SHA256SUMS.sig',
    /namespace/,
  ],
  ["no signature", "rm SHA256SUMS.sig", /Could not verify signature/],
]) {
  test(`a release with ${what} does not verify`, async () => {
    const env = { SIGN: join(REPOSITORY, "scripts/sign"), KEY: key, OTHER_KEY: await newKey() };
    const { status, stdout, stderr } = await verifyAfter(tamper, env);
    assert.notEqual(status, 0);
    assert.match(stdout + stderr, complaint);
    assert.ok(!stdout.includes(`${DEB}: OK`));
  });
}
