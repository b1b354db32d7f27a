// Saved memory is kept from view, counted, and never dropped or run without a word.

import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import test from "node:test";

import { Drive } from "sandbox-5";

import { ENGINE_FLAGS, KITS } from "./engines/engine.mjs";
import { assertProblem, visit } from "./ingress/visitor.mjs";
import { API, startEgress, withToken } from "./network/egress.mjs";
import { apiOf, keptSnapshots } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { runIn } from "./support/commands.mjs";
import { memoryLimitsOf } from "./support/host.mjs";
import { GVISOR, MEMORY, createThinking, tell, think, thoughtOf } from "./support/memory.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { E2E_ROOT, FORKYARD_BIN, succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { assertVolumesMatchRecords, clear, filesHolding, poolPath } from "./support/state.mjs";
import { newHolder, newProject } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const MIB = 1024 * 1024;

const { server, sites } = await startEgress([...ENGINE_FLAGS, "--memory-per-vcpu", "512MiB"]);
const api = apiOf(server);
const forkyard = commandLineOf(server);
test.afterEach(() => clear(server));

async function stopThinking(name, thought, settings) {
  const { session } = await createThinking(server, name, thought, settings);
  return (await api.stop(session.id, MEMORY)).snapshot;
}

const imageOf = ({ id }) => join(poolPath(server), "snapshot", id, "volume/memory/image");

/** Runs `action` with the server as `settings` say, as after an upgrade. */
async function upgraded(settings, action) {
  const { flags, binary } = server;
  const restart = async (next) => {
    await server.down();
    await Object.assign(server, next).start();
  };
  await restart(settings);
  try {
    await action();
  } finally {
    await restart({ flags, binary });
  }
}

test("it is encrypted, and in no diff, export, listing or file", async () => {
  const secret = `secret-${crypto.randomUUID()}`;
  const { session } = await createThinking(server, "keeper", secret);
  const { snapshot: files } = await api.checkpoint("keeper");
  const { snapshot } = await api.stop(session.id, MEMORY);
  assert.equal(fs.statSync(imageOf(snapshot)).size, snapshot.memoryBytes);
  assert.deepEqual(await filesHolding(server, secret), []);

  assert.deepEqual((await forkyard.json("diff", files.id, snapshot.id)).changes, []);
  const get = (route, query) =>
    server.fetch("GET", `/forkyard/v1/snapshots/${snapshot.id}/${route}`, { query });
  const size = async (id) =>
    (
      await (
        await server.fetch("GET", `/forkyard/v1/snapshots/${id}/archive`, { query: { path: "/tmp" } })
      ).bytes()
    ).length;
  assert.equal(await size(snapshot.id), await size(files.id));
  assert.doesNotMatch(await (await get("files", { path: "/" })).text(), /memory/);
  for (const path of ["/memory/image", "/../memory/image"])
    assert.equal((await get("file", { path })).status, 404);

  const { session: plain } = await api.resume("keeper", { __memory: false });
  assert.equal(await runIn(server, plain.id, "find / -xdev -path '*/memory/image'", { sudo: true }), "");
});

test("it counts as its snapshot's storage, and as none of the disks that come from that", async (context) => {
  const holder = await newHolder(server, "admin", await newProject(server));
  context.after(() => clear(holder));
  const theirs = apiOf(holder);
  const stored = async () => (await theirs.project()).project.usage.storageBytes;
  const { session } = await createThinking(holder, "large", "");
  await tell(holder, session.id, `ballast = os.urandom(${100 * MIB})`);
  const { snapshot } = await theirs.checkpoint("large", MEMORY);
  assert.ok(snapshot.memoryBytes > 100 * MIB);
  await until("the memory to count", async () => (await stored()) >= snapshot.memoryBytes);

  const fork = await theirs.create({ source: { type: "snapshot", snapshotId: snapshot.id } });
  const { snapshot: later } = await theirs.stop(fork.session.id);
  assert.ok(later.sizeBytes < 10 * MIB && later.memoryBytes === undefined, JSON.stringify(later));
  assert.ok(!fs.existsSync(imageOf(later)));

  await theirs.updateProject({ quotas: { storageBytes: snapshot.memoryBytes + 70 * MIB } });
  assertRefusal(await theirs.attempt.checkpoint("large", MEMORY), 409, "memory_not_saved", /quota/);
  await theirs.deleteSnapshot(snapshot.id);
  await until("the memory to be given back", async () => {
    // This wakes the pool's cleaner.
    await succeed(["btrfs", "filesystem", "sync", poolPath(server)]);
    return (await stored()) < 50 * MIB;
  });
});

