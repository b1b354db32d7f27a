// Commands over plain HTTP, for tests in which the SDK must not resume a sandbox or retry.

import assert from "node:assert/strict";

import { apiOf } from "./api.mjs";
import { printedIn } from "./streams.mjs";

/** Runs a bash script that must succeed in a session, and gives its output. */
export async function runIn(server, sessionId, script, params) {
  const api = apiOf(server);
  const { command } = await api.run(sessionId, { command: "bash", args: ["-c", script], ...params });
  const { exitCode } = await waitFor(server, sessionId, command.id);
  const output = await outputOf(server, sessionId, command.id);
  assert.equal(exitCode, 0, `${script}\nended with ${exitCode}:\n${output}`);
  return output.trimEnd();
}

export async function waitFor(server, sessionId, commandId) {
  const path = `/v2/sandboxes/sessions/${sessionId}/cmd/${commandId}`;
  return (await server.call("GET", path, { query: { wait: true } })).command;
}

/** All that a command prints, until it ends. */
export async function outputOf(server, sessionId, commandId) {
  const response = await server.fetch("GET", `/v2/sandboxes/sessions/${sessionId}/cmd/${commandId}/logs`);
  if (response.status !== 200) assert.fail(`the logs answered ${response.status}: ${await response.text()}`);
  return printedIn(response);
}
