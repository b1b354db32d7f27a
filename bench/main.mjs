/** Runs every row and prints the results. `bench/run` starts it, and cleans up after it. */

import { availableParallelism, cpus, release } from "node:os";

import { startForkyard } from "./forkyard.mjs";
import { compare } from "./measure.mjs";
import { rows } from "./rows.mjs";
import { prepareRunc } from "./runc.mjs";

const [binary, image, work, roundsText] = process.argv.slice(2);
const rounds = Number(roundsText);
if (!Number.isInteger(rounds) || rounds < 1) {
  console.error(`bench/run: ROUNDS must be a positive whole number, not "${roundsText}"`);
  process.exit(2);
}

console.log("Loading the image on both sides");
const runc = await prepareRunc(image, work);
const forkyard = await startForkyard(binary, image, work);
console.log(
  `${availableParallelism()} CPUs (${cpus()[0].model}), Linux ${release()}, ${runc.version}, ${rounds} rounds`,
);

for await (const row of rows(forkyard, runc, work)) {
  const { ours, theirs } = await compare(row.ours, row.theirs, rounds, row.peerRounds);
  const ratio = ours.median / theirs.median;
  const met = ratio <= row.target;
  console.log(`\n${row.work}`);
  for (const [name, { median, p99 }] of Object.entries({ Forkyard: ours, [row.peer]: theirs })) {
    console.log(`  ${name.padEnd(12)} median ${milliseconds(median)}   p99 ${milliseconds(p99)}`);
  }
  console.log(
    `  Ratio of medians ${ratio.toPrecision(2)}; the target, at most ${row.target}, is ${met ? "met" : "MISSED"}`,
  );
  if (!met) process.exitCode = 1;
}

/** @param {number} value */
function milliseconds(value) {
  return `${value.toFixed(1).padStart(8)} ms`;
}
