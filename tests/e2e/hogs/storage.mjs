// Ways in which the holder of a `run` key uses up storage. They need only the programs of a small disk's image.
// Those that go on until they are refused give that refusal.

import assert from "node:assert/strict";

import { apiOf } from "../support/api.mjs";
import { OURS } from "../support/teams.mjs";

const HOUR = 3_600_000;
const LARGE_ARGUMENTS = ["-c", ":", ...Array(8).fill("x".repeat(120_000))];

/** Takes space without writing it, which is as fast as a writer can be, and then writes what is left. */
const FILL = `
  for size in 256M 16M 1M; do while fallocate --length $size /large-$SRANDOM; do :; done; done 2>/dev/null
  cat /dev/zero >/rest-$SRANDOM`;

/** Gives `{name, session}`, the latter an id. */
export async function start(holder, json) {
  const { sandbox, session } = await apiOf(holder).create({ timeout: HOUR, ...json }, "v3");
  return { name: sandbox.name, session: session.id };
}

/** Runs a bash script to its end, and gives its record. */
export async function finish(holder, session, script) {
  const { command } = await apiOf(holder).run(session, { command: "bash", args: ["-c", script] });
  const path = `/v2/sandboxes/sessions/${session}/cmd/${command.id}`;
  await holder.call("GET", path, { query: { wait: true } });
  return (await apiOf(holder).command(session, command.id)).command;
}

/** The same, and gives `{exitCode, output}`. */
export async function run(holder, session, script) {
  const { id, exitCode } = await finish(holder, session, script);
  const { text } = await holder.request("GET", `${OURS}/sessions/${session}/commands/${id}/logs`);
  const lines = text.split("\n").filter(Boolean);
  return { exitCode, output: lines.map((line) => JSON.parse(line).data).join("") };
}

async function untilRefused(attempt) {
  for (;;) {
    const reply = await attempt();
    if (reply.status !== 200) return reply;
  }
}

/** Writes until its writes fail, and again for as long as it may still create a sandbox. */
export function fillPool(holder, session) {
  return untilRefused(async () => {
    assert.match((await run(holder, session, FILL)).output, /Disk quota exceeded/);
    const reply = await apiOf(holder).attempt.create({ persistent: false }, "v3");
    if (reply.status === 200) await apiOf(holder).delete(reply.json.sandbox.name);
    return reply;
  });
}

/** Leaves its data in snapshots, a sandbox at a time. */
export function writeAndStop(holder, size = "256M") {
  return untilRefused(async () => {
    const reply = await apiOf(holder).attempt.create({}, "v3");
    if (reply.status !== 200) return reply;
    await finish(holder, reply.json.session.id, `fallocate --length ${size} /large || { ${FILL}; }`);
    await apiOf(holder).stop(reply.json.session.id);
    return reply;
  });
}

export function touchAndCheckpoint(holder, { name, session }) {
  return untilRefused(async () => {
    await finish(holder, session, ": >/touched-$SRANDOM");
    return apiOf(holder).attempt.checkpoint(name);
  });
}

/** Prints more than there is room for, and gives the command's record. */
export function floodOutput(holder, session, size = "2G") {
  return finish(holder, session, `head -c ${size} /dev/zero`);
}

export function floodRecords(holder, session) {
  return untilRefused(() => apiOf(holder).attempt.run(session, { command: "bash", args: LARGE_ARGUMENTS }));
}

/** Makes requests that leave nothing but their audit entries. */
export function floodAudit(holder, session) {
  return untilRefused(() => apiOf(holder).attempt.extend(session, 1000));
}
