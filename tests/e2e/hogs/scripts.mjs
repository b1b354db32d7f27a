// Sandboxes and bash scripts, for the holder of a key. They need only the programs of a small disk's image.

import { apiOf } from "../support/api.mjs";
import { waitFor } from "../support/commands.mjs";
import { printedIn } from "../support/streams.mjs";
import { OURS } from "../support/teams.mjs";

const HOUR = 3_600_000;

/** Gives `{name, session}`, the latter an id. */
export async function start(holder, json) {
  const { sandbox, session } = await apiOf(holder).create({ timeout: HOUR, ...json }, "v3");
  return { name: sandbox.name, session: session.id };
}

/** Starts a script, and gives its command's id. */
export async function begin(holder, session, script) {
  return (await apiOf(holder).run(session, { command: "bash", args: ["-c", script] })).command.id;
}

/** Runs a script to its end, and gives its record. */
export async function finish(holder, session, script) {
  const id = await begin(holder, session, script);
  await waitFor(holder, session, id);
  return (await apiOf(holder).command(session, id)).command;
}

/** The same, and gives `{exitCode, output}`. */
export async function run(holder, session, script) {
  const { id, exitCode } = await finish(holder, session, script);
  const response = await holder.fetch("GET", `${OURS}/sessions/${session}/commands/${id}/logs`);
  return { exitCode, output: await printedIn(response) };
}

/** Gives what a script printed, even if its sandbox is ended meanwhile. */
export async function outputOf(holder, { session }, script) {
  const path = `/v2/sandboxes/sessions/${session}/cmd/${await begin(holder, session, script)}/logs`;
  return (await printedIn(await holder.fetch("GET", path))).trim();
}
