/**
 * Draws docs/performance.svg and prints the tables, from the results of runs: main.mjs [FILE...]
 *
 * By default it takes the newest run. A row in a later file replaces the same row in an earlier one.
 */

import fs from "node:fs";
import { join } from "node:path";

import { PLOT, RESULTS } from "../paths.mjs";
import { plot } from "./plot.mjs";
import { tables } from "./table.mjs";

const named = process.argv.slice(2);
// A short pass is saved under a name that is not a date.
const files = named.length > 0 ? named : fs.globSync(join(RESULTS, "[0-9]*.json")).sort().slice(-1);
if (files.length === 0) {
  console.error(`There are no results in ${RESULTS}; run make bench`);
  process.exit(2);
}

/** @type {import("../results.mjs").Run[]} */
const runs = files.map((file) => JSON.parse(fs.readFileSync(file, "utf8")));
const byName = new Map(runs.flatMap(({ results }) => results).map((result) => [result.name, result]));
const results = [...byName.values()];
fs.writeFileSync(PLOT, plot(results));
console.log(`${tables(results)}\n\n${[...new Set(runs.map(({ machine }) => machine))].join("\n")}`);
