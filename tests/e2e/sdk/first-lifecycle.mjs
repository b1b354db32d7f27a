// Creating, stopping and copying sandboxes through SDK 1, which knows only sessions.

import assert from "node:assert/strict";

import { assertFields, future, positive, recent } from "./surface.mjs";

const HOUR = 60 * 60 * 1000;

export function testFirstLifecycle({ test, sdk: { Sandbox, Snapshot }, server }) {
  test("settings", async () => {
    const created = await Sandbox.create({ timeout: HOUR, networkPolicy: "deny-all" });
    await created.extendTimeout(60_000);
    const sandbox = await Sandbox.get({ sandboxId: created.sandboxId });
    assertFields(sandbox, {
      status: "running",
      timeout: HOUR + 60_000,
      networkPolicy: "deny-all",
      interactivePort: positive,
      createdAt: recent,
    });
    await sandbox.stop({ blocking: true });
    assertFields(sandbox, {
      status: "stopped",
      activeCpuUsageMs: positive,
      networkTransfer: ({ ingress, egress }) => ingress + egress >= 0,
    });
  });

  test("snapshots", async () => {
    const sandbox = await Sandbox.create({ timeout: HOUR });
    await sandbox.writeFiles([{ path: "note", content: "kept" }]);
    const { snapshotId } = await sandbox.snapshot();
    const snapshot = await Snapshot.get({ snapshotId });
    assertFields(snapshot, {
      status: "created",
      sourceSandboxId: sandbox.sandboxId,
      sizeBytes: positive,
      createdAt: recent,
      expiresAt: future,
    });
    assert.equal((await Snapshot.list()).json.snapshots[0].id, snapshotId);

    const restored = await Sandbox.create({ timeout: HOUR, source: { type: "snapshot", snapshotId } });
    assert.equal(restored.sourceSnapshotId, snapshotId);
    assert.equal(String(await restored.readFileToBuffer({ path: "note" })), "kept");
    await snapshot.delete();
    assert.equal(snapshot.status, "deleted");
  });

  test("listing", async () => {
    await server.deleteSandboxes();
    const created = [];
    for (let count = 0; count < 3; count++) created.unshift((await Sandbox.create()).sandboxId);
    const page = async (params) => {
      const { sandboxes, pagination } = (await Sandbox.list({ limit: 2, ...params })).json;
      return { ids: sandboxes.map(({ id }) => id), next: pagination.next };
    };
    const first = await page();
    assert.deepEqual(first.ids, created.slice(0, 2));
    assert.deepEqual(await page({ until: first.next }), { ids: created.slice(2), next: null });
    assert.deepEqual((await page({ since: Date.now() + 60_000 })).ids, []);
  });
}
