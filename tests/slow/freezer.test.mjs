// Live copies and pauses on cgroup v2, whose freezer differs from version 1's, by a server that is started from a shell.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { isFrozen, sandboxProcesses } from "../e2e/support/host.mjs";
import { createNoted, fileInSnapshot, noteIn, tinyServer } from "../e2e/support/state.mjs";

test("a checkpoint, a live fork and a diff each freeze the sandbox and let it run on", async (context) => {
  const server = await tinyServer(context);
  const api = apiOf(server);
  const { session } = await createNoted(server, "source", "first");
  const { snapshot } = await api.checkpoint("source");
  await api.write(session.id, "/note", "second");
  await api.fork("source", { name: "fork", __live: true });
  await api.write(session.id, "/note", "third");

  assert.equal(await fileInSnapshot(server, snapshot.id), "first");
  assert.equal(await noteIn(server, "fork"), "second");
  const query = { from: "sandbox:fork", to: "sandbox:source" };
  const { changes } = await server.call("GET", "/forkyard/v1/diff", { query });
  assert.deepEqual(
    changes.map(({ path }) => path),
    ["/note"],
  );
  assert.equal(await api.read(session.id, "/note"), "third");
});

test("a pause outlasts a checkpoint and the server, and ends at a call or a stop", async (context) => {
  const server = await tinyServer(context);
  const api = apiOf(server);
  const { session } = await createNoted(server, "napper", "kept");
  const countFrozen = async () => (await sandboxProcesses(server)).filter(isFrozen).length;
  await api.pause("napper");
  await api.checkpoint("napper");
  await server.restart({ signal: "SIGKILL" });
  assert.equal(await countFrozen(), 1);
  assert.deepEqual([await api.read(session.id, "/note"), await countFrozen()], ["kept", 0]);
  await api.pause("napper");
  await api.stop(session.id);
  assert.equal(await noteIn(server, "napper"), "kept");
});
