// What a disk inherits counts against its limit, however it was copied.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf } from "./support/api.mjs";
import { MIB } from "./support/limited.mjs";
import { attempt, shell } from "./support/sandboxes.mjs";
import { startClearedServer } from "./support/state.mjs";

const LIMIT_MIB = 64;
// A copy of a full disk gets this much to clean up in.
const HEADROOM_MIB = 4;
const server = await startClearedServer({ flags: ["--disk-limit", `${LIMIT_MIB}MiB`] });
const api = apiOf(server);

function write(mebibytes) {
  return `head -c ${mebibytes}M /dev/zero >$(mktemp)`;
}

/** Writes until the disk refuses, and gives the MiB that the files in /tmp then hold. */
async function fill(sandbox) {
  assert.match((await attempt(sandbox, write(3 * LIMIT_MIB))).stderr, /Disk quota exceeded|No space left/);
  return parseInt(await shell(sandbox, "du --summarize --bytes /tmp")) / MIB;
}

const COPIES = {
  "a fork": async (source) => {
    await source.stop();
    return Sandbox.fork({ sourceSandbox: source.name });
  },
  "a live fork": (source) => Sandbox.fork({ sourceSandbox: source.name, __live: true }),
  "a sandbox from a checkpoint": async (source) => {
    const { snapshot } = await api.checkpoint(source.name);
    return Sandbox.create({ source: { type: "snapshot", snapshotId: snapshot.id } });
  },
  "a rollback": async (source) => {
    await api.rollback(source.name, (await api.checkpoint(source.name)).snapshot.id);
    return Sandbox.get({ name: source.name });
  },
};

for (const [what, copy] of Object.entries(COPIES)) {
  test(`${what} does not renew the limit`, async () => {
    const source = await Sandbox.create();
    await shell(source, write(40));
    const child = await copy(source);
    const used = await fill(child);
    assert.ok(used > 0.75 * LIMIT_MIB && used <= LIMIT_MIB, `${used} MiB were written`);
    const added = (await fill(await copy(child))) - used;
    assert.ok(added <= HEADROOM_MIB, `a copy of a full disk took ${added} MiB more`);
  });
}

test("a full fork takes no room from its sibling or its source", async () => {
  const source = await Sandbox.create();
  await shell(source, write(10));
  const [greedy, sibling] = [await COPIES["a live fork"](source), await COPIES["a live fork"](source)];
  await fill(greedy);
  for (const sandbox of [sibling, source]) await shell(sandbox, write(30));
});
