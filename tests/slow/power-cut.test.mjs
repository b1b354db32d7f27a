// The machine's second boot. Its first ended when QEMU was killed, right after before-power-cut.mjs.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { apiOf, idsOf, keptSnapshots } from "../e2e/support/api.mjs";
import { assertVolumesMatchRecords, fileInSnapshot } from "../e2e/support/state.mjs";
import { Unit, unitProperty } from "./unit.mjs";

const NOTE = "/tmp/note";

const { home, token, answered, busy } = JSON.parse(fs.readFileSync("/mnt/before-power-cut.json", "utf8"));
const server = new Unit(home);
const api = apiOf(server);
test.afterEach((context) => server.reportLog(context));
test.after(() => server.dispose());
await server.attach();

test("what was only in memory is lost", () => {
  assert.ok(!fs.statSync("/root/unflushed", { throwIfNoEntry: false })?.size);
});

test("the service came back by itself, at its first try and with the same key", async () => {
  assert.deepEqual([await unitProperty("NRestarts"), server.token], ["0", token]);
});

test("every sandbox is stopped, and the pool has just the volumes that the records name", async () => {
  assert.partialDeepStrictEqual(await server.listSandboxes(), [
    { name: "ephemeral", status: "stopped" },
    { name: "stopped", status: "stopped", currentSnapshotId: answered.stop.snapshot.id },
    { name: "busy", status: "stopped" },
  ]);
  await assertVolumesMatchRecords(server);
});

for (const [what, { snapshot, note }] of Object.entries(answered)) {
  test(`the snapshot of a ${what} that was answered is whole`, async () => {
    assert.deepEqual((await api.getSnapshot(snapshot.id)).snapshot, snapshot);
    assert.ok((await fileInSnapshot(server, snapshot.id, NOTE)) === note);
  });
}

test("the disk of the sandbox that was not persistent is dropped", async () => {
  assert.deepEqual(idsOf(await keptSnapshots(server, "ephemeral")), [answered.checkpoint.snapshot.id]);
});

test("the persistent one that ran resumes from a recovered snapshot, and keeps its earlier one", async () => {
  assert.partialDeepStrictEqual(await keptSnapshots(server, "busy"), [
    { recovered: true, sourceSessionId: busy.session.id, parentId: busy.earlier.snapshot.id },
    { id: busy.earlier.snapshot.id },
  ]);
  const { session } = await api.resume("busy");
  assert.ok((await api.read(session.id, NOTE)) === busy.note);
  await api.write(session.id, NOTE, "it works again");
  assert.match(
    await api.run(session.id, { command: "cat", args: [NOTE], wait: true, logs: true }),
    /works again/,
  );
  assert.ok((await fileInSnapshot(server, busy.earlier.snapshot.id, NOTE)) === busy.earlier.note);
});
