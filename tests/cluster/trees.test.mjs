// A tree that is edited at random, over many sessions, is the same on each node that it moves to.

import assert from "node:assert/strict";
import test from "node:test";

import { Drive, Sandbox } from "sandbox-5";

import { runTree, walk } from "../e2e/support/inspect.mjs";
import { shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";

const SEED = process.env.E2E_SEED ?? "1";
const MOVES = 9;
const ROOTS = ["/usr/lib/python3.13/xml", "/data/tree"];
/** What `walk` leaves out: times, and how many names a file has. */
const DETAILS = `find ${ROOTS.join(" ")} -mindepth 1 ! -type d -printf '%p %T@ %n\\n' | sort`;

process.env.E2E_CLUSTER = "1";
const cluster = await startServer();

test(`edits to an image's files and to a drive reach other nodes whole (E2E_SEED=${SEED})`, async () => {
  const mounts = { "/data": await Drive.getOrCreate({ name: "edited" }) };
  const sandbox = await Sandbox.create({ timeout: 3_600_000, mounts });
  const state = async () => [await walk(sandbox, ...ROOTS), await shell(sandbox, DETAILS, { sudo: true })];
  await shell(sandbox, `cp -a ${ROOTS.join(" ")}`, { sudo: true });

  for (let move = 0; move < MOVES; move++) {
    for (const root of ROOTS) await runTree(sandbox, "edit", root, `${SEED}-${move}`, 25);
    const before = await state();
    const { session } = await cluster.call("GET", `/v2/sandboxes/${sandbox.name}`);
    await cluster.nodeOf(session).down();
    assert.deepEqual(await state(), before, `after move ${move}`);
    await cluster.start();
  }
});
