// What the host sees of a server and its sandboxes. Other servers may run here too, and are left out.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";

import { until } from "./poll.mjs";
import { succeed } from "./programs.mjs";

const CGROUPS = "/sys/fs/cgroup";
const UNIFIED = fs.existsSync(`${CGROUPS}/cgroup.controllers`);

/** Gives `otherwise` if what `read` looks at has gone meanwhile, as processes and cgroups do. */
function unlessGone(read, otherwise) {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ESRCH", "ENODEV", "EINVAL"].includes(error.code)) return otherwise;
    throw error;
  }
}

function readText(path) {
  return unlessGone(() => fs.readFileSync(path, "utf8"), "");
}

function lines(text) {
  return text.split("\n").filter(Boolean);
}

function processes() {
  return fs.readdirSync("/proc").filter((name) => /^\d+$/.test(name));
}

/** The fields of a process's or a thread's status file. */
export function statusOf(pid) {
  return Object.fromEntries(
    lines(readText(`/proc/${pid}/status`)).map((line) => line.trim().split(/:\s*/, 2)),
  );
}

export function isAlive(pid) {
  return /^[^Z]/.test(statusOf(pid).State ?? "");
}

/** How far a process's resident memory rose during `action`, in bytes. */
export async function peakMemoryDuring(pid, action) {
  const peak = () => parseInt(statusOf(pid).VmHWM) * 1024;
  fs.writeFileSync(`/proc/${pid}/clear_refs`, "5");
  const before = peak();
  await action();
  return peak() - before;
}

/** Starts an idle command in a session, and gives its process id on the host. */
export async function plantProcess(server, sessionId) {
  const name = randomUUID();
  const json = { command: "bash", args: ["-c", `exec -a ${name} sleep infinity`] };
  await server.call("POST", `/v2/sandboxes/sessions/${sessionId}/cmd`, { json });
  return until("the planted process", () =>
    processes().find((pid) => readText(`/proc/${pid}/cmdline`).startsWith(name)),
  );
}

/** The directory of a process's cgroup in each hierarchy, by the hierarchy's controllers. */
function cgroupsOf(pid) {
  const memberships = lines(readText(`/proc/${pid}/cgroup`)).map((line) => line.split(":"));
  const inUse = memberships.filter(([, controllers]) =>
    UNIFIED ? controllers === "" : /^[a-z_,]+$/.test(controllers),
  );
  return new Map(inUse.map(([, controllers, path]) => [controllers, join(CGROUPS, controllers, path)]));
}

export function isFrozen(pid) {
  const group = cgroupsOf(pid).get(UNIFIED ? "" : "freezer");
  return /frozen 1|FROZEN/.test(readText(join(group, UNIFIED ? "cgroup.events" : "freezer.state")));
}

/** The tightest limit that `read` finds in a process's cgroup and those above it. */
function tightest(pid, controller, read) {
  const [, leaf] = [...cgroupsOf(pid)].find(
    ([controllers]) => UNIFIED || controllers.split(",").includes(controller),
  );
  const limits = [];
  for (let group = leaf; group !== CGROUPS; group = dirname(group)) {
    limits.push(read((file) => readText(join(group, file)).split(" ").map(Number)));
  }
  return Math.min(...limits.filter((limit) => limit > 0));
}

/** The limits that the kernel holds a process to. */
export function limitsOf(pid) {
  const quota = (read) =>
    UNIFIED ? read("cpu.max") : [...read("cpu.cfs_quota_us"), ...read("cpu.cfs_period_us")];
  return {
    cpus: tightest(pid, "cpu", (read) => quota(read)[0] / quota(read)[1]),
    memory: tightest(pid, "memory", (read) => read(UNIFIED ? "memory.max" : "memory.limit_in_bytes")[0]),
    processes: tightest(pid, "pids", (read) => read("pids.max")[0]),
  };
}

function mountsOf(pid) {
  return lines(readText(`/proc/${pid}/mounts`)).map((line) => {
    const [source, path, type] = line.split(" ");
    return { source, path, type };
  });
}

/** The mounts within a server's data directory, as a process sees them. */
export function mountsUnder(server, pid) {
  return mountsOf(pid).filter(({ path }) => path.startsWith(server.dataDir));
}

/** The paths of a server's pools, as a process sees them. */
export function poolsOf(server, pid) {
  return mountsUnder(server, pid).flatMap(({ type, path }) => (type === "btrfs" ? [path] : []));
}

/** A server's keeper, and any children that it has forked for requests. */
export function keepersOf(server) {
  const isKeeper = (pid) => readText(`/proc/${pid}/comm`) === "forkyard-keeper\n";
  return processes().filter((pid) => isKeeper(pid) && poolsOf(server, pid).length > 0);
}

/** By inode: once the keeper that attached a file has gone, its path lacks its filesystem's mount point. */
export async function loopDevicesOf(server) {
  const devicesOf = (pool) => succeed(["losetup", "--associated", join(server.dataDir, "keeper", pool)]);
  return (await Promise.all(["pool", "image-pool"].map(devicesOf))).flatMap(lines);
}

