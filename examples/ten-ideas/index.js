// Load a data set once, and try ten ideas on it, each in a fork that has it in memory already. It needs the gvisor
// engine. Run it with
//
//   node --import forkyard/register examples/ten-ideas/index.js

import { readFile } from "node:fs/promises";

import { Sandbox } from "@vercel/sandbox";
import { Forkyard } from "forkyard";

/** Ways to fill the gaps in `readings`. Each changes that list, and so must not meet another's work. */
const IDEAS = {
  zero: "0",
  mean: "mean",
  median: "median",
  "any reading": "random.choice(known)",
  "the last": "readings[at - 1]",
  "the next": "following(at)",
  "between neighbours": "(readings[at - 1] + following(at)) / 2",
  "the trend": "2 * readings[at - 1] - readings[at - 2]",
  "the last five": "sum(readings[at - 5 : at]) / 5",
  "a day before": "readings[at - DAY]",
};

const forkyard = new Forkyard();

/**
 * Has the sandbox's one Python process run some code, and gives what that printed.
 *
 * @param {Sandbox} sandbox
 * @param {string} code
 */
async function execute(sandbox, code) {
  const patient = ["--retry", "60", "--retry-delay", "1", "--retry-connrefused"];
  const curl = await sandbox.runCommand("curl", [
    "--silent",
    ...patient,
    "--data-raw",
    code,
    "127.0.0.1:4000",
  ]);
  return (await curl.stdout()).trim();
}

const source = await Sandbox.create({ networkPolicy: "deny-all", __engine: "gvisor" });
/** @type {Sandbox[]} */
const forks = [];
try {
  await source.writeFiles([
    { path: "notebook.py", content: await readFile(new URL("notebook.py", import.meta.url)) },
  ]);
  await forkyard.setService(source, {
    name: "notebook",
    command: "python3",
    args: ["notebook.py"],
    port: 4000,
  });
  console.log(await execute(source, "print(f'Loaded {len(readings):,} readings, once')"));

  const ideas = Object.entries(IDEAS);
  for (const { name } of await forkyard.forkMany(source, ideas.length, { memory: true }))
    forks.push(await Sandbox.get({ name }));
  const trials = ideas.map(async ([idea, guess], index) => {
    // Without a new seed, every fork would draw the same numbers.
    const code = `random.seed()\nfor at in gaps: readings[at] = ${guess}\nprint(error())`;
    return { idea, error: Number(await execute(forks[index], code)) };
  });
  console.table((await Promise.all(trials)).toSorted((left, right) => left.error - right.error));
  console.log(await execute(source, "print(f'The source still has its {readings.count(None):,} gaps')"));
} finally {
  await Promise.all([source, ...forks].map((sandbox) => sandbox.delete()));
}
