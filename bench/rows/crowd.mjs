/** A server with many idle sandboxes, and a long history. */

import assert from "node:assert/strict";

import { repeat } from "../measure.mjs";
import { memoryInUse } from "../memory.mjs";
import { untilStandbys } from "../ours/prepared.mjs";
import { copyRecords } from "../ours/records.mjs";
import { count, figure } from "../report/format.mjs";

/** @import { Bench } from "../bench.mjs" */

const ROUNDS = 50;

/** @type {import("../rows.mjs").Group} */
export const crowdRows = {
  /** A second server would share the crowded kernel, so the empty one is timed before and after. */
  async crowd(bench) {
    const { forkyard, server, sizes } = bench;
    const rounds = Math.min(ROUNDS, sizes.maxRounds);
    const timeStarts = async (/** @type {number} */ starts) => {
      await bench.settle();
      const warmUps = Math.min(5, sizes.maxWarmUps);
      return (await repeat(warmUps + starts, () => forkyard.timeToFirstCommand())).slice(warmUps);
    };

    const before = await timeStarts(Math.ceil(rounds / 2));
    let memory, ours;
    try {
      const copy = await fillRecords(bench);
      memory = await fillWithIdle(bench);
      ours = await timeStarts(rounds);
      assert.equal(await server.metric("sessions_running"), sizes.running);
      assert.equal(await forkyard.statusOf(copy), "stopped");
    } finally {
      await forkyard.removeAll();
      await server.reset();
    }
    const theirs = [...before, ...(await timeStarts(Math.floor(rounds / 2)))];

    const work = `Create and first command, with ${count(sizes.running)} running and ${count(sizes.onRecord)} on record`;
    return [{ work, peer: "ours when empty", target: 1 / 1.5, ours, theirs }, memory];
  },
};

/**
 * Gives the name of one of the copies.
 *
 * @param {Bench} bench
 */
async function fillRecords({ forkyard, server, sizes }) {
  const original = await forkyard.create({ persistent: false });
  await forkyard.run(original, ["true"]);
  await forkyard.stop(original);
  await server.stop();
  const copy = copyRecords(server.records, original, sizes.onRecord - 1);
  await server.start();
  return copy;
}

/**
 * Starts the idle sandboxes, each of which has run one command, and gives what each costs.
 *
 * @param {Bench} bench
 * @returns {Promise<import("../results.mjs").Amount>}
 */
async function fillWithIdle(bench) {
  const { forkyard, sizes } = bench;
  await forkyard.timeToFirstCommand();
  await untilStandbys(bench.server);
  await bench.settle();
  const before = memoryInUse();
  for (let made = 0; made < sizes.running; made++) await forkyard.run(await forkyard.create(), ["true"]);
  await untilStandbys(bench.server);
  await bench.settle();
  const after = memoryInUse();

  const each = (/** @type {number} */ bytes) => bytes / sizes.running / 1e6;
  const parts = after.parts.map(
    ({ name, bytes }, at) => `${name} ${figure(each(bytes - before.parts[at].bytes))}`,
  );
  return {
    part: "memory",
    work: `Memory for each of ${count(sizes.running)} idle sandboxes`,
    value: each(after.total - before.total),
    unit: "MB",
    most: 2,
    note: parts.join("; "),
  };
}
