// Standard input is delivered once and in order, however requests are repeated.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import test from "node:test";

import { Sandbox as Sandbox3 } from "sandbox-3";

import { sha256 } from "./support/archives.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, gate, openGate, sessionPath, shell, untilPrinted } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);

/** Starts a script, and gives it with a function that sends one stdin request. */
async function start(script, attachStdin = true) {
  const path = `${sessionPath(sandbox)}/cmd`;
  const started = await server.call("POST", path, {
    json: { command: "bash", args: ["-c", script], attachStdin },
  });
  const send = ({ data, ...rest }) => {
    const json = { data: data && Buffer.from(data).toString("base64"), ...rest };
    return server.request("POST", `${path}/${started.command.id}/stdin`, { json });
  };
  return { command: await sandbox.getCommand(started.command.id), send };
}

function assertWritten({ status, text, json }, total) {
  assert.equal(status, 200, text);
  assert.equal(json.bytesWritten, total);
  assert.match(json.command.id, /^cmd_/);
}

test("without attachStdin a command reads end of file, and takes no input", async () => {
  assert.equal(await shell(sandbox, "wc -c"), "0");
  const { send } = await start("sleep infinity", false);
  assertRefusal(await send({ data: "x" }), 400, "command_stdin_unavailable");
});

test("the SDK pipes 3 MB of binary data to a waited command", async () => {
  const input = randomBytes(3_000_000);
  const handle = await Sandbox3.get({ name: sandbox.name });
  const command = await handle.runCommand({ cmd: "sha256sum", stdin: Readable.from([input]) });
  assert.equal(await command.stdout(), `${sha256(input)}  -\n`);
});

test("the SDK holds a conversation with a detached command", async () => {
  const handle = await Sandbox3.get({ name: sandbox.name });
  const command = await handle.runCommand({ cmd: "cat", stdin: true, detached: true });
  await command.writeStdin("question\n");
  await untilPrinted(command, "question");
  await command.writeStdin("answer\n");
  await command.closeStdin();
  assert.equal((await command.wait()).exitCode, 0);
  assert.equal(await command.stdout(), "question\nanswer\n");
});

test("bytes that were delivered before are skipped, even after a close", async () => {
  const { command, send } = await start(`cat; ${gate("repeats")}`);
  assertWritten(await send({}), 0);
  assertWritten(await send({ data: "abc", offset: 0 }), 3);
  assertWritten(await send({ data: "abc", offset: 0 }), 3);
  assertWritten(await send({ data: "bcde", offset: 1 }), 5);
  assertWritten(await send({ data: "f" }), 6);
  assertWritten(await send({}), 6);
  assertWritten(await send({ data: "g", offset: 6, close: true }), 7);
  assertWritten(await send({ data: "g", offset: 6, close: true }), 7);
  assertRefusal(await send({ data: "h", offset: 7 }), 400, "command_stdin_unavailable");
  await openGate(sandbox, "repeats");
  assert.equal(await command.stdout(), "abcdefg");
});

test("a gap, or a close short of the total, is a conflict that changes nothing", async () => {
  const { command, send } = await start("cat");
  assertWritten(await send({ data: "abc" }), 3);
  assertRefusal(await send({ data: "x", offset: 4 }), 409, "command_stdin_offset_mismatch");
  assertRefusal(await send({ offset: 2, close: true }), 409, "command_stdin_offset_mismatch");
  assertWritten(await send({ data: "d", offset: 3, close: true }), 4);
  assert.equal(await command.stdout(), "abcd");
});

test("a command that has closed its input, or has exited, takes no more", async () => {
  const { command, send } = await start(`exec <&-; echo closed; ${gate("closed")}`);
  await untilPrinted(command, "closed");
  assertRefusal(await send({ data: "x" }), 400, "command_stdin_unavailable");
  await openGate(sandbox, "closed");
  await command.wait();
  assertRefusal(await send({ data: "x" }), 404, "command_not_found_or_exited");
});

test("a command that does not read gets 504 with the total, and the same request then completes", async () => {
  const data = randomBytes(512 * 1024);
  const { command, send } = await start(`${gate("stalled")}; sha256sum`);
  const stalled = await send({ data, offset: 0, close: true });
  assert.equal(stalled.status, 504, stalled.text);
  assert.ok(stalled.json.error.bytesWritten < data.length, stalled.text);

  await openGate(sandbox, "stalled");
  assertWritten(await send({ data, offset: 0, close: true }), data.length);
  assert.equal(await command.stdout(), `${sha256(data)}  -\n`);
});
