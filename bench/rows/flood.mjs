/** Starts and stops beside a sandbox that uses all it can of one thing. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";

import { repeat, timed } from "../measure.mjs";
import { API_URL } from "../ours/server.mjs";

/** @import { Sizes } from "../sizes.mjs" */

const ROUNDS = 100;
/** Quiet and flood take this many turns each. */
const BLOCKS = 2;
const PAUSE_MS = 20;
const BUILD_UP_MS = 300;

/** @typedef {{ name: string, time: (forkyard: import("../ours/forkyard.mjs").Forkyard) => Promise<number> }} Work */

/** @type {Work} */
const START = { name: "Create and first command", time: (forkyard) => forkyard.timeToFirstCommand() };

/** @type {Work} */
const STOP = {
  name: "Stop with a snapshot",
  async time(forkyard) {
    const sandbox = await forkyard.create({ persistent: true });
    await forkyard.run(sandbox, ["touch", "file"]);
    const elapsed = await timed(() => forkyard.stop(sandbox));
    await forkyard.remove(sandbox);
    return elapsed;
  },
};

/** @type {import("../rows.mjs").Group} */
export const floodRows = {
  "flood-cpu": flood("the CPU", () => "for _ in {1..16}; do while :; do :; done & done; wait -n"),

  // The second writer bypasses the cache, to keep the disk itself busy.
  "flood-disk": flood("the disk", ({ floodMebibytes }) => {
    const write = `dd if=/dev/zero bs=1M count=${floodMebibytes} conv=notrunc status=none`;
    return `while ${write} of=cached; do :; done & while ${write} of=direct oflag=direct; do :; done & wait -n`;
  }),

  "flood-sync": flood(
    "`sync`",
    () => "while head -c 1M /dev/zero >file; do sync; sync --file-system file; sync file; done",
  ),

  "flood-output": flood("its output", () => `yes ${"x".repeat(99)}`),

  "flood-stop": flood(
    "unsynced writes",
    ({ floodMebibytes }) =>
      `while dd if=/dev/zero bs=1M count=${floodMebibytes} conv=notrunc status=none of=cached; do sleep 1; done`,
    STOP,
  ),
};

/**
 * @param {string} what
 * @param {(sizes: Sizes) => string} script It ends only if the flood fails.
 * @returns {import("../rows.mjs").Row}
 */
function flood(what, script, { name, time } = START) {
  return async (bench) => {
    const { forkyard, server, sizes } = bench;
    const rounds = Math.min(ROUNDS, sizes.maxRounds);
    const timeRounds = (count = Math.ceil(rounds / BLOCKS)) => repeat(count, () => time(forkyard), PAUSE_MS);
    await timeRounds(Math.min(5, sizes.maxWarmUps));

    const [ours, theirs] = /** @type {number[][]} */ ([[], []]);
    while (ours.length < rounds) {
      const neighbour = await forkyard.create();
      if (ours.length > 0) await bench.settle();
      theirs.push(...(await timeRounds()));

      const command = await forkyard.launch(neighbour, ["bash", "-c", script(sizes)]);
      // In another process, so that reading does not hold up our clock.
      const logs = [
        "--silent",
        "--noproxy",
        "*",
        "--oauth2-bearer",
        server.token,
        `${API_URL}${command}/logs`,
      ];
      const reader = spawn("curl", logs, { stdio: "ignore" });
      try {
        await sleep(BUILD_UP_MS);
        ours.push(...(await timeRounds()));
        assert.ok(await forkyard.isRunning(command), "the flood ended early");
      } finally {
        reader.kill();
        await forkyard.remove(neighbour);
      }
    }
    const work = `${name}, beside a flood of ${what}`;
    return [{ work, peer: "ours when quiet", statistic: "p99", target: 1 / 5, ours, theirs }];
  };
}
