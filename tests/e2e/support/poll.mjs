// Waiting for a condition. The deadline is long enough for an emulated machine.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

const DEADLINE_MS = 180_000;
const INTERVAL_MS = 25;

/** Calls `check` until it gives something truthy, and returns that. `what` completes "waiting for". */
export async function until(what, check) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    const value = await check();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(INTERVAL_MS);
  }
}

/** Waits until `observe` gives a value deeply equal to `expected`, and shows the difference if it never does. */
export async function untilEqual(observe, expected) {
  const deadline = Date.now() + DEADLINE_MS;
  let actual = await observe();
  while (!isDeepStrictEqual(actual, expected) && Date.now() < deadline) {
    await sleep(INTERVAL_MS);
    actual = await observe();
  }
  assert.deepEqual(actual, expected);
}
