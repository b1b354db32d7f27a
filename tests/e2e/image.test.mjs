// The default image is what real programs expect, in both of Vercel's layouts.

import assert from "node:assert/strict";
import test, { describe } from "node:test";

import { attempt, createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);
const legacy = await createSandbox(test, server, { runtime: "node24" });
const current = await createSandbox(test, server, { image: "vercel/sandbox/universal" });

const LEGACY = { user: "vercel-sandbox", home: "/home/vercel-sandbox", cwd: "/vercel/sandbox" };
const CURRENT = { user: "ubuntu", home: "/vercel", cwd: "/vercel" };
const IDENTITY = "echo $(id -u) $(id -un) $(id -gn) $USER $HOME $PWD";

for (const [params, { user, home, cwd }] of [
  [{ runtime: "node24" }, LEGACY],
  [{ runtime: "python3.13" }, LEGACY],
  [{ image: "vercel/sandbox/node:al-24" }, LEGACY],
  [{ image: "vercel/sandbox/python:al-3.13.1" }, LEGACY],
  [{ image: "vercel/sandbox/universal" }, CURRENT],
  [{ image: "vercel/sandbox/universal:latest" }, CURRENT],
  [{ image: "vercel/sandbox/ubuntu" }, CURRENT],
  [{ image: "vercel/sandbox/node:24" }, CURRENT],
  [{ image: "vercel/sandbox/python:3.13" }, CURRENT],
  [{ image: "default" }, CURRENT],
]) {
  test(`${Object.values(params)} runs as ${user} in ${cwd}`, async (context) => {
    const sandbox = await createSandbox(context, server, params);
    assert.equal(await shell(sandbox, IDENTITY), `1000 ${user} ${user} ${user} ${home} ${cwd}`);
    assert.equal(sandbox.cwd, cwd);
  });
}

test("a legacy runtime starts in an empty directory, with its runtime on PATH", async (context) => {
  for (const [runtime, program, directory] of [
    ["node24", "node", "node24"],
    ["python3.13", "python3", "python"],
  ]) {
    const sandbox = await createSandbox(context, server, { runtime });
    assert.equal(
      await shell(sandbox, `ls -A; command -v ${program}`),
      `/vercel/runtimes/${directory}/bin/${program}`,
    );
  }
});

for (const [layout, sandbox, { user }] of [
  ["legacy", legacy, LEGACY],
  ["current", current, CURRENT],
]) {
  describe(`in the ${layout} layout`, () => {
    test("the tools have the versions that their names promise", async () => {
      const script = "node -v; python3 -V; python -V; npm -v; pnpm -v; pip -V; git --version; curl -V";
      const versions = /^v24\..*\n(Python 3\.13\..*\n){2}(\d+\..*\n){2}pip .*\ngit version .*\ncurl /;
      assert.match(await shell(sandbox, `set -e; ${script}`), versions);
    });

    test("a login shell is silent and finds the same tools", async () => {
      const script = "command -v node npm pnpm python3 pip";
      const login = await sandbox.runCommand("bash", ["-lc", script]);
      assert.equal(await login.output(), `${await shell(sandbox, script)}\n`);
      const path = (await shell(sandbox, "echo $PATH")).split(":");
      assert.ok(path.includes("/vercel/bin") && path.includes("/usr/local/bin"), path.join(":"));
    });

    test("the real sudo needs no password, warns of nothing, and keeps the environment", async () => {
      const script = "sudo sh -c 'echo $(id -u) $HOME $SUDO_USER $KEPT; command -v node'";
      const { stdout, stderr } = await attempt(sandbox, script, { env: { KEPT: "kept" } });
      assert.deepEqual(
        [stdout, stderr],
        [`0 /root ${user} kept\n${await shell(sandbox, "command -v node")}\n`, ""],
      );
    });

    test("npm installs a global package without sudo, and its program is on PATH", async () => {
      await sandbox.writeFiles([
        { path: "/tmp/tool/package.json", content: '{"name": "tool", "version": "1.0.0", "bin": "tool.js"}' },
        { path: "/tmp/tool/tool.js", content: '#!/usr/bin/env node\nconsole.log("installed")' },
      ]);
      await shell(sandbox, "npm install --global --offline /tmp/tool");
      assert.equal(await (await sandbox.runCommand("tool")).stdout(), "installed\n");
    });

    test("createUser makes users who have their own files and no sudo", async () => {
      const [alice, bob] = [await sandbox.createUser("alice"), await sandbox.createUser("bob")];
      await assert.rejects(sandbox.createUser("alice"), { name: "SandboxUserAlreadyExistsError" });
      await alice.writeFiles([{ path: "diary", content: Buffer.from("private") }]);
      assert.equal(await shell(alice, "echo $(id -un) $PWD $(stat -c %U diary)"), "alice /home/alice alice");
      assert.equal(String(await alice.readFileToBuffer({ path: "diary" })), "private");
      assert.match((await attempt(bob, "cat /home/alice/diary")).stderr, /Permission denied/);
      assert.notEqual((await attempt(bob, "sudo -n true")).exitCode, 0);
    });

    test("a group's directory is open to its members only", async () => {
      const carol = await sandbox.createUser("carol");
      const { sharedDir } = await sandbox.createGroup("team");
      const canWrite = async () => (await attempt(carol, `touch ${sharedDir}/note`)).exitCode === 0;
      assert.equal(await canWrite(), false);
      await carol.addToGroup("team");
      assert.equal(await canWrite(), true);
      await carol.removeFromGroup("team");
      assert.equal(await canWrite(), false);
    });
  });
}

