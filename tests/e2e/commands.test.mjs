// What a command starts with: its arguments, directory, environment and user.

import assert from "node:assert/strict";
import test from "node:test";

import { rejectsWith } from "./support/refusals.mjs";
import { createSandbox, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server, {
  env: { FIRST: "sandbox", SECOND: "sandbox", LANG: "C" },
});

test("arguments reach the program as they are, with no shell", async () => {
  const args = ["", "two words", "$HOME", "*", "a;b", "`id`", "'\"\\", "line\nbreak", "é€😀", "--"];
  const command = await sandbox.runCommand("printf", ["%s\\0", ...args]);
  assert.deepEqual((await command.stdout()).split("\0").slice(0, -1), args);
});

test("the directory is the session's, or one relative to it, or an absolute one", async () => {
  await sandbox.mkDir("my project");
  for (const [cwd, expected] of [
    [undefined, "/vercel/sandbox"],
    ["my project", "/vercel/sandbox/my project"],
    ["./my project/", "/vercel/sandbox/my project"],
    ["..", "/vercel"],
    ["/tmp", "/tmp"],
  ]) {
    assert.equal(await shell(sandbox, "pwd -P", { cwd }), expected);
  }
});

test("a directory that cannot be entered is refused by name", async () => {
  for (const cwd of ["/missing", "/etc/passwd", "/root"]) {
    await rejectsWith(sandbox.runCommand({ cmd: "true", cwd }), 400, "bad_request", cwd);
  }
});

test("the command's variables override the sandbox's, which override the image's, for that command only", async () => {
  const script = 'echo "$FIRST|$SECOND|$LANG|${EMPTY-unset}"';
  assert.equal(await shell(sandbox, script, { env: { SECOND: "a=b\n€", EMPTY: "" } }), "sandbox|a=b\n€|C|");
  assert.equal(await shell(sandbox, script), "sandbox|sandbox|C|unset");
});

test("a program is looked up on the command's own PATH, or relative to its directory", async () => {
  await sandbox.writeFiles([{ path: "bin/greet", content: "#!/bin/sh\necho hello\n", mode: 0o755 }]);
  for (const params of [
    { cmd: "greet", env: { PATH: "/missing:/vercel/sandbox/bin" } },
    { cmd: "bin/greet" },
    { cmd: "./greet", cwd: "bin" },
  ]) {
    assert.equal(await (await sandbox.runCommand(params)).stdout(), "hello\n");
  }
});

test("sudo: true gives root, and keeps the environment and PATH", async () => {
  const path = await shell(sandbox, "echo $PATH");
  const seen = await shell(sandbox, "echo $(id -u) $(id -g) $HOME $USER $SUDO_USER $FIRST $PATH", {
    sudo: true,
  });
  assert.equal(seen, `0 0 /root root vercel-sandbox sandbox ${path}`);
});

test("a command starts with no signal blocked or ignored, and the usual umask", async () => {
  const signals = await sandbox.runCommand("grep", ["-E", "^Sig(Blk|Ign)", "/proc/self/status"]);
  assert.match(await signals.stdout(), /^SigBlk:\t0+\nSigIgn:\t0+\n$/);
  assert.equal(await shell(sandbox, "umask"), "0022");
});

test("a session lists its own commands, newest first", async (context) => {
  const other = await createSandbox(context, server);
  const first = await other.runCommand("echo", ["one"]);
  const second = await other.runCommand({ cmd: "sleep", args: ["infinity"], cwd: "/tmp", detached: true });
  const { commands } = await server.call("GET", `${sessionPath(other)}/cmd`);
  assert.equal(commands.length, 2);
  assert.partialDeepStrictEqual(commands, [
    { id: second.cmdId, name: "sleep", args: ["infinity"], cwd: "/tmp", exitCode: null },
    { id: first.cmdId, name: "echo", args: ["one"], cwd: "/vercel/sandbox", exitCode: 0 },
  ]);
  await rejectsWith(sandbox.getCommand(first.cmdId), 404, "not_found");
});
