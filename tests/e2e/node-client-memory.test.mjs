// The `memory` options of the `forkyard` package's client, against a real server with gVisor.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";
import { Forkyard } from "forkyard";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { GVISOR } from "./support/memory.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer({ flags: ENGINE_FLAGS });
const forkyard = new Forkyard();
test.afterEach(() => server.deleteSandboxes());

const PORT = 3000;
/** Its token is only in its memory, and is another each time that it starts. */
const PROGRAM = `const token = crypto.randomUUID(); http.createServer((_, reply) => reply.end(token)).listen(${PORT})`;
const SETTINGS = {
  ...GVISOR,
  __services: [{ name: "token", command: "node", args: ["-e", PROGRAM], port: PORT }],
};

async function tokenOf({ name }) {
  await forkyard.waitForPort(name, PORT, { timeout: 180_000 });
  return shell(await Sandbox.get({ name }), `curl --silent --fail 127.0.0.1:${PORT}`);
}

test("forks have their source's memory only when they ask for it", async (context) => {
  const source = await createSandbox(context, server, SETTINGS);
  const token = await tokenOf(source);
  const forks = [
    await forkyard.fork(source, { memory: true }),
    ...(await forkyard.forkMany(source, 2, { memory: true })),
    await Sandbox.fork({ sourceSandbox: source.name, __memory: true }),
  ];
  assert.deepEqual(await Promise.all(forks.map(tokenOf)), Array(4).fill(token));
  assert.notEqual(await tokenOf(await forkyard.fork(source, { live: true })), token);
});

test("a stop keeps memory, which a resume or a fork may leave behind", async (context) => {
  const sandbox = await createSandbox(context, server, SETTINGS);
  const token = await tokenOf(sandbox);
  assert.equal((await forkyard.stop(sandbox, { memory: true })).status, "stopped");
  assert.notEqual(await tokenOf(await forkyard.fork(sandbox, { memory: false })), token);
  assert.equal(await tokenOf(await forkyard.resume(sandbox)), token);

  await forkyard.stop(sandbox, { memory: true });
  assert.notEqual(await tokenOf(await forkyard.resume(sandbox, { memory: false })), token);
});

test("a checkpoint is rolled back to, with its memory or without", async (context) => {
  const sandbox = await createSandbox(context, server, SETTINGS);
  const token = await tokenOf(sandbox);
  const checkpoint = await forkyard.checkpoint(sandbox, { memory: true });
  assert.ok(checkpoint.memoryBytes > 0);
  assert.notEqual(await tokenOf(await forkyard.rollback(sandbox, checkpoint, { memory: false })), token);
  assert.equal(await tokenOf(await forkyard.rollback(sandbox, checkpoint)), token);
});

test("the sandboxes of a template with memory carry on its service", async (context) => {
  const recipe = { sandbox: SETTINGS, steps: [{ command: "true" }] };
  const { snapshotId } = await forkyard.buildTemplate("warm", recipe, { memory: true });
  const source = { type: "snapshot", snapshotId };
  const newToken = async (params) => tokenOf(await createSandbox(context, server, { source, ...params }));
  const token = await newToken();
  assert.equal(await newToken(), token);
  assert.notEqual(await newToken({ __memory: false }), token);
});

test("another engine refuses to keep memory, and runs on", async (context) => {
  const sandbox = await createSandbox(context, server, { __engine: "container" });
  await assert.rejects(forkyard.stop(sandbox, { memory: true }), { status: 400, code: "not_supported" });
  assert.equal((await Sandbox.get({ name: sandbox.name, resume: false })).status, "running");
});
