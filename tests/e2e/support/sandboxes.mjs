// Short ways to do what most tests do with a sandbox.

import assert from "node:assert/strict";

import { Sandbox } from "@vercel/sandbox";

assert.ok(process.env.E2E_OFFLINE, "the SDK must run in a network namespace with no way out");

const AMPLE_TIMEOUT_MS = 60 * 60 * 1000;

/** Creates a sandbox through the SDK, and deletes it when the test ends. */
export async function createSandbox(context, server, params) {
  const sandbox = await Sandbox.create({ timeout: AMPLE_TIMEOUT_MS, ...params });
  // A whole file's hooks run after its server is down. The next file deletes those sandboxes.
  context.after(() => server.running && server.deleteSandbox(sandbox.name));
  return sandbox;
}

/** Runs a bash script, and gives `{exitCode, stdout, stderr, command}`. */
export async function attempt(sandbox, script, params) {
  const command = await sandbox.runCommand({ cmd: "bash", args: ["-c", script], ...params });
  return {
    exitCode: command.exitCode,
    stdout: await command.stdout(),
    stderr: await command.stderr(),
    command,
  };
}

/** Runs a bash script that must succeed, and gives its output without the last newline. */
export async function shell(sandbox, script, params) {
  const { exitCode, stdout, stderr } = await attempt(sandbox, script, params);
  assert.equal(exitCode, 0, `${script}\nended with ${exitCode}:\n${stdout}${stderr}`);
  return stdout.replace(/\n$/, "");
}

/** Starts a bash script without waiting for it. */
export function detach(sandbox, script, params) {
  return sandbox.runCommand({ cmd: "bash", args: ["-c", script], detached: true, ...params });
}

/** Script text that blocks until `openGate` is called, so that a test decides when a command goes on. */
export function gate(name = "gate") {
  return `until [ -e /tmp/${name} ]; do sleep 0.05; done`;
}

export function openGate(sandbox, name = "gate") {
  return sandbox.writeFiles([{ path: `/tmp/${name}`, content: Buffer.alloc(0) }]);
}

/** Follows a command's output until it holds `expected`, then drops the stream. Gives the output so far. */
export async function untilPrinted(command, expected) {
  const logs = command.logs();
  let output = "";
  for await (const { data } of logs) {
    output += data;
    if (output.includes(expected)) break;
  }
  logs.close();
  assert.ok(output.includes(expected), `the command ended without printing ${expected}:\n${output}`);
  return output;
}

/** The path of the routes for a sandbox's current session. */
export function sessionPath(sandbox) {
  return `/v2/sandboxes/sessions/${sandbox.currentSession().sessionId}`;
}

/** A command's record, which stays readable after its session has ended. */
export async function recordOf(server, command) {
  const { command: record } = await server.call(
    "GET",
    `/forkyard/v1/sessions/${command.sessionId}/commands/${command.cmdId}`,
  );
  return record;
}
