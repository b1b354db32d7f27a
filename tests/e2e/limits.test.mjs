// Limits on CPU, memory, processes, output, uploads and time hold, and harm neither agent nor neighbour.

import assert from "node:assert/strict";
import test from "node:test";

import { isAlive, plantProcess } from "./support/host.mjs";
import { LIMITS, MIB, assertWorking, createLimited, startLimitedServer } from "./support/limited.mjs";
import { until } from "./support/poll.mjs";
import { rejectsWith } from "./support/refusals.mjs";
import {
  attempt,
  createSandbox,
  detach,
  recordOf,
  sessionPath,
  shell,
  untilPrinted,
} from "./support/sandboxes.mjs";
import { records, textOf } from "./support/streams.mjs";

const server = await startLimitedServer([
  "--output-limit",
  "1MiB",
  "--upload-limit",
  "8MiB",
  "--max-timeout",
  "2h",
]);

// Every hog is finite, so a limit that fails costs the host little.
const ALLOCATE = `python3 -c 'b"x" * ${3 * LIMITS.memory}'`;

test("one vCPU is one CPU's time, even for busy processes that widen their own affinity", async (context) => {
  const sandbox = await createLimited(context, server);
  assert.equal(await shell(sandbox, "nproc"), "1");
  const burn = `
import os, time
os.sched_setaffinity(0, range(1024))
while time.process_time() < 1: pass`;
  const { command, stderr } = await attempt(sandbox, `for i in 1 2 3; do python3 -c '${burn}' & done; wait`);
  assert.equal(stderr, "");
  assert.ok(command.durationMs >= 2700, `3 s of CPU time took ${command.durationMs} ms`);
  await sandbox.stop();
  assert.ok(sandbox.activeCpuUsageMs >= 3000, `the session was charged ${sandbox.activeCpuUsageMs} ms`);
});

for (const [who, script, sudo] of [
  ["a command", `exec ${ALLOCATE}`, false],
  ["a command of root's", `exec ${ALLOCATE}`, true],
  ["a shell's child", `${ALLOCATE}; exit $?`, false],
]) {
  test(`${who} that allocates past the limit dies alone, with the reason recorded`, async (context) => {
    const sandbox = await createLimited(context, server);
    const bystander = await detach(sandbox, "sleep infinity");
    const { command } = await attempt(sandbox, script, { sudo });
    assert.partialDeepStrictEqual(await recordOf(server, command), { exitCode: 137, endReason: "memory" });
    assert.equal((await recordOf(server, bystander)).exitCode, null);
    await assertWorking(sandbox.currentSession());

    await bystander.kill("SIGKILL");
    await bystander.wait();
    assert.equal((await recordOf(server, bystander)).endReason, "signal");
  });
}

test("most of the memory is usable, and a shell that outlives its greedy child ends as it chooses", async (context) => {
  const sandbox = await createLimited(context, server);
  await shell(sandbox, `python3 -c 'b"x" * ${0.75 * LIMITS.memory}'`);
  const { command } = await attempt(sandbox, `${ALLOCATE}; exit 0`);
  assert.partialDeepStrictEqual(await recordOf(server, command), { exitCode: 0, endReason: "exit" });
});

test("shared memory counts towards the limit, and the agent survives its filling", async (context) => {
  const sandbox = await createLimited(context, server);
  const fill = `
import os
file = os.memfd_create("fill")
for _ in range(${(3 * LIMITS.memory) / MIB}): os.write(file, bytes(${MIB}))`;
  const command = await sandbox.runCommand("python3", ["-c", fill]);
  assert.partialDeepStrictEqual(await recordOf(server, command), { exitCode: 137, endReason: "memory" });
  await assertWorking(sandbox.currentSession());
});

