/**
 * The whole host's use of memory.
 *
 * A cgroup is not charged for all that it causes, and `MemAvailable` leaves out the caches. So this counts
 * every page that is not free, whoever holds it.
 */

import { execFileSync } from "node:child_process";
import fs from "node:fs";

/** The parts that /proc/meminfo names. The rest is mostly the kernel's own pages. */
const PARTS = {
  processes: ["AnonPages"],
  "page cache": ["Cached", "Buffers"],
  slab: ["Slab"],
  "page tables, stacks and per-CPU": ["PageTables", "KernelStack", "Percpu"],
};

/** In bytes. Only the difference between two readings means anything. */
export function memoryInUse() {
  const page = Number(execFileSync("getconf", ["PAGESIZE"]));
  const kibibytes = (/** @type {string[]} */ fields) => sum("meminfo", `(?:${fields.join("|")}):`) * 1024;
  // Free pages on each CPU's own list are not in `MemFree`.
  const free = kibibytes(["MemFree"]) + sum("zoneinfo", " +count:") * page;
  // On a host whose cache is full, new pages come from there instead.
  const reclaimed = sum("vmstat", "pgsteal_(?:anon|file)") * page;
  const parts = Object.entries(PARTS).map(([name, fields]) => ({ name, bytes: kibibytes(fields) }));
  return { total: kibibytes(["MemTotal"]) - free + reclaimed, parts };
}

/**
 * @param {string} file
 * @param {string} label A pattern for the start of the lines whose numbers to add.
 */
function sum(file, label) {
  const lines = fs.readFileSync(`/proc/${file}`, "utf8").matchAll(new RegExp(`^${label} +(\\d+)`, "gm"));
  return [...lines].reduce((total, [, number]) => total + Number(number), 0);
}
