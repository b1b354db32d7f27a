// Making a debug build of the server die at a named step.

import assert from "node:assert/strict";

/** Makes a call that the server dies in, and starts the server again. */
export async function dieAt(server, point, call) {
  server.env = { FORKYARD_FAIL_POINT: point };
  await server.restart();
  server.env = {};
  const reply = await call().catch((error) => assert.equal(error.message, "fetch failed"));
  await server.restart({ signal: "SIGKILL" });
  assert.equal(reply, undefined, `the call did not die at ${point}; only a debug build has fail points`);
}
