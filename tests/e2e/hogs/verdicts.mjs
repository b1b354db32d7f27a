// What becomes of a hog, and of its neighbours.

import assert from "node:assert/strict";

import { apiOf } from "../support/api.mjs";
import { until } from "../support/poll.mjs";
import { OURS, newHolder, newProject } from "../support/teams.mjs";
import { outputOf, start } from "./scripts.mjs";

export async function runnerOf(server) {
  return newHolder(server, "run", await newProject(server));
}

export async function statusOf(holder, { session }) {
  return (await apiOf(holder).session(session)).session.status;
}

/** Creates a sandbox, forks in it, and stops it. */
export async function assertServed(holder) {
  const sandbox = await start(holder);
  assert.equal(await outputOf(holder, sandbox, "for n in {1..12}; do sleep 0.2 & done; wait; echo $n"), "12");
  await apiOf(holder).stop(sandbox.session);
}

/** Waits until the host has ended one of the sandboxes for want of `resource`, and gives that one. */
export async function untilEvicted(holder, sandboxes, resource) {
  const ended = await until("a sandbox to be ended", async () => {
    const statuses = await Promise.all(sandboxes.map((sandbox) => statusOf(holder, sandbox)));
    return sandboxes[statuses.indexOf("stopped")];
  });
  const { cause, confidence, facts } = await holder.call(
    "GET",
    `${OURS}/sandboxes/${ended.name}/explanation`,
  );
  assert.deepEqual([cause, confidence], ["host_shortage", "certain"]);
  assert.ok(facts.some(({ text }) => text.includes(`short of ${resource}`)));
  return ended;
}
