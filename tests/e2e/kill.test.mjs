// Signals and timeouts reach the right processes, and the dead are reaped.

import assert from "node:assert/strict";
import test from "node:test";

import { until } from "./support/poll.mjs";
import { rejectsWith } from "./support/refusals.mjs";
import { attempt, createSandbox, detach, recordOf, shell, untilPrinted } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);

const SHELL_WITH_CHILDREN = "sleep infinity & first=$!; sleep infinity & echo $first $! ready; wait";

/** Starts a shell with two children, and gives it with their process ids. */
async function startFamily(params) {
  const command = await detach(sandbox, SHELL_WITH_CHILDREN, params);
  return { command, children: (await untilPrinted(command, "ready")).match(/\d+/g) };
}

async function countAlive(pids) {
  return Number(await shell(sandbox, `ls -d ${pids.map((pid) => `/proc/${pid}`).join(" ")} | wc -l`));
}

function untilGone(pids) {
  return until("the children to end", async () => (await countAlive(pids)) === 0);
}

for (const sudo of [false, true]) {
  test(`SIGKILL ends a shell and its children${sudo ? ", also under sudo" : ""}`, async () => {
    const { command, children } = await startFamily({ sudo });
    await command.kill("SIGKILL");
    assert.equal((await command.wait()).exitCode, 137);
    assert.partialDeepStrictEqual(await recordOf(server, command), { endReason: "signal", signal: 9 });
    await untilGone(children);
  });
}

test("a timeout ends a detached shell and its children, with nobody waiting", async () => {
  const { command, children } = await startFamily({ timeoutMs: 3000 });
  await untilGone(children);
  assert.equal((await command.wait()).exitCode, 137);
  assert.equal((await recordOf(server, command)).endReason, "command_timeout");
});

test("a timeout ends a waited shell that ignores SIGTERM, and keeps its output", async () => {
  const { exitCode, stdout, command } = await attempt(sandbox, `trap '' TERM; ${SHELL_WITH_CHILDREN}`, {
    timeoutMs: 3000,
  });
  assert.equal(exitCode, 137);
  assert.ok(command.durationMs >= 2900, `it ran for ${command.durationMs} ms`);
  assert.equal((await recordOf(server, command)).endReason, "command_timeout");
  await untilGone(stdout.match(/\d+/g));
});

test("a command that ends in time is not blamed on its timeout", async () => {
  const { command } = await attempt(sandbox, "kill -KILL $$", { timeoutMs: 600_000 });
  assert.equal((await recordOf(server, command)).endReason, "signal");
});

test("any other signal reaches the process alone", async () => {
  const { command, children } = await startFamily();
  await command.kill("SIGTERM");
  assert.equal((await command.wait()).exitCode, 143);
  assert.equal(await countAlive(children), 2);
});

test("a program can handle the signal and choose its own status", async () => {
  const command = await detach(
    sandbox,
    "trap 'echo bye; exit 3' INT; echo ready; while :; do sleep 0.05; done",
  );
  await untilPrinted(command, "ready");
  await command.kill("SIGINT");
  assert.equal((await command.wait()).exitCode, 3);
  assert.equal(await command.stdout(), "ready\nbye\n");
});

test("SIGKILL spares other commands, and a second one finds nothing", async () => {
  const [victim, bystander] = [await startFamily(), await startFamily()];
  await victim.command.kill("SIGKILL");
  await victim.command.wait();
  await rejectsWith(victim.command.kill("SIGKILL"), 404, "command_not_found_or_exited");
  assert.equal(await countAlive(bystander.children), 2);
});

test("500 orphans leave no zombies, and commands still start", async () => {
  await shell(sandbox, "for i in $(seq 500); do (true &); done");
  await until("the orphans to be reaped", async () => {
    const states = await shell(sandbox, "cat /proc/[0-9]*/status 2>/dev/null | grep ^State:");
    return !states.includes("zombie");
  });
  assert.equal(await shell(sandbox, "echo alive"), "alive");
});

test("a command that kills every process it can leaves the sandbox working", async () => {
  await attempt(sandbox, "kill -KILL -1; for signal in TERM INT STOP KILL; do kill -$signal 1; done", {
    sudo: true,
  });
  assert.equal(await shell(sandbox.currentSession(), "echo alive"), "alive");
});
