/** Trials that are sure to be served from prepared sandboxes. */

import assert from "node:assert/strict";

import { until } from "../measure.mjs";

/** @import { Bench } from "../bench.mjs" */
/** @import { Trial } from "../measure.mjs" */

/** The server's default. */
const PREPARED = 4;
/** Longer than any engine takes to prepare one. */
const STEADY_MS = 1500;

/**
 * @param {Bench} bench
 * @param {Trial} trial Creates one sandbox.
 * @returns {Promise<Trial>} It ends once the pool has refilled, so that the peer does not pay for that.
 */
export async function fromPrepared({ server }, trial) {
  const ready = () => server.metric("prepared_sandboxes");
  const used = () => server.metric("prepared_starts_total");
  await server.keepPrepared(PREPARED);

  // The pool follows demand, so it has to see one of this kind.
  await trial();
  let [full, changedAt] = [0, performance.now()];
  await until("the pool to fill", async () => {
    const count = await ready();
    if (count !== full) [full, changedAt] = [count, performance.now()];
    return full === PREPARED || (full > 0 && performance.now() - changedAt > STEADY_MS);
  });

  let starts = await used();
  return async () => {
    const elapsed = await trial();
    assert.equal(await used(), ++starts, "the sandbox was not a prepared one");
    await until("the pool to refill", async () => (await ready()) >= full);
    return elapsed;
  };
}