function idleKeeperOf(server) {
  return until("the keeper to be idle", () => {
    const keepers = keepersOf(server);
    return keepers.length === 1 && keepers[0];
  });
}

/** The cgroups, one in each hierarchy, that hold all of a server's sandboxes. Its claim names them. */
export async function topCgroupsOf(server) {
  const claim = openFilesOf(await idleKeeperOf(server)).find((path) =>
    path.startsWith("/run/forkyard/claims/"),
  );
  return JSON.parse(readText(claim)).cgroups.hierarchies.map(({ path }) => path);
}

/** The host's ids of every process of a server's sandboxes. */
export async function sandboxProcesses(server) {
  const [top] = await topCgroupsOf(server);
  return fs.globSync(`${top}/[0-9]*/**/cgroup.procs`).flatMap((list) => lines(readText(list)));
}

/** The different limits that their memory has. */
export async function memoryLimitsOf(server) {
  const limits = (await sandboxProcesses(server)).map(
    (pid) => cgroupsOf(pid).size > 0 && limitsOf(pid).memory,
  );
  return new Set(limits.filter(Number.isFinite));
}

export function openFilesOf(pid) {
  const target = (descriptor) => unlessGone(() => [fs.readlinkSync(`/proc/${pid}/fd/${descriptor}`)], []);
  return fs.readdirSync(`/proc/${pid}/fd`).flatMap(target);
}

function directoriesIn(top) {
  const entries = unlessGone(() => fs.readdirSync(top, { withFileTypes: true }), []);
  const children = entries.filter((entry) => entry.isDirectory()).map(({ name }) => join(top, name));
  return [top, ...children.flatMap(directoriesIn)];
}

/** What a process has open, but for HTTP connections and the database's, which are pooled. */
function descriptorsOf(pid) {
  const connections = lines(readText(`/proc/${pid}/net/tcp`)).map(
    (line) => `socket:[${line.trim().split(/\s+/)[9]}]`,
  );
  return openFilesOf(pid)
    .filter((target) => !connections.includes(target) && !/\.(db|sqlite3?)(-\w+)?$/.test(target))
    .map((target) => target.replace(/\[\d+\]/, ""))
    .sort();
}

function childrenOf(parents) {
  return processes().filter((pid) => parents.includes(statusOf(pid).PPid));
}

async function linesIn(pid, ...command) {
  return lines(await succeed(["nsenter", `--mount=/proc/${pid}/ns/mnt`, ...command]));
}

async function subvolumesOf(server, keeper) {
  const listings = poolsOf(server, keeper).map((pool) => linesIn(keeper, "btrfs", "subvolume", "list", pool));
  return (await Promise.all(listings)).flat().map((line) => line.split(" path ")[1]);
}

/** All but the slots' empty lock files, which are reused and so never outnumber the slots. */
function filesOf(server) {
  const files = fs.readdirSync(server.dataDir, { recursive: true });
  // These are made at their first use, and stay.
  return files.filter((file) => !/^(keeper\/slots\/\d+(\.freeze)?\.lock|server\/output)$/.test(file)).sort();
}

/** Everything that a server holds on the host. */
export async function footprint(server) {
  const keeper = await idleKeeperOf(server);
  const mounts = mountsUnder(server, keeper);
  const gateway = mounts.find(({ type }) => type === "nsfs").path;
  const cgroups = (await topCgroupsOf(server)).flatMap(directoriesIn);
  const members = cgroups.flatMap((group) => lines(readText(join(group, "cgroup.procs"))));
  // Under systemd, one idle process keeps the sandboxes' unit alive until `down`.
  const holder = readText(join(cgroups[0], "holder", "cgroup.procs")).trim();
  const children = childrenOf([keeper, `${server.pid}`]).filter((pid) => pid !== keeper);
  return {
    processes: [...new Set([...members, ...children])].filter((pid) => pid !== holder).sort(),
    // While an idle server restarts, another can take its claim, and the cgroups then get a new name.
    cgroups: cgroups.map((group) => group.replace(/forkyard-\d+-[0-9a-f]+/, "forkyard")),
    mounts: [...mounts, ...mountsUnder(server, process.pid)],
    links: await linesIn(keeper, "nsenter", `--net=${gateway}`, "ip", "-brief", "link"),
    subvolumes: await subvolumesOf(server, keeper),
    descriptors: { server: descriptorsOf(server.pid), keeper: descriptorsOf(keeper) },
    files: filesOf(server),
  };
}

/** The footprint of a server that has no sandbox. The kernel frees their links in the background. */
export function idleFootprint(server) {
  return until("the server to hold no process and no guest's link", async () => {
    const held = await footprint(server);
    if (held.processes.length > 0 || held.links.some((link) => link.includes("@"))) return false;
    // One reading can catch the sockets of a chore's request to the keeper.
    return isDeepStrictEqual((await footprint(server)).descriptors, held.descriptors) && held;
  });
}