test("the C compiler builds a program, whose setuid bit works", async () => {
  const source =
    '#include <stdio.h>\n#include <unistd.h>\nint main(void) { printf("%d %d", getuid(), geteuid()); }';
  await sandbox.writeFiles([{ path: "ids.c", content: source }]);
  assert.equal(
    await shell(sandbox, "cc -o ids ids.c && sudo chown 4242 ids && sudo chmod 4755 ids && ./ids"),
    "1000 4242",
  );
});

test("/dev has descriptors, the usual devices and a large shared memory", async () => {
  assert.equal(
    await shell(sandbox, "cat <(echo substituted); echo piped | cat /dev/stdin"),
    "substituted\npiped",
  );
  assert.equal(await shell(sandbox, "head -qc 4 /dev/{zero,full,random,urandom,null} | wc -c"), "16");
  assert.equal(
    await shell(sandbox, "head -c 100M /dev/zero >/dev/shm/large && rm -v /dev/shm/large"),
    "removed '/dev/shm/large'",
  );
});

test("programs can open terminals, also under sudo", async () => {
  const program = 'import pty, sys; pty.spawn(["sh", "-c", "tty; echo hello >/dev/tty; sudo id -u"])';
  assert.match(
    await (await sandbox.runCommand("python3", ["-c", program])).stdout(),
    /^\/dev\/pts\/\d+\r\nhello\r\n0\r+\n$/,
  );
});

test("the default user can serve on a low port of localhost, and the host's own name resolves", async () => {
  const program = `
import socket
for family, address in (socket.AF_INET, "localhost"), (socket.AF_INET6, "::1"):
    with socket.create_server((address, 80), family=family):
        socket.create_connection((address, 80))
socket.gethostbyname(socket.gethostname())`;
  await shell(sandbox, `python3 -c '${program}'`);
});

test("every certificate variable names a readable bundle", async () => {
  const names = ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "SSL_CERT_FILE"];
  for (const name of names) await shell(sandbox, `grep -q 'BEGIN CERTIFICATE' "$${name}"`);
});

test("sandbox.fs does what node:fs would", async () => {
  const { fs } = sandbox;
  await fs.mkdir("tree/branch", { recursive: true });
  await fs.writeFile("tree/a", "one");
  await fs.appendFile("tree/a", " two");
  await fs.copyFile("tree/a", "tree/b");
  await fs.rename("tree/b", "tree/c");
  await fs.truncate("tree/c", 3);
  await fs.chmod("tree/c", 0o600);
  await fs.symlink("c", "tree/link");

  assert.deepEqual(
    [await fs.readFile("tree/a", "utf8"), await fs.readFile("tree/link", "utf8")],
    ["one two", "one"],
  );
  const entries = await fs.readdir("tree", { withFileTypes: true });
  assert.deepEqual(
    entries.filter((entry) => entry.isDirectory()).map(({ name }) => name),
    ["branch"],
  );
  assert.deepEqual(await fs.readdir("tree"), ["a", "branch", "c", "link"]);
  const { size, mode, uid } = await fs.stat("tree/link");
  assert.deepEqual([size, mode & 0o777, uid], [3, 0o600, 1000]);
  assert.ok((await fs.lstat("tree/link")).isSymbolicLink());
  assert.deepEqual(
    [await fs.readlink("tree/link"), await fs.realpath("tree/link")],
    ["c", "/vercel/sandbox/tree/c"],
  );
  assert.ok(await fs.exists(await fs.mkdtemp("/tmp/scratch-")));

  await assert.rejects(fs.stat("tree/missing"), { code: "ENOENT" });
  await assert.rejects(fs.rmdir("tree"), { code: "ENOTEMPTY" });
  await fs.rm("tree", { recursive: true });
  assert.equal(await fs.exists("tree"), false);
});