test("a restored process never runs without its own policy and secrets", async () => {
  const { session } = await createThinking(server, "source", "", { networkPolicy: withToken("old") });
  const call = `
import threading
def run():
    while True:
        instance = open("/dev/forkyard-instance").read().strip()
        try: urllib.request.urlopen("https://${API}/" + instance, timeout=1).read()
        except OSError: time.sleep(0.01)
threading.Thread(target=run, daemon=True).start()`;
  await tell(server, session.id, call);
  const instanceOf = ({ id }) => runIn(server, id, "cat /dev/forkyard-instance");
  const shut = await api.fork("source", { networkPolicy: { mode: "deny-all" }, ...MEMORY });
  const open = await api.fork("source", { networkPolicy: withToken("new"), ...MEMORY });
  const [source, , allowed] = await Promise.all([session, shut.session, open.session].map(instanceOf));

  const seen = new Set();
  await until("the fork's requests", () => {
    for (const { url, headers } of sites.requests()) seen.add(`${url} ${headers.authorization}`);
    return seen.has(`/${allowed} new`);
  });
  // A request that was being made at the fork has the old address, and the new credential.
  seen.delete(`/${source} new`);
  assert.deepEqual(seen, new Set([`/${source} old`, `/${allowed} new`]));
});

test("a sandbox that is nearly full is saved and restored, and is held to its limit afterwards", async () => {
  const { session } = await createThinking(server, "full", "whole");
  const before = await memoryLimitsOf(server);
  await tell(server, session.id, `ballast = b"x" * ${440 * MIB}`);
  const fork = await api.fork("full", MEMORY);
  assert.equal(await tell(server, fork.session.id, "reply = ballast.count(b'x')"), 440 * MIB);
  await untilEqual(() => memoryLimitsOf(server), before);
});

test("if it cannot be saved, the sandbox runs on and nothing is left of the attempt", async () => {
  const { session } = await createThinking(server, "source", "on");
  // The gVisor of Debian 13 cannot save a file that is open and deleted.
  await tell(server, session.id, "file = open('gone', 'w'); os.remove('gone')");
  for (const attempt of [
    () => api.attempt.checkpoint("source", MEMORY),
    () => api.attempt.fork("source", MEMORY),
    () => api.attempt.stop(session.id, MEMORY),
  ]) {
    assertRefusal(await attempt(), 409, "memory_not_saved", /runs on: .*deleted/);
    assert.equal(await tell(server, session.id, "reply = thought"), "on");
  }
  // A fork that could not use the memory is told so before any save is tried.
  const larger = await api.attempt.fork("source", { ...MEMORY, resources: { vcpus: 2 } });
  assertRefusal(larger, 409, "memory_not_restored", "vCPUs is 1, not 2");
  assert.deepEqual([await keptSnapshots(server), (await server.listSandboxes()).length], [[], 1]);
  await assertVolumesMatchRecords(server);
  await tell(server, session.id, "file.close()");
  assert.equal(await thoughtOf(server, (await api.fork("source", MEMORY)).sandbox.name), "on");

  await api.update("source", { resources: { vcpus: 2 } });
  assertRefusal(
    await api.attempt.stop(session.id, MEMORY),
    409,
    "memory_not_saved",
    /could not resume.*vCPUs is 1, not 2/,
  );

  const drive = await Drive.getOrCreate({ name: "mounted", maxSize: 32 * MIB });
  await api.create({ ...GVISOR, name: "driven", mounts: { "/data": { drive: drive.name } } });
  assertRefusal(await api.attempt.checkpoint("driven", MEMORY), 400, "not_supported", /drive/);
});

/** Damages a snapshot's memory, or mends what an earlier call did. */
async function flipBit(snapshot) {
  const volume = dirname(dirname(imageOf(snapshot)));
  await succeed(["btrfs", "property", "set", "-ts", volume, "ro", "false"]);
  const [image, byte, place] = [
    fs.openSync(imageOf(snapshot), "r+"),
    Buffer.alloc(1),
    snapshot.memoryBytes - 1000,
  ];
  fs.readSync(image, byte, 0, 1, place);
  fs.writeSync(image, Buffer.of(byte[0] ^ 1), 0, 1, place);
  fs.closeSync(image);
  await succeed(["btrfs", "property", "set", "-ts", volume, "ro", "true"]);
}

