/** What /proc says of a process. */

import fs from "node:fs";

const ESTABLISHED = "01";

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
