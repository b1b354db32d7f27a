// A command's output stays readable after its session, for as long as the project says.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { DAY, apiOf } from "./support/api.mjs";
import { untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, detach, recordOf, untilPrinted } from "./support/sandboxes.mjs";
import { age, filesHolding, startClearedServer } from "./support/state.mjs";
import { records, textOf } from "./support/streams.mjs";

const server = await startClearedServer();
const api = apiOf(server);
test.afterEach(() => api.updateProject({ logRetention: DAY }));

/** Prints a secret that is in no argument, in a sandbox that keeps no disk. */
async function printSecret() {
  const secret = randomUUID();
  const sandbox = await Sandbox.create({ persistent: false });
  const { command } = await attempt(sandbox, "echo $SECRET; echo warning >&2", { env: { SECRET: secret } });
  return { secret, sandbox, command };
}

async function outputOf({ sessionId, cmdId }) {
  const response = await server.fetch("GET", `/forkyard/v1/sessions/${sessionId}/commands/${cmdId}/logs`);
  assert.equal(response.status, 200);
  const logs = await Array.fromAsync(records(response));
  return [textOf(logs, "stdout"), textOf(logs, "stderr")];
}

async function assertKept({ secret, command }) {
  assert.deepEqual(await outputOf(command), [`${secret}\n`, "warning\n"]);
  assert.equal((await filesHolding(server, secret)).length, 1);
}

async function assertRemoved({ secret, command }) {
  assertRefusal(await api.attempt.logs(command.sessionId, command.cmdId), 404, "not_found");
  await untilEqual(() => filesHolding(server, secret), []);
}

test("output is kept for 24 hours from the session's end, and the command's record for longer", async () => {
  assert.partialDeepStrictEqual((await api.project()).project, { id: server.projectId, logRetention: DAY });
  const printed = await printSecret();
  await printed.sandbox.stop();
  await assertKept(printed);
  await age(server, 0.9 * DAY);
  await assertKept(printed);
  await age(server, 0.2 * DAY);
  await assertRemoved(printed);
  assert.equal((await recordOf(server, printed.command)).exitCode, 0);
});

test("a command that a stop cut short keeps what it had printed", async () => {
  const sandbox = await Sandbox.create();
  const command = await detach(sandbox, "echo so far; sleep infinity");
  await untilPrinted(command, "so far");
  await sandbox.stop();
  assert.deepEqual(await outputOf(command), ["so far\n", ""]);
});

test("with a retention of zero, output is gone when the stop returns, and not before", async () => {
  await api.updateProject({ logRetention: 0 });
  await server.restart();
  assert.equal((await api.project()).project.logRetention, 0);
  const printed = await printSecret();
  await assertKept(printed);
  await printed.sandbox.stop();
  assert.deepEqual(await filesHolding(server, printed.secret), []);
  await assertRemoved(printed);
});

test("lowering the retention removes output that is already past it", async () => {
  const printed = await printSecret();
  await printed.sandbox.stop();
  await api.updateProject({ logRetention: 0 });
  await assertRemoved(printed);
});

test("deleting a sandbox removes the output of all its sessions", async () => {
  const printed = await printSecret();
  await printed.sandbox.snapshot();
  await api.resume(printed.sandbox.name);
  await printed.sandbox.delete();
  await assertRemoved(printed);
});

test("a held sandbox keeps its output past the retention", async () => {
  const printed = await printSecret();
  await api.hold(printed.sandbox.name);
  await age(server, 2 * DAY);
  await assertKept(printed);
  await api.release(printed.sandbox.name);
  assertRefusal(await api.attempt.logs(printed.command.sessionId, printed.command.cmdId), 404, "not_found");
});

test("a retention that is not a duration is refused", async () => {
  for (const logRetention of [-1, 1.5, "1d"]) {
    assertRefusal(await api.attempt.updateProject({ logRetention }), 400, "bad_request", "logRetention");
  }
  assert.equal((await api.project()).project.logRetention, DAY);
});

test("a hold keeps the output even when the retention is zero", async () => {
  await api.updateProject({ logRetention: 0 });
  const printed = await printSecret();
  await api.hold(printed.sandbox.name);
  await assertKept(printed);
});

test("a waited command is never answered with the 410 on which a client would run it again", async () => {
  const { sandbox, command } = await printSecret();
  await sandbox.stop();
  const path = `/v2/sandboxes/sessions/${command.sessionId}/cmd/${command.cmdId}`;
  assert.equal((await server.call("GET", path, { query: { wait: true } })).command.exitCode, 0);
  assert.equal((await server.request("GET", `${path}/logs`)).status, 200);
});
