/** Times two ways of doing the same work, taking turns so that both meet the same machine. */

import { setTimeout as sleep } from "node:timers/promises";

/** @import { Sizes } from "./sizes.mjs" */

/** The kernel frees namespaces and cgroups in the background. Neither side should pay for the other's. */
export const PAUSE_MS = 100;
const TIMEOUT_MS = 120_000;

/**
 * @typedef {() => Promise<number>} Trial Does the work once, and gives the milliseconds that count.
 *
 * @typedef {object} Plan
 * @property {Trial} ours
 * @property {Trial} theirs
 * @property {Trial} [crun] A second peer, which is shown and not judged.
 * @property {number} rounds
 * @property {number} [warmUps] By default a tenth of the rounds.
 * @property {number} [peerRounds] Fewer for a slow peer, which then does not warm up.
 */

/**
 * @param {Sizes} sizes
 * @param {Plan} plan
 */
export async function compare(sizes, plan) {
  const rounds = Math.min(plan.rounds, sizes.maxRounds);
  const warmUps = Math.min(plan.warmUps ?? Math.ceil(rounds / 10), sizes.maxWarmUps);
  /** @type {{ ours: number[], theirs: number[], crun: number[] }} */
  const times = { ours: [], theirs: [], crun: [] };
  for (let round = -warmUps; round < rounds; round++) {
    const theyRest = plan.peerRounds !== undefined && (round < 0 || round >= plan.peerRounds);
    for (const side of /** @type {const} */ (["ours", "theirs", "crun"])) {
      const trial = plan[side];
      if (!trial || (side !== "ours" && theyRest)) continue;
      await sleep(PAUSE_MS);
      const elapsed = await trial();
      if (round >= 0) times[side].push(elapsed);
    }
  }
  return times;
}

/**
 * The times of one side, for a row whose sides cannot change places after every trial.
 *
 * @param {number} count
 * @param {Trial} trial
 * @param {number} [pauseMs]
 */
export async function repeat(count, trial, pauseMs = PAUSE_MS) {
  const times = [];
  while (times.length < count) {
    if (pauseMs > 0) await sleep(pauseMs);
    times.push(await trial());
  }
  return times;
}

/** @param {() => Promise<unknown>} work */
export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/**
 * @param {string} what
 * @param {() => boolean | Promise<boolean>} isSo
 */
export async function until(what, isSo) {
  const deadline = performance.now() + TIMEOUT_MS;
  while (!(await isSo())) {
    if (performance.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(20);
  }
}
