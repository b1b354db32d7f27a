/** Times two ways of doing the same work, taking turns so that both meet the same machine. */

import { setTimeout as sleep } from "node:timers/promises";

const WARM_UP_ROUNDS = 10;
/** The kernel frees namespaces and cgroups in the background. Neither side should pay for the other's. */
const SETTLE_MS = 100;

/**
 * @typedef {() => Promise<number>} Trial Does the work once, and gives the milliseconds that count.
 * @typedef {{ median: number, p99: number }} Summary
 */

/**
 * @param {Trial} ours
 * @param {Trial} theirs
 * @param {number} rounds
 * @param {number} [theirRounds] Fewer for a slow peer, which then also warms up only once.
 * @returns {Promise<{ ours: Summary, theirs: Summary }>}
 */
export async function compare(ours, theirs, rounds, theirRounds) {
  const sides = [ours, theirs].map((trial) => ({ trial, times: /** @type {number[]} */ ([]) }));
  for (let round = -WARM_UP_ROUNDS; round < rounds; round++) {
    const theyRest = theirRounds !== undefined && (round < -1 || round >= theirRounds);
    for (const { trial, times } of theyRest ? sides.slice(0, 1) : sides) {
      await sleep(SETTLE_MS);
      const elapsed = await trial();
      if (round >= 0) times.push(elapsed);
    }
  }
  return { ours: summarise(sides[0].times), theirs: summarise(sides[1].times) };
}

/** @param {() => Promise<unknown>} work */
export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/**
 * Percentiles by nearest rank.
 *
 * @param {number[]} times
 * @returns {Summary}
 */
function summarise(times) {
  const sorted = times.toSorted((left, right) => left - right);
  const percentile = (/** @type {number} */ share) => sorted[Math.ceil(share * sorted.length) - 1];
  return { median: percentile(0.5), p99: percentile(0.99) };
}
