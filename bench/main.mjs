/** Runs the rows and prints the results. `bench/run` starts it, and cleans up after it. */

import { availableParallelism, cpus, release } from "node:os";

import { certifyUpstream } from "./egress.mjs";
import { startForkyard } from "./forkyard.mjs";
import { compare } from "./measure.mjs";
import { ROW_NAMES, rows } from "./rows.mjs";

const [binary, image, work, roundsText] = process.argv.slice(2);
const mostRounds = Number(roundsText);
if (!Number.isInteger(mostRounds) || mostRounds < 1) {
  refuse(`ROUNDS must be a positive whole number, not "${roundsText}"`);
}
const wanted = process.env.BENCH_ONLY?.match(/[^\s,]+/g) ?? ROW_NAMES;
for (const name of wanted) {
  if (!ROW_NAMES.includes(name)) refuse(`there is no row "${name}"; there are ${ROW_NAMES.join(", ")}`);
}

console.log(`${availableParallelism()} CPUs (${cpus()[0].model}), Linux ${release()}`);
const forkyard = await startForkyard(binary, image, work, await certifyUpstream(work));

for await (const row of rows(wanted, forkyard, work, image)) {
  const rounds = Math.min(mostRounds, row.rounds ?? Infinity);
  const { ours, theirs } = await compare(row.ours, row.theirs, rounds, row.peerRounds);
  console.log(`\n${row.name}: ${row.work} (${rounds} rounds)`);
  for (const [name, { median, p99 }] of Object.entries({ Forkyard: ours, [row.peer]: theirs })) {
    const speed = row.bytes ? `   ${(row.bytes / median / 1e6).toFixed(2)} GB/s` : "";
    console.log(`  ${name.padEnd(12)} median ${milliseconds(median)}   p99 ${milliseconds(p99)}${speed}`);
  }

  const ratio = ours.median / theirs.median;
  const missed = ratio > (row.target ?? Infinity);
  const [measure, bound] = row.bytes ? ["throughputs", "at least"] : ["medians", "at most"];
  const shown = (/** @type {number} */ times) => (row.bytes ? 1 / times : times).toPrecision(2);
  const verdict = row.target
    ? `the target, ${bound} ${shown(row.target)}, is ${missed ? "MISSED" : "met"}`
    : "there is no target";
  console.log(`  Ratio of ${measure} ${shown(ratio)}; ${verdict}`);
  if (missed) process.exitCode = 1;
}

/** @param {string} message */
function refuse(message) {
  console.error(`bench/run: ${message}`);
  process.exit(2);
}

/** @param {number} value */
function milliseconds(value) {
  return `${value.toFixed(1).padStart(8)} ms`;
}
