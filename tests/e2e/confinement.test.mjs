// If a step of confinement fails, the sandbox or the server does not start.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import test from "node:test";

import { footprint, idleFootprint, keepersOf, statusOf } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

/** Has `call` fail with EIO in the keeper's children, and gives what ends that. */
async function refuseToKeeper(call) {
  const keeper = keepersOf(server).find((pid) => statusOf(pid).PPid === `${server.pid}`);
  const options = [
    "-f",
    "-qq",
    "-o/dev/null",
    `-etrace=${call}`,
    `-einject=${call}:error=EIO`,
    `-p${keeper}`,
  ];
  const tracer = spawn("strace", options, { stdio: "inherit" });
  const ended = once(tracer, "exit");
  await untilEqual(() => statusOf(keeper).TracerPid, `${tracer.pid}`);
  return () => tracer.kill() && ended;
}

for (const call of ["seccomp", "pivot_root", "sethostname"]) {
  test(`when the kernel refuses ${call}, a create fails and leaves nothing`, async (context) => {
    const idle = await idleFootprint(server);
    context.after(await refuseToKeeper(call));

    const reply = await server.request("POST", "/v2/sandboxes", { json: { projectId: server.projectId } });
    assertRefusal(reply, 500, "internal_error");
    assert.match(server.log.split("\n").slice(-5).join("\n"), /os error 5\b/);
    assert.deepEqual(await server.listSandboxes(), []);
    await untilEqual(() => footprint(server), idle);
  });
}

for (const call of ["seccomp", "pivot_root"]) {
  test(`when the kernel refuses ${call} to the server, it does not start`, async () => {
    const wrapper = join(server.home, `without-${call}`);
    await succeed(["cc", `-DCALL=SYS_${call}`, "-o", wrapper, "tests/e2e/programs/without-call.c"]);
    await server.down();
    server.prefix = [wrapper];
    await assert.rejects(server.start(), /ended while starting/);
    server.prefix = [];
    assert.match(server.log.trim().split("\n").at(-1), /os error 5\b/);
  });
}
