// Numbers, times and states as people read them.

/** @import { SandboxRecord } from "./types.js" */

export const MIB = 1024 * 1024;

const COMMAND_LENGTH = 2000;
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const CALENDAR = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), UNITS.length - 1);
  return `${Number((count / 1024 ** power).toFixed(power && 1))} ${UNITS[power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < 1000) return `${milliseconds} ms`;
  if (milliseconds < 60_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(milliseconds / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * In the browser's zone, with the date unless it is today's. A guest can give a file any time at all.
 *
 * @param {number} milliseconds
 */
export function time(milliseconds) {
  const date = new Date(milliseconds);
  if (Number.isNaN(date.getTime())) return "?";
  return (date.toDateString() === new Date().toDateString() ? CLOCK : CALENDAR).format(date);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {string} program
 * @param {string[]} args
 */
export const commandLine = (program, args) => [program, ...args].join(" ").slice(0, COMMAND_LENGTH);

/** @param {number} mode */
export const octal = (mode) => mode.toString(8).padStart(4, "0");

/** @param {string} identifier */
export const words = (identifier) => identifier.replaceAll("_", " ");

/** @param {SandboxRecord} sandbox */
export const stateOf = ({ held, pausedAt, status }) => (held ? "held" : pausedAt ? "paused" : status);

/** @param {SandboxRecord} sandbox */
export const sizeOf = ({ vcpus, memory }) => `${counted(vcpus, "vCPU")}, ${bytes(memory * MIB)}`;

/** @param {SandboxRecord} sandbox */
export const imageOf = ({ image, runtime }) => image?.split("@")[0] ?? runtime;

/** @param {SandboxRecord} sandbox */
export const tagsOf = ({ tags = {} }) => Object.entries(tags).map(([key, value]) => `${key}: ${value}`);
