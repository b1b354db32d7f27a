// A copy of the data directory, taken after `down`, is a whole server.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { apiOf, keptSnapshots } from "./support/api.mjs";
import { backUp, restore } from "./support/backups.mjs";
import { emptyServer } from "./support/server.mjs";
import { TINY, TINY_FILE, createNoted, fileInSnapshot, noteIn, tinyServer } from "./support/state.mjs";

test("a backup serves elsewhere with the same key and state, beside its original", async (context) => {
  const original = await tinyServer(context);
  const api = apiOf(original);
  await createNoted(original, "worker", "earlier", { env: { SAVED: "yes" } });
  const { snapshot } = await api.checkpoint("worker");
  await api.putTemplate("base", { snapshotId: snapshot.id });
  await api.write((await api.get("worker")).session.id, "/note", "at the backup");
  await createNoted(original, "evidence", "failed here");
  await api.hold("evidence");

  await original.down();
  const restored = emptyServer(context);
  const archive = join(original.home, "backup.tar");
  await backUp(original, archive);
  await restore(archive, restored);
  await original.start();
  await restored.start();

  const observe = (server) =>
    Promise.all([server.token, server.listSandboxes(), keptSnapshots(server), apiOf(server).templates()]);
  assert.deepEqual(await observe(restored), await observe(original));
  await api.write((await api.resume("worker")).session.id, "/note", "after the backup");
  assert.equal(await noteIn(restored, "worker"), "at the backup");
  assert.equal(await fileInSnapshot(restored, snapshot.id), "earlier");
  const { session } = await apiOf(restored).create(TINY);
  assert.equal(await apiOf(restored).read(session.id, TINY_FILE.path), TINY_FILE.content);

  // A pool with holes would turn read-only if the host's disk filled up.
  for (const pool of ["pool", "image-pool"]) {
    const { size, blocks } = fs.statSync(join(restored.dataDir, "keeper", pool));
    assert.ok(blocks * 512 >= size, `the restored ${pool} has ${blocks * 512} of its ${size} bytes reserved`);
  }
  await restored.down();
  assert.equal(await noteIn(original, "worker"), "after the backup");
});
