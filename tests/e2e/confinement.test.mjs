// If a step of confinement fails, the sandbox does not start.

import assert from "node:assert/strict";
import { join } from "node:path";
import test from "node:test";

import { footprint, idleFootprint } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

for (const call of ["seccomp", "pivot_root", "sethostname"]) {
  test(`when the kernel refuses ${call}, a create fails and leaves nothing`, async () => {
    const wrapper = join(server.home, `without-${call}`);
    await succeed(["cc", `-DCALL=SYS_${call}`, "-o", wrapper, "tests/e2e/programs/without-call.c"]);
    await server.down();
    server.prefix = [wrapper];
    await server.start();
    server.prefix = [];
    const idle = await idleFootprint(server);

    const reply = await server.request("POST", "/v2/sandboxes", { json: { projectId: server.projectId } });
    assertRefusal(reply, 500, "internal_error");
    assert.match(server.log.split("\n").slice(-5).join("\n"), /os error 5\b/);
    assert.deepEqual(await server.listSandboxes(), []);
    await untilEqual(() => footprint(server), idle);
  });
}
