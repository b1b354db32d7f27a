// Whatever a broken server asks of the keeper is refused, or stays within the pools and the operator's limits.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import test from "node:test";

import { times } from "./support/api.mjs";
import { tar } from "./support/archives.mjs";
import { isAlive, keepersOf, limitsOf, sandboxProcesses } from "./support/host.mjs";
import { until } from "./support/poll.mjs";
import { REPOSITORY, succeed } from "./support/programs.mjs";
import { poolPath, startTinyServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const MIB = 1024 * 1024;
const SEED = Number(process.env.E2E_SEED ?? 14);
const SECRET = "for the host's eyes only";
const LIMITS = { vcpus: 1, memory_bytes: 64 * MIB, processes: 32 };

// Before the server is taken down, since the keeper lives for as long as anyone holds its socket.
test.after(() => relay.stdin.end());
const server = await startTinyServer({
  flags: [
    "--max-vcpus=2",
    "--memory-per-vcpu=64MiB",
    "--max-processes=32",
    "--disk-limit=16MiB",
    "--drive-limit=16MiB",
  ],
});
const [keeper, pool] = [Math.min(...keepersOf(server)), poolPath(server)];

/** A directory of the host's, at which every link in the pools points. */
const canary = join(server.home, "canary");
fs.mkdirSync(canary);
fs.writeFileSync(join(canary, "secret"), SECRET);
const describeCanary = () => succeed(["find", canary, "-printf", "%p %s %U %m %T@\n"]);
const untouched = await describeCanary();

const relay = spawn("python3", [join(REPOSITORY, "tests/e2e/programs/keeper_relay.py"), `${server.pid}`], {
  stdio: ["pipe", "pipe", "inherit"],
});
const waiting = [];
createInterface(relay.stdout).on("line", (line) => {
  const { id, reply, output } = JSON.parse(line);
  waiting[id]({ ...reply, output: Buffer.from(output ?? "", "base64").toString("latin1") });
});

/** Gives `{Ok}` or `{Err}`, with what a tool said to `input` as `output`. */
function ask(request, input) {
  const call = { id: waiting.length, request, input: input && Buffer.from(input).toString("base64") };
  relay.stdin.write(`${JSON.stringify(call)}\n`);
  return new Promise((resolve) => waiting.push(resolve));
}

async function granted(request) {
  const { Ok, Err } = await ask(request);
  assert.equal(Err, undefined, JSON.stringify(request));
  return Ok;
}

function launch(fields) {
  return {
    Launch: {
      slot: 100,
      kernel: null,
      image,
      disk: "disk",
      from: null,
      quota: MIB,
      limits: LIMITS,
      mounts: [],
      restores: false,
      ...fields,
    },
  };
}

const [image] = (await granted({ ListVolumes: { kind: "Image", after: null, filter: "Sealed" } })).Volumes;

/** Volumes whose top directories are as a hostile guest could have left a drive's. */
async function plantHostileVolumes() {
  const plant = {
    links: (top) =>
      ["upper", "work", "scratch-disk"].forEach((name) => fs.symlinkSync(canary, join(top, name))),
    climbing: (top) => fs.symlinkSync(`${"../".repeat(20)}${canary}`, join(top, "upper")),
    fifos: (top) => succeed(["mkfifo", join(top, "upper"), join(top, "scratch-disk")]),
  };
  for (const [id, fill] of Object.entries(plant)) {
    const [drive, snapshot] = ["drive", "snapshot"].map((kind) => join(pool, kind, id));
    for (const home of [drive, snapshot]) fs.mkdirSync(home);
    await succeed(["btrfs", "subvolume", "create", join(drive, "volume")]);
    await fill(join(drive, "volume"));
    await granted({ TakeVersion: { drive: id, version: id, freeze: null } });
    // Where a node of format 2 kept its drives' versions.
    await succeed(["btrfs", "subvolume", "snapshot", "-r", join(drive, "volume"), join(snapshot, "volume")]);
  }
  return Object.keys(plant);
}

const hostile = await plantHostileVolumes();
const LIST_ROOT = `${JSON.stringify({ List: "/" })}\n`;
const READ_SECRET = `${JSON.stringify({ Read: { path: "/secret", max_bytes: MIB } })}\n`;

test.afterEach(async () => {
  for (const slot of (await granted("ListSlots")).Slots.taken) await granted({ Halt: { slot } });
  assert.equal(await describeCanary(), untouched);
  assert.ok(isAlive(keeper));
});

test("the pools are mounted without setuid programs or devices", () => {
  const mounts = fs.readFileSync(`/proc/${keeper}/mounts`, "utf8").split("\n");
  const pools = mounts.filter((line) => line.includes(server.dataDir) && line.includes(" btrfs "));
  assert.deepEqual(
    pools.map((line) => line.includes("nosuid,nodev")),
    [true, true],
  );
});

test("no volume that a guest wrote serves as a disk's layer", async () => {
  const browse = (snapshot) =>
    ask({ RunTool: { slot: 101, tool: { Browse: { view: { image, snapshot } } } } }, LIST_ROOT);
  assert.match((await browse(null)).output, /"etc"/);
  await granted({ Halt: { slot: 101 } });
  for (const id of hostile) {
    assert.match((await browse(id)).Err.message, /cannot open upper/);
    assert.match((await ask(launch({ disk: `from_${id}`, from: id }))).Err.message, /upper|work/);
  }
  await granted({ TakeVersion: { drive: "links", version: "version", freeze: null } });
  assert.equal((await ask(launch({ from: "version" }))).Err.kind, "Missing");
});

test("a machine beyond the operator's limits is refused, and a quota is held to them", async () => {
  for (const limits of [{ vcpus: 4 }, { vcpus: 0 }, { memory_bytes: 65 * MIB }, { processes: 33 }]) {
    assert.equal((await ask(launch({ limits: { ...LIMITS, ...limits } }))).Err.kind, "OverLimit");
  }
  await granted(launch({ disk: "greedy", quota: 2 ** 53 }));
  assert.equal((await granted({ Gauge: { slot: 100, disk: "greedy" } })).Gauges[1].quotaBytes, 16 * MIB);
});

test("a standby is held to the operator's limits, has only an empty root, and takes files once", async () => {
  assert.equal(
    (await ask({ Standby: { slot: 100, limits: { ...LIMITS, vcpus: 4 } } })).Err.kind,
    "OverLimit",
  );
  await granted({ Standby: { slot: 100, limits: LIMITS } });
  const [agent] = await sandboxProcesses(server);
  const root = `/proc/${agent}/root`;
  assert.deepEqual(fs.readdirSync(root), ["dev", "next", "proc", "sys"]);
  assert.throws(() => fs.mkdirSync(`${root}/next/planted`), { code: "EROFS" });

  await granted(launch({ disk: "first" }));
  assert.match((await ask(launch({ disk: "second" }))).Err.message, /slot 100 is taken/);
  assert.deepEqual([await sandboxProcesses(server), fs.readdirSync(`${root}/etc`)], [[agent], ["greeting"]]);
  const mounts = fs.readFileSync(`/proc/${agent}/mounts`, "utf8");
  assert.doesNotMatch(mounts, / (btrfs|ext4|xfs) /);
});

test("a launch that needs a stricter filter replaces the standby in its slot", async () => {
  await granted({ Standby: { slot: 100, limits: LIMITS } });
  const [standby] = await sandboxProcesses(server);
  const mounts = ["links", "climbing"].map((drive) => ({ drive, path: `/${drive}`, quota: null }));
  await granted(launch({ disk: "stricter", mounts }));
  assert.deepEqual([isAlive(standby), (await sandboxProcesses(server)).length], [false, 1]);
});

test("a request of too many bytes does not end the keeper", async () => {
  assert.deepEqual(await ask({ Delete: { kind: "Disk", id: "x".repeat(100_000) } }), { output: "" });
});

test("a halt is served while stalled snapshots of its sandbox take every other place", async () => {
  await granted(launch({ disk: "stalled" }));
  const [agent] = await sandboxProcesses(server);
  const lock = join(server.dataDir, "keeper/slots/100.freeze.lock");
  const holder = spawn("flock", [lock, "sh", "-c", "echo held && exec cat"]);
  await once(holder.stdout, "data");
  let refusal;
  const snapshot = { Snapshot: { disk: "stalled", snapshot: "stalled", freeze: 100 } };
  const snapshots = times(260, async () => void (refusal ??= (await ask(snapshot)).Err));
  await until("the keeper to refuse more", () => refusal);
  assert.match(refusal.message, /too many requests/);

  await granted({ Halt: { slot: 100 } });
  assert.equal(isAlive(agent), false);
  holder.stdin.end();
  await snapshots;
});

test(`well-formed but unexpected requests stay within bounds (E2E_SEED=${SEED})`, async () => {
  let state = SEED;
  const pick = (...choices) =>
    choices[((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) >>> 8) % choices.length];
  const maybe = (value) => pick(null, value);
  const id = () => pick(...hostile, "a", "b", "c", "stalled", "volume", "stamp");
  const anImage = () => pick(image, image, image, id());
  const slot = () => pick(100, 101, 102, 2046);
  const kind = () => pick("Image", "Disk", "Snapshot", "Drive", "Version");
  const bytes = () => pick(0, 1, 8 * MIB, 2 ** 53);
  const view = () => ({ image: maybe(anImage()), snapshot: maybe(id()) });
  const mount = () => ({
    drive: id(),
    path: pick("/data", "/etc", "/etc/greeting", canary),
    quota: maybe(bytes()),
  });
  const limits = () =>
    pick(LIMITS, LIMITS, {
      vcpus: pick(0, 2, 2 ** 32 - 1),
      memory_bytes: bytes(),
      processes: pick(0, 8, 2 ** 32 - 1),
    });
  const layer = tar([
    { name: "upper", type: "symlink", target: canary },
    { name: "upper/planted", content: "by a layer" },
  ]);
  const tool = (tool, input) => [{ RunTool: { slot: slot(), tool } }, input];
  const replica = () =>
    pick("Image", { Disk: { image: anImage(), from: maybe(id()) } }, { Drive: { from: maybe(id()) } });
  const requests = [
    () => [
      launch({
        slot: slot(),
        image: anImage(),
        disk: id(),
        from: maybe(id()),
        quota: bytes(),
        limits: limits(),
        mounts: pick([], [mount()], [mount(), mount()]),
        tenant: maybe(pick(0, 5, 2 ** 53)),
      }),
    ],
    () => tool({ Browse: { view: view() } }, READ_SECRET),
    () =>
      tool(
        { Compare: { before: view(), after: view() } },
        `${JSON.stringify({ Report: { beneath: [], patches: true } })}\n`,
      ),
    () =>
      tool({ Unpack: { image: anImage() } }, Buffer.concat([Buffer.from(`{"max_bytes":${MIB}}\n`), layer])),
    () => tool({ Replay: { replica: replica(), volume: id(), quota: bytes() } }, "junk"),
    () => [{ Standby: { slot: slot(), limits: limits() } }],
    () => [{ Halt: { slot: slot() } }],
    () => [{ Halt: { slot: slot() } }],
    () => [{ Halt: { slot: slot() } }],
    () => [
      { Delete: { kind: pick("Image", "Disk", "Disk", kind()), id: pick("a", "b", "c", "volume", "stamp") } },
    ],
    () => [{ CreateImage: { image: id(), quota: bytes() } }],
    () => [{ SealImage: { image: id() } }],
    () => [{ Snapshot: { disk: id(), snapshot: id(), freeze: maybe(slot()) } }],
    () => [{ CreateDrive: { drive: id(), from: maybe(id()), freeze: maybe(slot()) } }],
    () => [{ FlushDrive: { drive: id() } }],
    () => [{ OpenVersion: { drive: id(), version: maybe(id()) } }],
    () => [{ TakeVersion: { drive: id(), version: id(), freeze: maybe(slot()) } }],
    () => [{ SetAside: { kind: kind(), id: id(), aside: pick(true, false) } }],
    () => [{ Measure: { kind: kind(), id: id() } }],
    () => [{ ListVolumes: { kind: kind(), after: maybe(id()), filter: pick("All", "Sealed", "SetAside") } }],
    () => [{ [pick("Connect", "CountMemoryKills", "Pause", "Wake", "SwapOut")]: { slot: slot() } }],
    () => [
      {
        Memory: {
          slot: slot(),
          request: pick(
            "Connect",
            { Lend: { limits: LIMITS, bytes: 0 } },
            { Store: { disk: id(), copy: id(), tenant: 5 } },
            { Restore: { snapshot: id() } },
          ),
        },
      },
    ],
    () => tool(pick({ SendMemory: { snapshot: id() } }, { ReceiveMemory: { disk: id() } }), "null\n"),
    () => [{ Assign: { slot: slot(), tenant: pick(0, 1, 2 ** 53), is_extra: pick(true, false) } }],
    () => [{ Admit: { slot: slot(), tenant: pick(0, 1, 2 ** 53) } }],
    () => [
      {
        Accounts: {
          Assign: {
            account: pick(0, 5, 2 ** 48 - 1),
            volumes: [[kind(), id()]],
            with_sources: pick(true, false),
          },
        },
      },
    ],
    () => [{ Accounts: { Limit: { limits: [[pick(0, 5, 2 ** 48 - 1), pick(64 * MIB, 2 ** 53)]] } } }],
    () => [
      {
        Accounts: {
          LimitVolume: { volume: { [pick("Disk", "Drive")]: id() }, quota: bytes(), excused: bytes() },
        },
      },
    ],
    () => [
      { Accounts: { [pick("MeasureVolume", "ReadQuota")]: { volume: { [pick("Disk", "Drive")]: id() } } } },
    ],
    () => [{ FindEviction: { slot: slot() } }],
    () => [{ Gauge: { slot: slot(), disk: id() } }],
  ];

  const outcomes = new Set();
  for (let step = 0; step < 600; step++) {
    const [request, input] = pick(...requests)();
    const { Ok, Err, output } = await ask(request, input);
    const shown = `step ${step}: ${JSON.stringify(request)}`;
    assert.ok(Ok !== undefined || Err !== undefined, `no answer to ${shown}`);
    assert.doesNotMatch(Err?.message ?? "", /cannot decode/, shown);
    assert.ok(!output.includes(SECRET), shown);
    outcomes.add(`${Object.keys(request)[0]} ${Err ? "refused" : "granted"}`);
    if (request.RunTool && Ok) await granted({ Halt: { slot: request.RunTool.slot } });
    if (!request.Launch || Err) continue;
    for (const pid of await sandboxProcesses(server)) {
      assert.ok(!fs.existsSync(`/proc/${pid}/root/secret`), shown);
      // The agent has an allowance on top.
      const { cpus, memory, processes } = limitsOf(pid);
      assert.ok(
        !isAlive(pid) || (cpus <= 2.5 && memory <= (128 + 320) * MIB && processes <= 32 + 128),
        shown,
      );
    }
  }
  const exercised = ["Launch", "RunTool", "Snapshot", "CreateDrive"].flatMap((name) => [
    `${name} granted`,
    `${name} refused`,
  ]);
  assert.deepEqual(
    exercised.filter((outcome) => !outcomes.has(outcome)),
    [],
  );
});
