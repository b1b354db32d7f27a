/** Sandboxes that wait: paused, or as saved memory. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { shared } from "../bench.mjs";
import { PAUSE_MS, compare, timed, until } from "../measure.mjs";
import { cpuSecondsOf, sandboxCpuSeconds } from "../ours/processes.mjs";
import { count, figure } from "../report/format.mjs";

/** @import { Bench } from "../bench.mjs" */

const GVISOR = { __engine: "gvisor" };
const HOLDER =
  "import os, sys, time; data = os.urandom(int(sys.argv[1])); open('/tmp/full', 'w').close(); time.sleep(1e6)";

/** A sandbox with a process that holds random bytes, and a way to time `dd` of as many into the pool. */
const holding = shared(async (/** @type {Bench} */ bench) => {
  const { forkyard, server, shell, sizes } = bench;
  const sandbox = await forkyard.create(GVISOR);
  const holder = await forkyard.launch(sandbox, ["python3", "-c", HOLDER, `${sizes.memoryBytes}`]);
  await until("the memory to be filled", async () =>
    (await forkyard.run(sandbox, ["ls", "/tmp"])).includes("full"),
  );
  assert.ok(await forkyard.isRunning(holder));

  const source = join(bench.scratch, "random");
  await shell.run([
    "dd",
    "status=none",
    "if=/dev/urandom",
    `of=${source}`,
    "bs=1MB",
    `count=${sizes.memoryBytes / 1e6}`,
  ]);
  const copy = async () => {
    const target = join(server.pool, "copy");
    await shell.run(["dd", "status=none", `if=${source}`, "of=/dev/null", "bs=1M"]);
    const elapsed = await shell.run(["dd", "status=none", `if=${source}`, `of=${target}`, "bs=1M"]);
    await shell.run(["rm", target]);
    await bench.settle();
    return elapsed;
  };
  return { sandbox, copy, size: `${count(sizes.memoryBytes / 1e6)} MB` };
});

/** @type {import("../rows.mjs").Group} */
export const sleepRows = {
  async wake({ forkyard, sizes }) {
    const sandbox = await forkyard.create();
    const command = () => timed(() => forkyard.run(sandbox, ["true"]));
    const times = await compare(sizes, {
      rounds: 100,
      ours: () =>
        forkyard
          .pause(sandbox)
          .then(() => sleep(PAUSE_MS))
          .then(command),
      theirs: command,
    });
    return [{ work: "A command in a paused sandbox", peer: "ours when awake", target: 1 / 1.5, ...times }];
  },

  async "memory-save"(bench) {
    const { forkyard, server } = bench;
    const { sandbox, copy, size } = await holding(bench);
    const syncing = async () => 1000 * (await server.metric("memory_seconds_sum", 'step="sync"'));
    const times = await compare(bench.sizes, {
      rounds: 7,
      async ours() {
        const [before, start] = [await syncing(), performance.now()];
        const snapshot = await forkyard.checkpoint(sandbox, { __memory: true });
        const elapsed = performance.now() - start - ((await syncing()) - before);
        await forkyard.removeSnapshot(snapshot);
        await bench.settle();
        return elapsed;
      },
      theirs: copy,
    });
    return [
      { work: `Checkpoint with ${size} of memory, but for syncing`, peer: "`dd`", target: 1 / 1.5, ...times },
    ];
  },

  async "memory-restore"(bench) {
    const { forkyard } = bench;
    const { sandbox, copy, size } = await holding(bench);
    const source = { type: "snapshot", snapshotId: await forkyard.checkpoint(sandbox, { __memory: true }) };
    const start = (/** @type {object} */ settings) =>
      forkyard
        .timeToFirstCommand(() => forkyard.create({ persistent: false, ...settings }))
        .finally(() => bench.settle());
    const times = await compare(bench.sizes, {
      rounds: 7,
      ours: () => start({ source }),
      theirs: async () => (await start(GVISOR)) + (await copy()),
    });
    const peer = "ours without memory, and `dd`";
    return [{ work: `Restore ${size} of memory, and first command`, peer, target: 1 / 1.5, ...times }];
  },

  /** Each would keep a core busy if it were awake. */
  async paused(bench) {
    const { forkyard, server, sizes } = bench;
    await forkyard.removeAll();
    for (let made = 0; made < sizes.running; made++) {
      const sandbox = await forkyard.create();
      await forkyard.launch(sandbox, ["sh", "-c", "while :; do :; done"]);
      await forkyard.pause(sandbox);
    }
    assert.equal(await server.metric("sessions_paused"), sizes.running);
    await bench.settle();
    const spent = () => ({
      server: cpuSecondsOf(server.pid),
      keeper: cpuSecondsOf(server.keeperPid),
      sandboxes: sandboxCpuSeconds(server.keeperPid),
    });
    const before = Object.values(spent());
    await sleep(sizes.idleSeconds * 1000);
    const parts = Object.entries(spent()).map(([name, seconds], at) => ({
      name,
      share: (100 * (seconds - before[at])) / sizes.idleSeconds,
    }));
    const value = parts.reduce((sum, { share }) => sum + share, 0);
    const note = parts.map(({ name, share }) => `${name} ${figure(share)}`).join("; ");
    return [
      { work: `CPU for ${count(sizes.running)} paused sandboxes`, value, unit: "% of a core", most: 1, note },
    ];
  },
};
