// A terminal and a preview on cgroup v2, where the agent starts a terminal's program in another way.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import test from "node:test";

import { installApp, startApp } from "../e2e/ingress/guest.mjs";
import { Terminal } from "../e2e/ingress/terminal.mjs";
import { assertEchoes } from "../e2e/ingress/visitor.mjs";
import { isAlive, limitsOf, plantProcess } from "../e2e/support/host.mjs";
import { until } from "../e2e/support/poll.mjs";
import { execute } from "../e2e/support/programs.mjs";
import { createSandbox, sessionPath } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server, { ports: [3000] });

async function open(script) {
  const ticket = await server.call("POST", `${sessionPath(sandbox)}/interactive`, { json: {} });
  return Terminal.open(ticket, { command: "bash", args: ["-c", script], cols: 132, rows: 43 });
}

test("a terminal has its size, input, sudo and exit code", async () => {
  const terminal = await open("stty size; read -r line; echo $line $(sudo id -u); exit 7");
  await terminal.shows("43 132");
  terminal.type("typed\r");
  assert.deepEqual(await terminal.end(), { output: "43 132\r\ntyped\r\ntyped 0\r\n", code: 7 });
});

test("a terminal's program is held to the sandbox's limits, and ends with its connection", async () => {
  const name = randomUUID();
  const terminal = await open(`exec -a ${name} sleep infinity`);
  const pid = await until("the program", async () =>
    (await execute(["pgrep", "-f", `^${name}`])).stdout.trim(),
  );
  assert.deepEqual(limitsOf(pid), limitsOf(await plantProcess(server, sandbox.currentSession().sessionId)));
  terminal.socket.terminate();
  await until("the program to end", () => !isAlive(pid));
});

test("a preview carries requests and WebSockets", async () => {
  await installApp(sandbox);
  await startApp(server, sandbox, [3000]);
  await assertEchoes(sandbox.domain(3000));
});
