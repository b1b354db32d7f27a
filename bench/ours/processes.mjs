/** What /proc says of a process. */

import fs from "node:fs";

const ESTABLISHED = "01";
const TICKS_PER_SECOND = 100;

/** @param {number} pid */
export function childrenOf(pid) {
  const list = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8");
  return (list.match(/\d+/g) ?? []).map(Number);
}

/** @param {number} pid */
export function isAlive(pid) {
  // One that has ended but is not yet reaped has no executable.
  return fs.existsSync(`/proc/${pid}/exe`);
}

/**
 * @param {number} pid
 * @param {"VmRSS" | "VmHWM"} field Its resident memory now, or at its peak.
 */
export function memoryOf(pid, field) {
  const status = fs.readFileSync(`/proc/${pid}/status`, "utf8");
  return parseInt(status.split(`${field}:`)[1]) * 1024;
}

/** @param {number} pid */
export function forgetPeakMemory(pid) {
  fs.writeFileSync(`/proc/${pid}/clear_refs`, "5");
}

/**
 * What its descriptors lead to.
 *
 * @param {number} pid
 */
export function openFilesOf(pid) {
  return fs.readdirSync(`/proc/${pid}/fd`).flatMap((descriptor) => {
    try {
      return fs.readlinkSync(`/proc/${pid}/fd/${descriptor}`);
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code === "ENOENT") return [];
      throw error;
    }
  });
}

/**
 * The sockets of the open TCP connections in its network namespace, as `openFilesOf` names them.
 *
 * @param {number} pid
 */
export function connectionsOf(pid) {
  const lines = fs.readFileSync(`/proc/${pid}/net/tcp`, "utf8").split("\n");
  const sockets = lines.map((line) => line.trim().split(/\s+/));
  return sockets.filter((fields) => fields[3] === ESTABLISHED).map((fields) => `socket:[${fields[9]}]`);
}

/**
 * With that of the children that it has reaped.
 *
 * @param {number} pid
 */
export function cpuSecondsOf(pid) {
  const fields = fs.readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

/**
 * The cgroups, one in each hierarchy, that hold a keeper's sandboxes. The claim that it has open names them.
 *
 * @param {number} keeperPid
 * @returns {string[]}
 */
export function topCgroupsOf(keeperPid) {
  const claim = openFilesOf(keeperPid).find((file) => file.startsWith("/run/forkyard/claims/"));
  if (!claim) throw new Error("the keeper holds no claim");
  return JSON.parse(fs.readFileSync(claim, "utf8")).cgroups.hierarchies.map(
    (/** @type {{ path: string }} */ { path }) => path,
  );
}

/** @param {number} keeperPid */
export function sandboxCpuSeconds(keeperPid) {
  const tops = topCgroupsOf(keeperPid);
  const [legacy] = tops.map((top) => `${top}/cpuacct.usage`).filter(fs.existsSync);
  if (legacy) return Number(fs.readFileSync(legacy, "utf8")) / 1e9;
  return parseInt(fs.readFileSync(`${tops[0]}/cpu.stat`, "utf8").split("usage_usec")[1]) / 1e6;
}
