// A sandbox whose processes are killed from the host is stopped, and a persistent one keeps its files.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, keptSnapshots } from "./support/api.mjs";
import { isAlive, keepersOf, topCgroupsOf } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { detach, gate, openGate, recordOf, shell, untilPrinted } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, clear, noteIdle, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer();
const api = apiOf(server);

/** The processes of all of this server's sandboxes, by their own cgroups. */
async function guestProcesses() {
  const [top] = await topCgroupsOf(server);
  const lists = fs.globSync("*/**/cgroup.procs", { cwd: top });
  return lists.flatMap((list) => fs.readFileSync(join(top, list), "utf8").split("\n").filter(Boolean));
}

async function killAll(pids) {
  assert.notEqual(pids.length, 0);
  for (const pid of pids) {
    try {
      process.kill(Number(pid), "SIGKILL");
    } catch (error) {
      // PID 1 takes the others along.
      if (error.code !== "ESRCH") throw error;
    }
  }
  await untilEqual(() => pids.filter(isAlive), []);
}

async function whileNoServerRuns(action) {
  await server.kill("SIGKILL");
  await action();
  await server.start();
}

for (const [when, around] of [
  ["while the server runs", (action) => action()],
  ["while no server runs", whileNoServerRuns],
]) {
  test(`a persistent sandbox that is killed ${when} resumes with its files`, async () => {
    const untilIdle = await noteIdle(server);
    const sandbox = await Sandbox.create({ env: { SAVED: "yes" } });
    const command = await detach(
      sandbox,
      "exec 3>open; echo unflushed >&3; echo written; exec sleep infinity",
    );
    await untilPrinted(command, "written");
    const pids = await guestProcesses();
    await around(() => killAll(pids));

    await untilEqual(async () => (await api.get(sandbox.name)).sandbox.status, "stopped");
    assert.equal((await api.session(command.sessionId)).session.stopReason, "exited");
    const { exitCode } = await recordOf(server, command);
    assert.ok(exitCode > 0, `the command ended with ${exitCode}`);
    assert.match(await api.logs(command.sessionId, command.cmdId), /written/);
    const [snapshot] = await keptSnapshots(server);
    assert.ok(!snapshot.recovered, "no write was at risk");
    assert.equal(await shell(sandbox, "echo $(cat open) $SAVED"), "unflushed yes");
    await clear(server);
    await untilIdle();
  });

  test(`an ephemeral sandbox that is killed ${when} is dropped, and its neighbour runs on`, async () => {
    const { sandbox } = await api.create({ persistent: false });
    const pids = await guestProcesses();
    const neighbour = (await Sandbox.create()).currentSession();
    await around(() => killAll(pids));

    await untilEqual(async () => (await api.get(sandbox.name)).sandbox.status, "stopped");
    assertRefusal(await api.attempt.resume(sandbox.name), 400, "snapshot_not_found");
    await assertVolumesMatchRecords(server);
    assert.equal(await shell(neighbour, "echo alive"), "alive");
  });
}

test("a command and its output survive the death of both the keeper and the server", async () => {
  const session = (await Sandbox.create()).currentSession();
  const command = await detach(session, `echo before; ${gate()}; echo after; exit 7`);
  await untilPrinted(command, "before");
  const keepers = keepersOf(server);
  process.kill(server.pid, "SIGSTOP");
  await killAll(keepers);
  await server.restart({ signal: "SIGKILL" });
  await openGate(session);
  assert.deepEqual([(await command.wait()).exitCode, await command.stdout()], [7, "before\nafter\n"]);
});
