/** Runs the rows, and prints and saves the results. `bench/run` starts it, and cleans up after it. */

import fs from "node:fs";
import { availableParallelism, cpus, release, totalmem } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";

import { Bench } from "./bench.mjs";
import { RESULTS } from "./paths.mjs";
import { describe } from "./report/text.mjs";
import { isMet } from "./results.mjs";
import { GROUPS } from "./rows.mjs";
import { FULL, SHORT } from "./sizes.mjs";

/** @import { Run } from "./results.mjs" */

const { values, positionals } = parseArgs({
  options: { short: { type: "boolean", default: false } },
  allowPositionals: true,
});
const [binary, work, roundsText] = positionals;
if (roundsText !== undefined && !/^[1-9]\d*$/.test(roundsText)) {
  refuse(`ROUNDS must be a positive whole number, not "${roundsText}"`);
}
const names = GROUPS.flatMap(Object.keys);
const wanted = process.env.BENCH_ONLY?.match(/[^\s,]+/g) ?? names;
for (const name of wanted) {
  if (!names.includes(name)) refuse(`there is no row "${name}"; there are ${names.join(", ")}`);
}

const sizes = { ...(values.short ? SHORT : FULL) };
if (roundsText) sizes.maxRounds = Number(roundsText);
if (process.env.BENCH_FILES) sizes.treeFiles = Number(process.env.BENCH_FILES);

const bench = await Bench.open(binary, work, sizes);
/** @type {Run} */
const run = { machine: await describeMachine(), sizes, results: [] };
const file = join(
  RESULTS,
  `${values.short ? "short" : new Date().toISOString().replace(/\.\d+|:/g, "")}.json`,
);
fs.mkdirSync(RESULTS, { recursive: true });
console.log(run.machine);

for (const group of GROUPS) {
  const rows = Object.entries(group).filter(([name]) => wanted.includes(name));
  for (const [name, row] of rows) await measure(name, row);
  if (rows.length > 0) await bench.clear();
}
await bench.close();

const missed = values.short ? [] : run.results.filter((result) => isMet(result) === false);
if (missed.length > 0) {
  console.log(`\nMissed: ${missed.map(({ name }) => name).join(", ")}`);
  process.exitCode = 1;
}
console.log(`\nTook ${Math.round(process.uptime())} s. The results are in ${file}`);

/**
 * A row that fails does not cost the others their figures.
 *
 * @param {string} name
 * @param {import("./rows.mjs").Row} row
 */
async function measure(name, row) {
  console.log(`\n${name} (at ${Math.round(process.uptime())} s)`);
  const watchdog = setTimeout(() => refuse(`the row ${name} is stuck`), sizes.maxRowSeconds * 1000);
  try {
    await bench.server.keepPrepared(0);
    await bench.settle();
    for (const figure of await row(bench)) {
      const result = { name: figure.part ? `${name}/${figure.part}` : name, ...figure };
      run.results.push(result);
      console.log(describe(result, !values.short));
    }
  } catch (error) {
    console.error(`  The row ${name} FAILED:`, error);
    process.exitCode = 1;
  }
  clearTimeout(watchdog);
  fs.writeFileSync(file, `${JSON.stringify(run)}\n`);
}

async function describeMachine() {
  const versions = await bench.shell.output(
    "{ runc --version | sed -n 1p; podman --version; bwrap --version; } 2>/dev/null",
  );
  return [
    `${availableParallelism()} CPUs (${cpus()[0].model})`,
    `${Math.round(totalmem() / 2 ** 30)} GiB`,
    `Linux ${release()}`,
    `cgroup v${fs.existsSync("/sys/fs/cgroup/cgroup.controllers") ? 2 : 1}`,
    (await bench.shell.output("findmnt --noheadings --output FSTYPE --target .")).trim(),
    ...versions.replaceAll(" version", "").trim().split("\n"),
  ].join(", ");
}

/** @param {string} message */
function refuse(message) {
  console.error(`bench/run: ${message}`);
  process.exit(2);
}
