// A data directory whose parts do not belong together.

import assert from "node:assert/strict";

import { FORKYARD_BIN, execute } from "./programs.mjs";
import { OURS } from "./teams.mjs";

/** Runs one of the commands that act in a server's stead. A `serve` that does start is ended after a minute. */
export function offline(server, ...command) {
  return execute([
    "timeout",
    "60",
    FORKYARD_BIN,
    ...command,
    "--listen",
    "127.0.0.1:0",
    "--data-dir",
    server.dataDir,
  ]);
}

export async function assertRefused(server, problem, commands = ["serve", "down", "recover-key"]) {
  for (const command of commands) {
    const { status, stderr } = await offline(server, command);
    assert.equal(status, 1, `${command}: ${stderr}`);
    assert.match(stderr, problem);
    assert.ok(stderr.includes(`forkyard repair --data-dir ${server.dataDir}`), stderr);
  }
}

export async function repair(server) {
  const { status, stderr } = await offline(server, "repair");
  assert.equal(status, 0, stderr);
}

/** The ids of the volumes that have been set aside, in order. */
export async function setAside(server) {
  return (await server.call("GET", `${OURS}/pool/volumes`)).volumes.map(({ id }) => id).sort();
}
