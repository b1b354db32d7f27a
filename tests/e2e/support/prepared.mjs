// Watching a server's prepared sandboxes, through its metrics and its pool.

import { footprint } from "./host.mjs";
import { until } from "./poll.mjs";

// A test file has its network to itself, so any port is free.
const METRICS = "127.0.0.1:9464";
export const METRICS_FLAGS = ["--metrics-listen", METRICS];

export async function metric(name) {
  const text = await (await fetch(`http://${METRICS}/metrics`)).text();
  return Number(new RegExp(`^forkyard_${name} (\\d+)$`, "m").exec(text)[1]);
}

/** How many are `ready` now, and how many creates have `taken` one. */
export async function preparedCounts() {
  return { ready: await metric("prepared_sandboxes"), taken: await metric("prepared_starts_total") };
}

/** The ids of the sessions, present or future, that have a disk. */
export async function disksOf(server) {
  const { subvolumes } = await footprint(server);
  return subvolumes.flatMap((path) => /^disk\/(\w+)\//.exec(path)?.[1] ?? []);
}

/** Waits until `count` are ready and no other disk is in use but by `running` sessions. Gives all the disks. */
export function untilPrepared(server, count, running = 0) {
  return until(`${count} prepared sandboxes`, async () => {
    const disks = await disksOf(server);
    return (await preparedCounts()).ready === count && disks.length === count + running && disks;
  });
}

/** Calls `create` until it gets a prepared sandbox, and deletes the others. */
export function untilTaken(server, create) {
  return until("a create to take a prepared sandbox", async () => {
    const { taken } = await preparedCounts();
    const sandbox = await create();
    if ((await preparedCounts()).taken > taken) return sandbox;
    await server.deleteSandbox(sandbox.name);
  });
}
