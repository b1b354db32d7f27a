// What the host runs short of is never put down to a sandbox's own limits.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { NEEDS_CGROUP_V1 } from "./hogs/host.mjs";
import { finish, start } from "./hogs/scripts.mjs";
import { runnerOf } from "./hogs/verdicts.mjs";
import { plantProcess } from "./support/host.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";
import { OURS } from "./support/teams.mjs";

const MIB = 1024 * 1024;

async function explainScript(holder, { name, session }, script) {
  await finish(holder, session, script);
  return holder.call("GET", `${OURS}/sandboxes/${name}/explanation`);
}

test("on a small host", async (context) => {
  const { server } = await startOnSmallDisk(context, "4G", [
    "--host-reserve",
    "256MiB",
    "--output-limit",
    "8GiB",
  ]);
  const holder = await runnerOf(server);
  context.afterEach(() => holder.deleteSandboxes());

  await context.test(
    "a kill at a limit above the sandbox's is the host's",
    { skip: NEEDS_CGROUP_V1 },
    async () => {
      const sandbox = await start(holder);
      const memberships = fs.readFileSync(
        `/proc/${await plantProcess(holder, sandbox.session)}/cgroup`,
        "utf8",
      );
      const slot = join("/sys/fs/cgroup/memory", /:memory:(.*\/forkyard-[^/]+\/\d+)/.exec(memberships)[1]);
      fs.writeFileSync(join(slot, "memory.limit_in_bytes"), `${64 * MIB}`);
      assert.equal(Number(fs.readFileSync(join(slot, "memory.limit_in_bytes"), "utf8")), 64 * MIB);
      const explanation = await explainScript(holder, sandbox, `printf -v text %${200 * MIB}s`);
      assert.equal(explanation.cause, "host_shortage", JSON.stringify(explanation));
      assert.match(explanation.inference, /The host ran out of memory/);
    },
  );

  await context.test("a full pool is named for a refused write, and for output that was cut", async () => {
    const sandbox = await start(holder);
    const write = await explainScript(holder, sandbox, "head -c 8G /dev/zero >large");
    assert.equal(write.cause, "storage_shortage", JSON.stringify(write));
    const output = await explainScript(holder, sandbox, "head -c 4G /dev/zero");
    assert.deepEqual(
      [output.cause, output.confidence],
      ["storage_shortage", "certain"],
      JSON.stringify(output),
    );
  });
});
