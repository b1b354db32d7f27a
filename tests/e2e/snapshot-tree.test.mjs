// Walking from a snapshot to its ancestors and its descendants.
//
//   a ── b ── c ── d
//        └─── e ── f ── g

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox, Snapshot } from "@vercel/sandbox";

import { apiOf, times } from "./support/api.mjs";
import { rejectsWith } from "./support/refusals.mjs";
import { TINY, startTinyServer } from "./support/state.mjs";

const server = await startTinyServer();
await server.redirectSdk();

async function childOf(snapshotId) {
  const sandbox = await Sandbox.create(snapshotId ? { source: { type: "snapshot", snapshotId } } : TINY);
  return (await sandbox.snapshot()).snapshotId;
}

const ids = { a: await childOf() };
for (const [parent, child] of ["ab", "bc", "cd", "be", "ef", "fg"]) ids[child] = await childOf(ids[parent]);

function letters(snapshots) {
  return snapshots.map(({ id }) => Object.keys(ids).find((letter) => ids[letter] === id)).join("");
}

async function walk(from, params) {
  const nodes = await (await Snapshot.tree({ snapshotId: ids[from], ...params })).toArray();
  return letters(nodes.map(({ snapshot }) => snapshot));
}

for (const limit of [undefined, 1, 2]) {
  test(`ancestors come nearest first, with limit ${limit}`, async () => {
    assert.equal(await walk("g", { limit }), "feba");
    assert.equal(await walk("d", { limit, sortOrder: "desc" }), "cba");
    assert.equal(await walk("a", { limit }), "");
  });

  test(`descendants follow the newest child, with limit ${limit}`, async () => {
    assert.equal(await walk("a", { limit, sortOrder: "asc" }), "befg");
    assert.equal(await walk("c", { limit, sortOrder: "asc" }), "d");
    assert.equal(await walk("g", { limit, sortOrder: "asc" }), "");
  });
}

test("a page has its anchor apart, and its cursor is a snapshot's id", async () => {
  const { anchor, pagination } = await Snapshot.tree({ snapshotId: ids.g, limit: 2 });
  assert.deepEqual([anchor.snapshot.id, anchor.snapshot.parentId], [ids.g, ids.f]);
  assert.deepEqual(pagination, { count: 2, next: ids.e });
  const last = await Snapshot.tree({ snapshotId: pagination.next, limit: 2 });
  assert.deepEqual(last.pagination, { count: 2, next: null });
});

test("a node names its siblings, and counts itself with them", async () => {
  const { anchor, snapshots } = await Snapshot.tree({ snapshotId: ids.e });
  const shown = [anchor, ...snapshots].map(({ siblings, count }) => `${count}:${letters(siblings)}`);
  assert.deepEqual(shown, ["2:c", "1:", "1:"]);
});

test("a count of many siblings is capped, and says so", async () => {
  const parent = await childOf();
  const [snapshotId] = await times(22, () => childOf(parent));
  const { anchor } = await Snapshot.tree({ snapshotId });
  assert.deepEqual([anchor.count, anchor.siblings.length], ["21+", 20]);
});

test("a walk passes through a deleted snapshot", async () => {
  await apiOf(server).deleteSnapshot(ids.e);
  assert.equal(await walk("g"), "feba");
  assert.equal(await walk("a", { sortOrder: "asc" }), "befg");
  assert.equal((await Snapshot.tree({ snapshotId: ids.e })).anchor.snapshot.status, "deleted");
});

test("a walk from an unknown snapshot is refused", async () => {
  await rejectsWith(Snapshot.tree({ snapshotId: `snap_${"0".repeat(28)}` }), 404, "not_found");
});
