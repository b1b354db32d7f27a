// A live fork has its source's disk as it was at one instant, and the source does not notice.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, idsOf, keptSnapshots, times } from "./support/api.mjs";
import { untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, detach, shell, untilPrinted } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, noteIdle, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer();
const api = apiOf(server);

function forkLive(source) {
  return Sandbox.fork({ sourceSandbox: source.name, __live: true });
}

async function names() {
  return (await server.listSandboxes()).map(({ name }) => name).sort();
}

test("a live fork has unflushed and mapped writes and no process, and then goes its own way", async () => {
  const source = await Sandbox.create({ persistent: false });
  const writer = `
import mmap, time
plain = open("plain", "wb", buffering=0); plain.write(b"unflushed ")
file = open("mapped", "w+b"); file.truncate(6)
memory = mmap.mmap(file.fileno(), 6); memory[:] = b"mapped"
print("written", flush=True); time.sleep(3600)`;
  await untilPrinted(
    await source.runCommand({ cmd: "python3", args: ["-c", writer], detached: true }),
    "written",
  );

  const fork = await forkLive(source);
  assert.equal(await shell(fork, "cat plain mapped; touch in-fork"), "unflushed mapped");
  assert.equal((await attempt(fork, "grep -l python /proc/[0-9]*/comm")).stdout, "");
  assert.equal(await shell(source, "touch in-source; echo *"), "in-source mapped plain");
  assert.equal(await shell(fork, "echo *"), "in-fork mapped plain");
  assert.equal((await api.get(source.name)).sandbox.currentSnapshotId, undefined);
});

test("the source keeps its session, its processes and an open stream, and gets no signal", async () => {
  const source = await Sandbox.create();
  const before = await api.get(source.name);
  const counter =
    "trap 'echo continued' CONT; for n in 1 2 3; do echo $n; until [ -e $n ]; do sleep 0.02; done; done";
  const command = await detach(source, counter);
  const lines = [];
  for await (const { data } of command.logs()) {
    lines.push(data);
    await forkLive(source);
    await shell(source.currentSession(), `touch ${lines.length}`);
  }
  assert.deepEqual([lines.join(""), (await command.wait()).exitCode], ["1\n2\n3\n", 0]);
  assert.deepEqual(await api.get(source.name), before);
});

for (const journalMode of ["WAL", "DELETE"]) {
  test(`forks taken beside a busy SQLite writer in ${journalMode} mode pass integrity_check`, async () => {
    const source = await Sandbox.create();
    const content = fs.readFileSync(new URL("programs/ledger.mjs", import.meta.url));
    await source.writeFiles([{ path: "ledger.mjs", content }]);
    await untilPrinted(await detach(source, `node ledger.mjs write ${journalMode}`), "busy");

    const progress = [];
    for (let round = 0; round < 5; round++) {
      const { transfers, ...verdict } = JSON.parse(
        await shell(await forkLive(source), "node ledger.mjs check"),
      );
      assert.deepEqual(verdict, { integrity: "ok", total: 0 });
      progress.push(transfers);
    }
    assert.ok(progress[0] >= 10 && progress.at(-1) > progress[0], `the writer stood still: ${progress}`);
  });
}

test("many forks of one call see the same instant, across files too", async () => {
  const source = await Sandbox.create();
  const writer =
    "for ((n = 0; ; n++)); do for f in {a..t}; do echo $n >>$f; done; ((n == 5)) && echo busy; done";
  await untilPrinted(await detach(source, writer), "busy");

  const { forks } = await api.forks(source.name, { count: 8, live: true });
  const counts = await times(8, async (number) =>
    shell(await Sandbox.get({ name: forks[number].sandbox.name }), "for f in {a..t}; do wc -l <$f; done"),
  );
  assert.equal(new Set(forks.map(({ sandbox }) => sandbox.name)).size, 8);
  assert.equal(new Set(counts).size, 1);
  // The writer was somewhere in one round: the files before that place are one line ahead.
  const lengths = counts[0].split("\n").map(Number);
  assert.deepEqual(
    lengths,
    lengths.toSorted((left, right) => right - left),
  );
  assert.ok(lengths[0] - lengths.at(-1) <= 1 && lengths[0] > 5, `${lengths}`);
});

