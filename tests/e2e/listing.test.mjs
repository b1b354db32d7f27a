// Listing sandboxes and sessions: every sort, filter and cursor.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();

// The orders by creation, by name and by last change all differ.
const CREATED = ["web-b", "api", "web_x", "web-a", "job"];
const TAGS = { "web-b": { team: "blue" }, api: { team: "red", url: "a:b" }, "web-a": { team: "blue" } };
const sandboxes = {};
for (const name of CREATED) sandboxes[name] = await createSandbox(test, server, { name, tags: TAGS[name] });
await sandboxes["web-a"].stop();
await sandboxes.api.stop();

/** The names that the SDK finds by following cursors through pages of two. */
async function listed(params) {
  const all = await (await Sandbox.list({ limit: 2, ...params })).toArray();
  return all.map(({ name }) => name);
}

test("the default order is newest first", async () => {
  assert.deepEqual(await listed({ limit: undefined }), CREATED.toReversed());
});

for (const [sortBy, ascending] of [
  ["createdAt", CREATED],
  ["name", ["api", "job", "web-a", "web-b", "web_x"]],
  ["statusUpdatedAt", ["web-b", "web_x", "job", "web-a", "api"]],
]) {
  test(`pages sorted by ${sortBy} hold every sandbox once, either way round`, async () => {
    assert.deepEqual(await listed({ sortBy, sortOrder: "asc" }), ascending);
    assert.deepEqual(await listed({ sortBy, sortOrder: "desc" }), ascending.toReversed());
  });
}

test("pages sorted by currentSnapshotId also hold the sandboxes that have none", async () => {
  const ascending = await listed({ sortBy: "currentSnapshotId", sortOrder: "asc" });
  assert.deepEqual(ascending.toSorted(), CREATED.toSorted());
  const snapshots = ascending.flatMap((name) => sandboxes[name].currentSnapshotId ?? []);
  assert.deepEqual(snapshots, snapshots.toSorted());
  assert.deepEqual(await listed({ sortBy: "currentSnapshotId", sortOrder: "desc" }), ascending.toReversed());
});

test("a name prefix is plain text, not a pattern", async () => {
  const withPrefix = (namePrefix) => listed({ namePrefix, sortBy: "name", sortOrder: "asc" });
  assert.deepEqual(await withPrefix("web"), ["web-a", "web-b", "web_x"]);
  assert.deepEqual(await withPrefix("web_"), ["web_x"]);
  assert.deepEqual(await withPrefix("none"), []);
});

test("a tag filter matches key and value, split at the first colon", async () => {
  assert.deepEqual(await listed({ tags: { team: "blue" }, limit: 1 }), ["web-a", "web-b"]);
  assert.deepEqual(await listed({ tags: { url: "a:b" } }), ["api"]);
  assert.deepEqual(await listed({ tags: { team: "a:b" } }), []);
});

test("a status filter tells running from stopped", async () => {
  const withStatus = async (status) => (await server.listSandboxes({ status })).map(({ name }) => name);
  assert.deepEqual(await withStatus("stopped"), ["web-a", "api"]);
  assert.deepEqual(await withStatus("running"), ["job", "web_x", "web-b"]);
});

test("the last page has no cursor, even when it is full", async () => {
  assert.deepEqual((await Sandbox.list({ limit: 5 })).pagination, { count: 5, next: null });
});

test("a cursor keeps its place while sandboxes come and go", async (context) => {
  const newest = await createSandbox(context, server);
  const first = await Sandbox.list({ limit: 1 });
  assert.equal(first.sandboxes[0].name, newest.name);
  await newest.delete();
  await createSandbox(context, server);
  assert.deepEqual(await listed({ cursor: first.pagination.next }), CREATED.toReversed());
});

test("a sandbox lists its own sessions", async (context) => {
  const sandbox = await createSandbox(context, server);
  const ids = [];
  for (let round = 0; round < 3; round++) {
    await shell(sandbox, "true");
    ids.push((await sandbox.stop()).id);
  }
  const sessions = async (sortOrder) => (await sandbox.listSessions({ limit: 2, sortOrder })).toArray();
  assert.deepEqual(
    (await sessions("asc")).map(({ id }) => id),
    ids,
  );
  assert.deepEqual(
    (await sessions()).map(({ id }) => id),
    ids.toReversed(),
  );
});

for (const [query, field] of [
  ["limit=0", "limit"],
  ["limit=many", "limit"],
  ["sortBy=size", "sortBy"],
  ["sortOrder=up", "sortOrder"],
  ["cursor=nonsense", "cursor"],
  ["namePrefix=web", "namePrefix"],
  ["status=asleep", "status"],
  ["tags=team", "tags"],
  ["tags=team:blue&tags=url:a", "tags"],
]) {
  test(`?${query} is refused, naming ${field}`, async () => {
    const reply = await server.request("GET", `/v2/sandboxes?project=${server.projectId}&${query}`);
    assertRefusal(reply, 400, "bad_request", field);
  });
}
