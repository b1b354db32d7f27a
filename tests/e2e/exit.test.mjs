// A command's status is its own, however it ends and whoever is still listening.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { until } from "./support/poll.mjs";
import { assertRefusal, rejectsWith } from "./support/refusals.mjs";
import {
  attempt,
  createSandbox,
  detach,
  gate,
  openGate,
  recordOf,
  sessionPath,
  shell,
  untilPrinted,
} from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { records } from "./support/streams.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);

const HEADER_TIMEOUT_MS = 5000;

/** A `fetch` that gives up when a reply's headers are late, as undici's does after 300 s. */
async function impatientFetch(url, options) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), HEADER_TIMEOUT_MS);
  try {
    return await fetch(url, { ...options, signal: late.signal });
  } finally {
    clearTimeout(timer);
  }
}

test("a missing program exits 127 through a shell", async () => {
  const command = await sandbox.runCommand("sh", ["-c", "no-such-program"]);
  assert.equal(command.exitCode, 127);
  assert.match(await command.stderr(), /no-such-program: not found/);
});

test("a program that cannot be run is refused by name, and leaves no command", async () => {
  const listCommands = () => server.call("GET", `${sessionPath(sandbox)}/cmd`);
  const before = await listCommands();
  for (const cmd of ["no-such-program", "./missing", "/etc/passwd", "/tmp", "echo hello"]) {
    for (const detached of [false, true]) {
      await rejectsWith(sandbox.runCommand({ cmd, detached }), 400, "executable_not_found", cmd);
    }
  }
  assert.deepEqual(await listCommands(), before);
});

test("exit codes and deaths by signal are told apart", async () => {
  for (const [script, expected] of [
    ["exit 0", { exitCode: 0, endReason: "exit", signal: undefined }],
    ["exit 255", { exitCode: 255, endReason: "exit", signal: undefined }],
    ["exit 137", { exitCode: 137, endReason: "exit", signal: undefined }],
    ["kill -KILL $$", { exitCode: 137, endReason: "signal", signal: 9 }],
    ["kill -SEGV $$", { exitCode: 139, endReason: "signal", signal: 11 }],
    ["kill -PIPE $$", { exitCode: 141, endReason: "signal", signal: 13 }],
  ]) {
    const { command } = await attempt(sandbox, script);
    const { endReason, signal } = await recordOf(server, command);
    assert.deepEqual({ exitCode: command.exitCode, endReason, signal }, expected, script);
  }
});

test("a shell returns at once, while its background child lives and can still write to stdout", async () => {
  // More than a pipe holds, so the child would block if nobody read, and die if the pipe were closed.
  const child = `${gate("background")}; head -c 3000000 /dev/zero && touch /tmp/wrote`;
  assert.equal(await shell(sandbox, `(${child}) & echo started`), "started");
  await openGate(sandbox, "background");
  await until("the child to finish writing", () => sandbox.fs.exists("/tmp/wrote"));
});

test("a shell returns although its background child never stops printing", async () => {
  await shell(sandbox, "(while echo more; do :; done) & echo $! >/tmp/printer");
  await shell(sandbox, "kill $(cat /tmp/printer)");
});

test("a command that closes its output is still waited for", async () => {
  assert.equal((await attempt(sandbox, "exec >&- 2>&-; sleep 0.3; exit 5")).exitCode, 5);
});

test("a reader that drops its stream and attaches again gets the whole log and the status", async () => {
  const command = await detach(sandbox, `echo first; ${gate("reattach")}; echo second; exit 7`);
  await untilPrinted(command, "first");
  const again = await sandbox.getCommand(command.cmdId);
  assert.equal(again.exitCode, null);
  await openGate(sandbox, "reattach");
  assert.equal(await again.stdout(), "first\nsecond\n");
  assert.equal((await again.wait()).exitCode, 7);
});

test("a waited command outlives its connection", async () => {
  const connection = new AbortController();
  const json = {
    command: "sh",
    args: ["-c", `echo first; ${gate("cut")}; echo second; exit 7`],
    wait: true,
    logs: true,
  };
  const response = await server.fetch("POST", `${sessionPath(sandbox)}/cmd`, {
    json,
    signal: connection.signal,
  });
  const { value } = await response.body.getReader().read();
  connection.abort();

  const command = await sandbox.getCommand(/cmd_\w+/.exec(Buffer.from(value).toString())[0]);
  await openGate(sandbox, "cut");
  assert.equal((await command.wait()).exitCode, 7);
  assert.equal(await command.stdout(), "first\nsecond\n");
});

test("after a stop midway every listener gets an error or a signal status, never 0", async (context) => {
  const stopped = await createSandbox(context, server);
  // It would exit 0 if it were asked politely.
  const script = "trap 'exit 0' TERM HUP INT; echo first; while :; do sleep 0.05; done";
  const command = await detach(stopped, script);
  await untilPrinted(command, "first");
  const path = `${sessionPath(stopped)}/cmd`;
  const streams = [
    await server.fetch("GET", `${path}/${command.cmdId}/logs`),
    await server.fetch("POST", path, {
      json: { command: "sh", args: ["-c", script], wait: true, logs: true },
    }),
  ];
  const waiting = server.request("GET", `${path}/${command.cmdId}`, { query: { wait: true } });
  await stopped.stop();

  for (const stream of streams) {
    const last = (await Array.fromAsync(records(stream))).at(-1);
    assert.partialDeepStrictEqual(last, { stream: "error", data: { code: "sandbox_stream_closed" } });
  }
  const waited = await waiting;
  assert.ok(waited.json.command?.exitCode === 137 || [410, 422].includes(waited.status), waited.text);
  assertRefusal(await server.request("GET", `${path}/${command.cmdId}`), 410, "sandbox_stopped");
  assert.partialDeepStrictEqual(await recordOf(server, command), {
    exitCode: 137,
    endReason: "session_stopped",
  });
});

test("a command that is silent for longer than the client waits for headers gives its real status", async () => {
  const impatient = await Sandbox.get({ name: sandbox.name, fetch: impatientFetch });
  const script = `sleep ${HEADER_TIMEOUT_MS / 1000 + 2}; exit 7`;
  const detached = await detach(impatient, script);
  const [waited, finished, output] = await Promise.all([
    attempt(impatient, script),
    detached.wait(),
    detached.output(),
  ]);
  assert.deepEqual([waited.exitCode, finished.exitCode, output], [7, 7, ""]);
});
