// A prepared sandbox under an engine that has its own kernel.

import assert from "node:assert/strict";
import { release } from "node:os";
import test from "node:test";

import { apiOf } from "../support/api.mjs";
import { METRICS_FLAGS, preparedCounts, untilPrepared } from "../support/prepared.mjs";
import { createSandbox, shell } from "../support/sandboxes.mjs";
import { startServer } from "../support/server.mjs";
import { ENGINE_FLAGS } from "./engine.mjs";

/** Call it once, at the top of a file. */
export async function testPrepared(engine) {
  const flags = [...ENGINE_FLAGS, ...METRICS_FLAGS, "--prepared", "1", "--prepared-memory", "1GiB"];
  const server = await startServer({ flags });

  test(`a prepared ${engine} sandbox has its own kernel, and its session pays for none of its start`, async (context) => {
    const params = { __engine: engine, resources: { vcpus: 1 }, env: { WHOSE: "mine" } };
    const cpuOf = async (sandbox) => {
      assert.notEqual(await shell(sandbox, "uname -r"), release());
      assert.equal(await shell(sandbox, "echo $WHOSE"), "mine");
      return (await apiOf(server).stop(sandbox.currentSession().sessionId)).session.activeCpuDurationMs;
    };
    const cold = await cpuOf(await createSandbox(context, server, params));
    await untilPrepared(server, 1);
    const prepared = await cpuOf(await createSandbox(context, server, params));
    assert.equal((await preparedCounts()).taken, 1);
    assert.ok(prepared < cold, `${prepared} ms of CPU against ${cold}`);
  });
}
