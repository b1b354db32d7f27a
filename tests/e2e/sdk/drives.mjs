// Drives, through SDK 3 and later. Those of SDK 5 are the package @vercel/drives.

import assert from "node:assert/strict";

import { assertFields, recent } from "./surface.mjs";

const GIB = 2 ** 30;

export function testDrives({ test, major, sdk: { Sandbox, Drive }, server }) {
  if (major < 3) return;
  test("drives", async () => {
    const drive = await Drive.getOrCreate({ name: "cache", maxSize: GIB });
    const writer = await Sandbox.create({ mounts: { "/cache": drive } });
    assert.deepEqual(writer.mounts, { "/cache": { drive: "cache", mode: "read-write" } });
    await writer.writeFiles([{ path: "/cache/note", content: "kept" }]);
    assertFields(await Drive.get({ name: "cache" }), {
      name: "cache",
      projectId: server.projectId,
      region: "iad1",
      maxSize: GIB,
      createdAt: recent,
      updatedAt: recent,
      currentSandboxName: writer.name,
      currentSessionId: writer.currentSession().sessionId,
    });
    await assert.rejects(drive.delete(), (error) => error.json.error.code === "drive_attached");
    await writer.delete();

    const fork = await drive.fork({ name: "copy" });
    assertFields(fork, { parentDriveId: drive.driveId, rootDriveId: drive.driveId });
    const reader = await Sandbox.create({ mounts: { "/cache": fork.snapshot() } });
    assert.equal(await reader.fs.readFile("/cache/note", "utf8"), "kept");
    await assert.rejects(reader.fs.writeFile("/cache/note", "lost"), /Read-only file system/);
    await reader.delete();

    const names = async () => (await Array.fromAsync(await Drive.list({ limit: 1 }))).map(({ name }) => name);
    assert.deepEqual(await names(), ["copy", "cache"]);
    for (const each of [drive, fork]) await each.delete();
    assert.deepEqual(await names(), []);
  });
}
