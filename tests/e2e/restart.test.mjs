// Sandboxes outlive their server. Only `forkyard down` ends them, and it gives everything back.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { sha256 } from "./support/archives.mjs";
import {
  isAlive,
  keepersOf,
  loopDevicesOf,
  mountsUnder,
  plantProcess,
  topCgroupsOf,
} from "./support/host.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { FORKYARD_BIN, execute } from "./support/programs.mjs";
import {
  createSandbox,
  detach,
  gate,
  openGate,
  recordOf,
  sessionPath,
  shell,
  untilPrinted,
} from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();

for (const signal of ["SIGTERM", "SIGINT", "SIGKILL"]) {
  test(`after ${signal} a new server has the same sessions, processes, output and key`, async (context) => {
    const sandbox = await createSandbox(context, server, { env: { SAVED: "yes" } });
    const stopped = await createSandbox(context, server);
    await shell(stopped, "echo kept >file");
    await stopped.stop();
    const finished = await detach(sandbox, "echo earlier; exit 3");
    await finished.wait();
    const running = await detach(sandbox, `echo before; ${gate()}; echo after; exit 7`);
    await untilPrinted(running, "before");
    const { token } = server;
    // An open stream must not keep the server from ending.
    const stream = await server.fetch("GET", `${sessionPath(sandbox)}/cmd/${running.cmdId}/logs`);
    const cut = stream.text().catch(() => {});

    assert.equal(await server.kill(signal), signal === "SIGKILL" ? null : 0);
    await cut;
    await server.start();
    assert.equal(server.token, token);
    const session = sandbox.currentSession();
    await openGate(session);
    assert.deepEqual([(await running.wait()).exitCode, await running.stdout()], [7, "before\nafter\n"]);
    assert.deepEqual([(await finished.wait()).exitCode, await finished.stdout()], [3, "earlier\n"]);
    assert.equal(await shell(session, "echo $SAVED"), "yes");
    assert.equal(await shell(stopped, "cat file"), "kept");
  });
}

test("output that flows while the server is killed again and again has no gap and no repeat", async (context) => {
  const sandbox = await createSandbox(context, server);
  const flow =
    "for ((n = 0; ; n += 5000)); do seq $n $((n + 4999)); sleep 0.02; [ -e /tmp/gate ] && break; done";
  const command = await detach(sandbox, `${flow} | tee copy`);
  await untilPrinted(command, "4999");
  for (let round = 0; round < 4; round++) await server.restart({ signal: "SIGKILL" });
  await openGate(sandbox);
  assert.equal((await command.wait()).exitCode, 0);
  assert.equal(`${sha256(await command.stdout())}  -`, await shell(sandbox, "sha256sum <copy"));
});

test("an exit and a deadline that came while no server ran are recorded by the next", async (context) => {
  const sandbox = await createSandbox(context, server);
  const pid = await plantProcess(server, sandbox.currentSession().sessionId);
  const expiring = await createSandbox(context, server, { timeout: 3000 });
  const { commands } = await server.call("GET", `${sessionPath(sandbox)}/cmd`);
  await server.kill("SIGKILL");
  process.kill(Number(pid), "SIGTERM");
  await until("the deadline to pass", () => Date.now() > expiring.expiresAt);
  await server.start();

  assert.equal((await (await sandbox.getCommand(commands[0].id)).wait()).exitCode, 143);
  await untilEqual(
    async () => (await server.call("GET", sessionPath(expiring))).session.stopReason,
    "timeout",
  );
});

test("a second server on the same data directory is refused, and harms nothing", async (context) => {
  const session = (await createSandbox(context, server)).currentSession();
  const second = await execute([
    FORKYARD_BIN,
    "serve",
    "--data-dir",
    server.dataDir,
    "--listen",
    "127.0.0.1:0",
  ]);
  assert.equal(second.status, 1);
  assert.ok(second.stderr.includes(server.dataDir), second.stderr);
  assert.equal(await shell(session, "echo alive"), "alive");
});

for (const state of ["runs", "was killed"]) {
  test(`down, while the server ${state}, releases everything and keeps the files`, async (context) => {
    const cgroups = await topCgroupsOf(server);
    const sandbox = await createSandbox(context, server);
    await shell(sandbox, "echo kept >file");
    const command = await detach(sandbox, "sleep infinity");
    const pids = [server.pid, ...keepersOf(server), await plantProcess(server, command.sessionId)];
    assert.equal((await loopDevicesOf(server)).length, 2);
    if (state === "was killed") await server.kill("SIGKILL");

    await server.down();
    assert.deepEqual([...pids.filter(isAlive), ...keepersOf(server)], []);
    assert.deepEqual(mountsUnder(server, process.pid), []);
    await untilEqual(() => cgroups.filter((group) => fs.existsSync(group)), []);
    await untilEqual(() => loopDevicesOf(server), []);
    await server.down();

    await server.start();
    assert.equal((await server.call("GET", sessionPath(sandbox))).session.status, "stopped");
    assert.partialDeepStrictEqual(await recordOf(server, command), {
      exitCode: 137,
      endReason: "session_stopped",
    });
    assert.equal(await shell(sandbox, "cat file"), "kept");
  });
}
