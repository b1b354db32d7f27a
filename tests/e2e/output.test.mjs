// A command's output reaches every reader whole, live and on replay.

import assert from "node:assert/strict";
import test from "node:test";

import { sha256 } from "./support/archives.mjs";
import {
  attempt,
  createSandbox,
  detach,
  gate,
  openGate,
  sessionPath,
  shell,
  untilPrinted,
} from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { records, textOf } from "./support/streams.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);

const NUMBERED_LINES = 2_700_000;

/** The same command through a new handle, which has no output cached. */
function replay(command) {
  return sandbox.getCommand(command.cmdId);
}

function post(body) {
  return server.fetch("POST", `${sessionPath(sandbox)}/cmd`, { json: body });
}

for (const [character, cut] of [
  ["é", 1],
  ["€", 1],
  ["€", 2],
  ["😀", 3],
]) {
  test(`${character} written in two parts, cut after byte ${cut}, stays one character on both streams`, async () => {
    const program = `
import os, sys, time
character = "${character}".encode()
for part in character[:${cut}], character[${cut}:]:
    os.write(1, part); os.write(2, part); time.sleep(0.2)
for stream in sys.stdout, sys.stderr:
    stream.buffer.write(character * 100_000)`;
    const live = await sandbox.runCommand("python3", ["-c", program]);
    for (const command of [live, await replay(live)]) {
      assert.ok((await command.stdout()) === character.repeat(100_001), "stdout differs");
      assert.ok((await command.stderr()) === character.repeat(100_001), "stderr differs");
    }
  });
}

for (const [what, format, expected] of [
  ["text with no final newline", "hello", "hello"],
  ["no output at all", "", ""],
  ["blank lines and carriage returns", "\\n\\na\\r\\nb\\r\\n\\n", "\n\na\r\nb\r\n\n"],
  ["NUL, escape and quote characters", '\\0a\\033[0m"\\\\\\177', '\0a\x1b[0m"\\\x7f'],
  ["Unicode line separators", "\u2028\u2029\ufeff", "\u2028\u2029\ufeff"],
  ["text that looks like a record", '{"command":{"exitCode":9}}\\n', '{"command":{"exitCode":9}}\n'],
  ["an invalid byte, as U+FFFD", "a\\377b", "a\ufffdb"],
  ["a character cut off by the exit, as U+FFFD", "a\\342\\202", "a\ufffd"],
]) {
  test(`output is exact for ${what}`, async () => {
    const live = await sandbox.runCommand("printf", [format]);
    assert.equal(live.exitCode, 0);
    assert.equal(await live.output(), expected);
    assert.equal(await (await replay(live)).output(), expected);
  });
}

test("part of a line arrives while the command still runs", async () => {
  const command = await detach(sandbox, `printf 'Name: '; ${gate("prompt")}; printf done`);
  assert.equal(await untilPrinted(command, "Name: "), "Name: ");
  await openGate(sandbox, "prompt");
  assert.equal(await command.stdout(), "Name: done");
});

test("a stalled reader of 20 MB holds up neither the command nor a fast reader, and misses nothing", async () => {
  const expected = await shell(sandbox, `seq ${NUMBERED_LINES} | sha256sum | cut -d' ' -f1`);
  const command = await detach(sandbox, `${gate("flood")}; seq ${NUMBERED_LINES}`);
  const slow = await server.fetch("GET", `${sessionPath(sandbox)}/cmd/${command.cmdId}/logs`);
  const fast = command.stdout();
  await openGate(sandbox, "flood");

  assert.ok((await fast).length > 20_000_000);
  assert.equal(sha256(await fast), expected);
  assert.equal((await command.wait()).exitCode, 0);
  assert.equal(sha256(textOf(await Array.fromAsync(records(slow)), "stdout")), expected);
});

test("200 detached commands each keep their output for every later reader", async () => {
  const numbers = Array.from({ length: 200 }, (_, number) => number);
  const start = (number) => sandbox.runCommand({ cmd: "echo", args: [`line ${number}`], detached: true });
  const commands = await Promise.all(numbers.map(start));
  for (const [number, command] of commands.entries()) {
    assert.equal((await command.wait()).exitCode, 0);
    assert.equal(await command.stdout(), `line ${number}\n`);
    assert.equal(await (await replay(command)).stdout(), `line ${number}\n`);
  }
});

test("a waited command's stream is its record, its output in ASCII, and its record again", async () => {
  const response = await post({
    command: "sh",
    args: ["-c", "echo €; echo no >&2; exit 3"],
    wait: true,
    logs: true,
  });
  assert.equal(response.headers.get("content-type"), "application/x-ndjson");
  assert.match(await response.clone().text(), /^[\n -~]+$/);

  const [first, ...logs] = await Array.fromAsync(records(response));
  const last = logs.pop();
  assert.match(first.command.id, /^cmd_\w{28}$/);
  assert.equal(first.command.exitCode, null);
  assert.deepEqual([textOf(logs, "stdout"), textOf(logs, "stderr")], ["€\n", "no\n"]);
  assert.partialDeepStrictEqual(last.command, {
    id: first.command.id,
    name: "sh",
    exitCode: 3,
    endReason: "exit",
  });
  assert.ok(Number.isInteger(last.command.durationMs));
});

test("a waited command's stream has no output unless it is asked for", async () => {
  const stream = await Array.fromAsync(records(await post({ command: "echo", args: ["hi"], wait: true })));
  assert.deepEqual(
    stream.map(({ command }) => command?.exitCode),
    [null, 0],
  );
});

test("a command can reopen its own output by name", async () => {
  const { stdout, stderr, exitCode } = await attempt(sandbox, "echo out >/dev/stdout; echo err >/dev/stderr");
  assert.deepEqual({ stdout, stderr, exitCode }, { stdout: "out\n", stderr: "err\n", exitCode: 0 });
});
