// Sandboxes for running into limits, beside a neighbour that must not notice.

import assert from "node:assert/strict";
import test from "node:test";

import { limitsOf, plantProcess } from "./host.mjs";
import { createSandbox, detach, recordOf, shell } from "./sandboxes.mjs";
import { startServer } from "./server.mjs";

export const MIB = 1024 * 1024;
export const LIMITS = { cpus: 1, memory: 128 * MIB, processes: 64 };

/** Starts a server with small limits. After each test, a neighbouring sandbox must be unharmed. */
export async function startLimitedServer(flags) {
  const server = await startServer({
    flags: ["--memory-per-vcpu", "128MiB", "--max-processes", "64", ...flags],
  });
  const neighbour = (await createSandbox(test, server)).currentSession();
  const resident = await detach(neighbour, "sleep infinity");
  test.afterEach(async () => {
    await assertWorking(neighbour);
    assert.equal((await recordOf(server, resident)).exitCode, null);
  });
  return server;
}

/** Creates a sandbox of one vCPU, and confirms on the host that its limits are in force. */
export async function createLimited(context, server) {
  const sandbox = await createSandbox(context, server, { resources: { vcpus: 1 } });
  assert.deepEqual(limitsOf(await plantProcess(server, sandbox.currentSession().sessionId)), LIMITS);
  return sandbox;
}

/** Takes a session, since a sandbox would hide a dead one by resuming. */
export async function assertWorking(session) {
  await session.writeFiles([{ path: "sign", content: "alive" }]);
  assert.equal(await shell(session, "cat sign"), "alive");
}