test("forks take names and overrides, and without `live` the current snapshot", async () => {
  const source = await Sandbox.create({ name: "source", env: { FIX: "none" } });
  await shell(source, "echo saved >file");
  await source.stop();
  await shell(source, "echo unsaved >file");
  const { forks } = await api.forks("source", {
    names: ["left", "right"],
    overrides: { env: { FIX: "tried" } },
  });
  assert.partialDeepStrictEqual(forks, [
    { sandbox: { name: "left" }, session: { status: "running" }, routes: [] },
    { sandbox: { name: "right" }, session: { status: "running" }, routes: [] },
  ]);
  assert.equal(await shell(await Sandbox.get({ name: "right" }), "echo $(cat file) $FIX"), "saved tried");
});

test("a live fork of a stopped sandbox has its current snapshot, and does not resume it", async () => {
  const source = await Sandbox.create();
  await shell(source, "echo saved >file");
  const { snapshot } = await source.stop();
  const fork = await forkLive(source);
  assert.deepEqual([fork.sourceSnapshotId, await shell(fork, "cat file")], [snapshot.id, "saved"]);
  assert.equal((await api.get(source.name)).sandbox.status, "stopped");
});

test("forks are made all or none", async () => {
  await api.create({ name: "source" });
  await api.create({ name: "taken" });
  for (const [request, message] of [
    [{ names: ["first", "taken", "last"] }, "already exists"],
    [{ names: ["first", "source"] }, "already exists"],
    [{ names: ["twice", "twice"] }, /names|twice/],
    [{ names: ["first", "no good"] }, "name"],
    [{ names: ["first"], count: 2 }, /count|names/],
    [{ count: 0 }, "count"],
    [{ count: 257 }, "count"],
    [{ count: 2, overrides: { name: "first" } }, "name"],
    [{ count: 2, overrides: { resources: { vcpus: 3 } } }, "vcpus"],
  ]) {
    assertRefusal(await api.attempt.forks("source", { ...request, live: true }), 400, "bad_request", message);
    assert.deepEqual(await names(), ["source", "taken"]);
  }
  await untilEqual(() => keptSnapshots(server), []);
  await assertVolumesMatchRecords(server);
});

test("two calls that want the same names in opposite orders do not block each other", async () => {
  await api.create({ name: "source" });
  const wanted = ["a", "b", "c", "d"];
  const replies = await Promise.all(
    [wanted, wanted.toReversed()].map((order) => api.attempt.forks("source", { names: order, live: true })),
  );
  assert.deepEqual(replies.map(({ status }) => status).sort(), [200, 400]);
  assert.deepEqual(await names(), [...wanted, "source"]);
});

test("the snapshot of a live fork stays while anything descends from it, and no longer", async () => {
  const untilIdle = await noteIdle(server);
  const source = await Sandbox.create();
  await shell(source, "echo live >file");
  await api.forks(source.name, { names: ["stopped", "ephemeral"], live: true });
  const [shared, ...others] = await keptSnapshots(server);
  assert.deepEqual([shared.origin, others], ["fork", []]);
  await api.delete(source.name);

  const ephemeral = await Sandbox.get({ name: "ephemeral" });
  await ephemeral.update({ persistent: false });
  await ephemeral.stop();
  assert.equal(await shell(ephemeral, "cat file"), "live");
  const { snapshot: child } = await (await Sandbox.get({ name: "stopped" })).stop();
  await api.delete("ephemeral");
  await api.delete("stopped");
  assert.deepEqual(idsOf(await keptSnapshots(server)), [child.id, shared.id]);

  await api.deleteSnapshot(child.id);
  await untilEqual(() => keptSnapshots(server), []);
  await untilIdle();
});
