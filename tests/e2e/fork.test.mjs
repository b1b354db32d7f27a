// A fork as Vercel has it: the source's settings, and its current snapshot rather than its live disk.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "sandbox-5";

import { DAY, apiOf } from "./support/api.mjs";
import { rejectsWith } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { startClearedServer } from "./support/state.mjs";

const server = await startClearedServer();
const api = apiOf(server);

const SETTINGS = {
  persistent: false,
  timeout: 600_000,
  tags: { team: "blue", stage: "test" },
  snapshotExpiration: 2 * DAY,
  keepLastSnapshots: { count: 3, expiration: 4 * DAY, deleteEvicted: false },
  region: "sfo1",
  failoverRegions: ["iad1"],
  expiryNotificationLeadTime: 120_000,
};

function createSource() {
  const env = { FIRST: "one", SECOND: "two" };
  return Sandbox.create({ ...SETTINGS, env, resources: { vcpus: 1 }, networkPolicy: "deny-all" });
}

function fork(source, params) {
  return Sandbox.fork({ sourceSandbox: source.name, ...params });
}

test("a fork has the current snapshot, and its source runs on apart from it", async () => {
  const source = await Sandbox.create();
  await shell(source, "echo saved >file");
  const { snapshotId } = await source.snapshot();
  await shell(source, "echo unsaved >file");
  const session = source.currentSession();

  const copy = await fork(source, { name: "copy" });
  assert.deepEqual([copy.name, copy.status, copy.sourceSnapshotId], ["copy", "running", snapshotId]);
  assert.equal(await shell(copy, "cat file; echo forked >file"), "saved");
  assert.equal(await shell(session, "cat file"), "unsaved");
  await source.delete({ deleteOrphanSnapshots: true });
  await copy.stop();
  assert.equal(await shell(copy, "cat file"), "forked");
});

test("a fork of a sandbox that has no snapshot starts from its runtime", async () => {
  const source = await Sandbox.get({ name: (await api.create({ runtime: "python3.13" })).sandbox.name });
  await shell(source, "touch unsaved");
  const copy = await fork(source);
  assert.deepEqual(
    [(await api.get(copy.name)).sandbox.runtime, copy.currentSnapshotId],
    ["python3.13", undefined],
  );
  assert.equal(await shell(copy, "ls; pwd; id -un"), "/vercel/sandbox\nvercel-sandbox");
});

for (const [kind, params] of [
  ["fork", {}],
  ["live fork", { __live: true }],
]) {
  test(`a ${kind} inherits every setting, and neither usage nor an extension`, async () => {
    const source = await createSource();
    await source.snapshot();
    await source.extendTimeout(60_000);
    const copy = await fork(source, params);
    const networkPolicy = { mode: "deny-all" };
    assert.partialDeepStrictEqual(await api.get(copy.name), {
      sandbox: { ...SETTINGS, vcpus: 1, image: source.image, networkPolicy, totalDurationMs: 0 },
      session: { timeout: SETTINGS.timeout, vcpus: 1, region: SETTINGS.region, networkPolicy },
    });
    assert.equal(await shell(copy, "echo $FIRST $SECOND $(nproc)"), "one two 1");
  });

  test(`a field given to a ${kind} replaces the inherited one whole, and leaves the source alone`, async () => {
    const source = await createSource();
    const before = await api.get(source.name);
    const overrides = { persistent: true, timeout: 900_000, snapshotExpiration: 0, region: "cle1" };
    const copy = await fork(source, {
      ...params,
      ...overrides,
      env: { SECOND: "other" },
      tags: { owner: "fork" },
      keepLastSnapshots: { count: 1 },
      resources: { vcpus: 2 },
      networkPolicy: "allow-all",
    });
    assert.partialDeepStrictEqual((await api.get(copy.name)).sandbox, { ...overrides, vcpus: 2 });
    assert.deepEqual(
      [copy.tags, copy.keepLastSnapshots, copy.networkPolicy],
      [{ owner: "fork" }, { count: 1, deleteEvicted: true }, "allow-all"],
    );
    assert.equal(await shell(copy, "echo ${FIRST-unset} $SECOND"), "unset other");
    assert.deepEqual(await api.get(source.name), before);
  });
}

test("an image given to a fork wins over the snapshot", async () => {
  const source = await Sandbox.create({ tags: { team: "blue" } });
  await shell(source, "touch /tmp/saved");
  await source.stop();
  const copy = await fork(source, { image: "vercel/sandbox/node:al-24" });
  assert.deepEqual([copy.currentSnapshotId, copy.tags], [undefined, { team: "blue" }]);
  assert.equal(await shell(copy, "pwd; find /tmp -name saved"), "/vercel/sandbox");
});

test("a fork of an unknown sandbox, to a taken name or with a bad setting makes nothing", async () => {
  const source = await Sandbox.create();
  await rejectsWith(fork({ name: "unknown" }), 404, "not_found", "unknown");
  await rejectsWith(fork(source, { name: source.name }), 400, "bad_request", "already exists");
  await rejectsWith(fork(source, { resources: { vcpus: 3 } }), 400, "bad_request", "vcpus");
  assert.equal((await server.listSandboxes()).length, 1);
});
