/** Trials that are sure to be served from prepared sandboxes or standbys. */

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { until } from "../measure.mjs";
import { DEFAULT_PREPARED, DEFAULT_STANDBYS } from "./server.mjs";

/** @import { Bench } from "../bench.mjs" */
/** @import { Trial } from "../measure.mjs" */

/** By then the pool has given up one of another kind, to make room. */
const EVICTION_WAIT_MS = 300;
/** Its memory budget may keep the pool short. This is longer than any engine takes to prepare one. */
const STEADY_MS = 10_000;

/**
 * @param {Bench} bench
 * @param {Trial} trial Creates one sandbox.
 * @returns {Promise<Trial>} It ends once the pool has refilled, so that the peer does not pay for that.
 */
export async function fromPrepared({ server }, trial) {
  const ready = () => server.metric("prepared_sandboxes");
  const used = () => server.metric("prepared_starts_total");
  await server.keepPrepared(DEFAULT_PREPARED);

  // The pool follows demand, so it has to see one of this kind.
  await trial();
  await sleep(EVICTION_WAIT_MS);
  let [full, changedAt] = [0, performance.now()];
  await until("the pool to fill", async () => {
    const count = await ready();
    if (count !== full) [full, changedAt] = [count, performance.now()];
    return full === DEFAULT_PREPARED || (full > 0 && performance.now() - changedAt > STEADY_MS);
  });

  let starts = await used();
  return async () => {
    const elapsed = await trial();
    assert.equal(await used(), ++starts, "the sandbox was not a prepared one");
    await until("the pool to refill", async () => (await ready()) >= full);
    return elapsed;
  };
}

/**
 * @param {Bench} bench
 * @param {Trial} trial Starts one sandbox.
 * @returns {Promise<Trial>} It ends once the standby has been replaced, so that the peer does not pay for that.
 */
export async function fromStandby({ server }, trial) {
  const used = () => server.metric("standby_starts_total");
  await untilStandbys(server);
  let starts = await used();
  return async () => {
    const elapsed = await trial();
    assert.equal(await used(), ++starts, "the start took no standby");
    await untilStandbys(server);
    return elapsed;
  };
}

/** @param {Bench["server"]} server */
export function untilStandbys(server) {
  return until("the standbys", async () => (await server.metric("standbys")) === DEFAULT_STANDBYS);
}