test("forks fail at the process limit, where files and kill still work, and then commands start again", async (context) => {
  const sandbox = await createLimited(context, server);
  const session = sandbox.currentSession();
  const bomb = `
import os
for count in range(${4 * LIMITS.processes}):
    try: os.posix_spawn("/bin/sleep", ["sleep", "infinity"], {})
    except BlockingIOError: break
print(count, "started", flush=True)
os.wait()`;
  const command = await session.runCommand({
    cmd: "python3",
    args: ["-c", bomb],
    sudo: true,
    detached: true,
  });
  const started = parseInt(await untilPrinted(command, "started"));
  assert.ok(started < LIMITS.processes && started > LIMITS.processes - 8, `${started} processes started`);

  await session.writeFiles([{ path: "note", content: "full" }]);
  assert.equal(String(await session.readFileToBuffer({ path: "note" })), "full");
  await command.kill("SIGKILL");
  assert.equal((await command.wait()).exitCode, 137);
  await until("room for a command", async () => {
    const json = { command: "true" };
    const { status, text } = await server.request("POST", `${sessionPath(sandbox)}/cmd`, { json });
    assert.ok(status < 500, text);
    return status === 200;
  });
  await assertWorking(session);
});

test("output past the limit ends in an error record, while the command's exit is still recorded", async (context) => {
  const sandbox = await createLimited(context, server);
  const command = await detach(sandbox, "seq 3000000; exit 7");
  assert.equal((await command.wait()).exitCode, 7);
  assert.equal((await recordOf(server, command)).endReason, "exit");

  const logs = await Array.fromAsync(
    records(await server.fetch("GET", `${sessionPath(sandbox)}/cmd/${command.cmdId}/logs`)),
  );
  assert.partialDeepStrictEqual(logs.at(-1), { stream: "error", data: { code: "output_limit_exceeded" } });
  const kept = textOf(logs, "stdout");
  assert.ok(kept.length > MIB / 2 && kept.length <= MIB, `${kept.length} bytes were kept`);
  assert.ok(
    kept
      .split("\n")
      .slice(0, -1)
      .every((line, index) => line === `${index + 1}`),
    "the kept part has gaps",
  );
  await assert.rejects(attempt(sandbox, "seq 300000"), { code: "output_limit_exceeded" });
  assert.equal((await attempt(sandbox.currentSession(), "exit 3")).exitCode, 3);

  await sandbox.stop();
  assert.equal(
    await shell(sandbox, "echo a new session has a new allowance"),
    "a new session has a new allowance",
  );
});

test("an upload is limited by its unpacked size, in one file or in many", async (context) => {
  const sandbox = await createLimited(context, server);
  const zeros = (count, size) =>
    Array.from({ length: count }, (_, index) => ({ path: `zeros/${index}`, content: Buffer.alloc(size) }));
  await sandbox.writeFiles(zeros(1, 7 * MIB));
  await rejectsWith(sandbox.writeFiles(zeros(1, 40 * MIB)), 413, "payload_too_large");
  await rejectsWith(sandbox.writeFiles(zeros(40, MIB)), 413, "payload_too_large");
  assert.ok(parseInt(await shell(sandbox, "du --bytes zeros")) <= 9 * MIB);
  await assertWorking(sandbox.currentSession());
});

test("a session's deadline ends its processes, and no session may ask for more than the maximum", async (context) => {
  await rejectsWith(
    createSandbox(context, server, { timeout: 2 * 3_600_000 + 1 }),
    400,
    "bad_request",
    "timeout",
  );
  const sandbox = await createSandbox(context, server, { timeout: 10_000 });
  const pid = await plantProcess(server, sandbox.currentSession().sessionId);
  const command = await detach(sandbox, "trap '' TERM; sleep infinity", { sudo: true });
  await until(
    "the deadline",
    async () => (await server.call("GET", sessionPath(sandbox))).session.status === "stopped",
  );
  assert.equal(isAlive(pid), false);
  assert.partialDeepStrictEqual(await recordOf(server, command), {
    exitCode: 137,
    endReason: "session_timeout",
  });
});
