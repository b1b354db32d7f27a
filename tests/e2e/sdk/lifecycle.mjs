// Creating, changing, stopping and copying sandboxes, through SDK 2 and later.

import assert from "node:assert/strict";

import { DAY } from "../support/api.mjs";
import { assertFields, future, positive, recent } from "./surface.mjs";

const HOUR = 60 * 60 * 1000;
const note = async (sandbox) => String(await sandbox.readFileToBuffer({ path: "note" }));
const collect = async (pages, field) => (await Array.fromAsync(await pages)).map((item) => item[field]);

export function testLifecycle({ test, major, sdk: { Sandbox, Snapshot }, server }) {
  const create = (params) => Sandbox.create({ timeout: HOUR, ...params });

  test("settings", async () => {
    const settings = {
      name: `settings-${major}`,
      persistent: false,
      timeout: HOUR,
      tags: { team: "a" },
      networkPolicy: "deny-all",
      snapshotExpiration: 2 * DAY,
      keepLastSnapshots: { count: 2, deleteEvicted: false },
      ...(major >= 3 && { region: "fra1", failoverRegions: ["iad1"] }),
      ...(major >= 5 && { expiryNotificationLeadTime: 120_000 }),
    };
    const sandbox = await create({ ...settings, resources: { vcpus: 1 } });
    const common = {
      status: "running",
      vcpus: 1,
      memory: 2048,
      timeout: HOUR,
      region: settings.region ?? "iad1",
      cwd: major < 3 ? "/vercel/sandbox" : "/vercel",
      networkPolicy: "deny-all",
      interactivePort: positive,
      createdAt: recent,
      updatedAt: recent,
      sourceSnapshotId: undefined,
    };
    assertFields(sandbox, { ...settings, ...common, statusUpdatedAt: recent, expiresAt: future });
    assertFields(
      sandbox,
      major < 3
        ? { runtime: "node24", image: undefined }
        : { runtime: undefined, image: (image) => image.includes("@sha256:"), networkId: undefined },
    );
    const session = sandbox.currentSession();
    assertFields(session, { ...common, requestedAt: recent, startedAt: recent, stoppedAt: undefined });
    if (major < 5) assertFields(session, { runtime: (runtime) => runtime.startsWith("node") });

    await sandbox.extendTimeout(60_000);
    await session.extendTimeout(60_000);
    assert.equal(session.timeout, HOUR + 120_000);
    const changes = { persistent: true, tags: { team: "b" }, timeout: 2 * HOUR, networkPolicy: "allow-all" };
    await sandbox.update(changes);
    const found = await Sandbox.get({ name: sandbox.name });
    assertFields(found, changes);
    assert.equal(found.currentSession().timeout, 2 * HOUR);
    await sandbox.delete();
    await assert.rejects(Sandbox.get({ name: sandbox.name }), (error) => error.response.status === 404);
  });

  test("stop and resume", async () => {
    const events = [];
    const params = {
      name: `resumed-${major}`,
      timeout: HOUR,
      onCreate: () => events.push("create"),
      onResume: () => events.push("resume"),
    };
    await (await Sandbox.getOrCreate(params)).writeFiles([{ path: "note", content: "kept" }]);
    const sandbox = await Sandbox.getOrCreate(params);
    const first = sandbox.currentSession();
    const { snapshot } = await sandbox.stop();
    const usage = {
      activeCpuUsageMs: positive,
      networkTransfer: ({ ingress, egress }) => ingress + egress >= 0,
    };
    assertFields(first, {
      ...usage,
      status: "stopped",
      requestedStopAt: recent,
      stoppedAt: recent,
      abortedAt: undefined,
      duration: positive,
      ...(major >= 5 && { stopReason: "requested" }),
    });
    assertFields(sandbox, {
      ...usage,
      currentSnapshotId: snapshot.id,
      totalDurationMs: first.duration,
      totalActiveCpuDurationMs: first.activeCpuUsageMs,
      totalIngressBytes: first.networkTransfer.ingress,
      totalEgressBytes: first.networkTransfer.egress,
    });

    assert.equal(await note(sandbox), "kept");
    assert.deepEqual(events, ["create", "resume"]);
    const second = sandbox.currentSession();
    assert.equal(second.sourceSnapshotId, snapshot.id);
    assert.equal((await second.stop()).session.status, "stopped");
    const sessions = await collect(sandbox.listSessions({ limit: 1 }), "id");
    assert.deepEqual(sessions, [second.sessionId, first.sessionId]);
  });

  test("snapshots and forks", async () => {
    const sandbox = await create();
    await sandbox.writeFiles([{ path: "note", content: "first" }]);
    const session = sandbox.currentSession();
    const first = await session.snapshot({ expiration: DAY });
    assertFields(session, { snapshottedAt: recent });
    assertFields(await Snapshot.get({ snapshotId: first.snapshotId }), {
      status: "created",
      sourceSessionId: session.sessionId,
      sizeBytes: positive,
      createdAt: recent,
      updatedAt: recent,
      expiresAt: future,
      ...(major >= 3 && { regions: ["iad1"] }),
    });
    await sandbox.writeFiles([{ path: "note", content: "second" }]);
    const second = await sandbox.snapshot();

    const ids = [second.snapshotId, first.snapshotId];
    assert.deepEqual(await collect(sandbox.listSnapshots({ limit: 1 }), "id"), ids);
    assert.deepEqual(await collect(Snapshot.list({ name: sandbox.name }), "id"), ids);
    const [parent] = await collect(Snapshot.tree({ snapshotId: second.snapshotId }), "snapshot");
    assert.equal(parent.id, first.snapshotId);

    const restored = await create({ source: { type: "snapshot", snapshotId: first.snapshotId } });
    const fork = await Sandbox.fork({ sourceSandbox: sandbox.name });
    assert.deepEqual([await note(restored), await note(fork)], ["first", "second"]);
    await first.delete();
    assert.equal(first.status, "deleted");
  });

  test("listing", async () => {
    await server.deleteSandboxes();
    for (const name of ["a-2", "b-1", "a-1"]) await create({ name, tags: { group: name[0] } });
    const names = (params) => collect(Sandbox.list({ limit: 2, ...params }), "name");
    assert.deepEqual(await names(), ["a-1", "b-1", "a-2"]);
    assert.deepEqual(await names({ sortBy: "name", sortOrder: "asc", namePrefix: "a-" }), ["a-1", "a-2"]);
    assert.deepEqual(await names({ tags: { group: "b" } }), ["b-1"]);
  });
}