test("if it cannot be restored the error says why, and the files can be had alone", async () => {
  const { session } = await createThinking(server, "sleeper", "deep");
  await api.write(session.id, "/tmp/note", "kept");
  const { snapshot } = await api.stop(session.id, MEMORY);
  const source = { type: "snapshot", snapshotId: snapshot.id };
  const refused = (reply, why) =>
    assertRefusal(reply, 409, "memory_not_restored", new RegExp(`${why}.*__memory: false`));
  refused(await api.attempt.create({ source, __engine: "container" }), "needs the engine `gvisor`");
  refused(await api.attempt.fork("sleeper", { resources: { vcpus: 2 } }), "vCPUs is 1, not 2");

  await flipBit(snapshot);
  refused(await api.attempt.resume("sleeper"), "damaged");
  await forkyard.fails(["resume", "sleeper"], 1, /damaged.*--no-memory/);
  await assertVolumesMatchRecords(server);
  assert.equal(
    await api.read((await api.resume("sleeper", { __memory: false })).session.id, "/tmp/note"),
    "kept",
  );
  refused(await api.attempt.rollback("sleeper", snapshot.id), "damaged");
});

test("visitors cannot have a restore that failed tried again for ten seconds", async () => {
  const { session, routes } = await createThinking(server, "sleeper", "deep", {
    ports: [3000],
    __wake: true,
  });
  const { snapshot } = await api.stop(session.id, MEMORY);
  await flipBit(snapshot);
  const began = performance.now();
  assertProblem(await visit(routes[0].url), 503, "SANDBOX_WAKE_FAILED");
  await flipBit(snapshot);
  await until("a visitor to wake it", async () => (await visit(routes[0].url)).status !== 503);
  assert.ok(performance.now() - began >= 10_000);
  assert.equal((await api.get("sleeper")).session.restored, true);
});

test("it is restored after the kit has changed, unless the operator refuses the old one", async (context) => {
  await stopThinking("sleeper", "older");
  const kits = join(E2E_ROOT, "changed-kits");
  context.after(() => fs.rmSync(kits, { recursive: true }));
  fs.mkdirSync(kits);
  await succeed(["cp", "--archive", join(KITS, "gvisor"), kits]);
  const runsc = join(kits, "gvisor/usr/bin/runsc");
  fs.writeFileSync(runsc, replaced(fs.readFileSync(runsc), "0.0~2024", "0.0~2025"));

  const flags = server.flags.map((flag) => (flag === KITS ? kits : flag));
  await upgraded({ flags: [...flags, "--saved-gvisor", "refuse"] }, async () =>
    assertRefusal(
      await api.attempt.resume("sleeper"),
      409,
      "memory_not_restored",
      "another release of gVisor",
    ),
  );
  await upgraded({ flags }, async () => {
    assert.equal(await thoughtOf(server, "sleeper"), "older");
    assert.equal(await thoughtOf(server, (await api.fork("sleeper", MEMORY)).sandbox.name), "older");
  });
});

test("it is restored after Forkyard has changed, with the agent that it was saved with", async (context) => {
  await stopThinking("sleeper", "older");
  const binary = join(E2E_ROOT, "changed-forkyard");
  context.after(() => fs.rmSync(binary));
  const [before, after] = ["the request is out of order", "the request is OUT OF ORDER"];
  fs.writeFileSync(binary, replaced(fs.readFileSync(FORKYARD_BIN), before, after), { mode: 0o755 });
  const count = `grep -ac '${after}' /dev/.forkyard-agent; :`;

  await upgraded({ binary }, async () => {
    assert.notEqual(await runIn(server, (await api.create(GVISOR)).session.id, count), "0");
    const { session } = await api.resume("sleeper");
    assert.deepEqual(
      [await runIn(server, session.id, count), await runIn(server, session.id, "sudo id -u")],
      ["0", "0"],
    );
    await think(server, session.id, `${await thoughtOf(server, "sleeper")} and newer`);
    await api.stop(session.id, MEMORY);
  });
  assert.equal(await thoughtOf(server, "sleeper"), "older and newer");
});

/** Changes each `before` in a program to `after`, which is as long. */
function replaced(program, before, after) {
  assert.ok(program.includes(before), `the program has no ${before}`);
  for (let place = 0; (place = program.indexOf(before, place)) >= 0;) place += program.write(after, place);
  return program;
}
