// A test fails. Keep that sandbox as evidence, try two fixes in forks of it, and compare them. Run it with
//
//   node --import forkyard/register examples/two-fixes/index.js

import { readFile } from "node:fs/promises";

import { Sandbox } from "@vercel/sandbox";
import { Forkyard } from "forkyard";

const PROJECT = "/vercel/sandbox";
const PROJECT_FILES = ["median.mjs", "median.test.mjs"];
/** What each fix puts in place of `toSorted()`. */
const FIXES = ["toSorted().reverse()", "toSorted((left, right) => left - right)"];

const forkyard = new Forkyard();

/** @param {Sandbox} sandbox */
async function uploadProject(sandbox) {
  const files = PROJECT_FILES.map(async (path) => ({
    path,
    content: await readFile(new URL(`project/${path}`, import.meta.url)),
  }));
  await sandbox.writeFiles(await Promise.all(files));
}

/** @param {Sandbox} sandbox */
function runTests(sandbox) {
  return sandbox.runCommand("node", ["--test", "--test-reporter=tap"]);
}

/**
 * Prints each test's result. Unlike the SDK, Forkyard's client can read them after the sandbox has stopped.
 *
 * @param {import("@vercel/sandbox").Command} tests
 */
async function showResults(tests) {
  let output = "";
  for await (const { data } of forkyard.logs(tests)) output += data;
  for (const result of output.match(/^(not )?ok .*/gm) ?? []) console.log(`  ${result}`);
}

/**
 * @param {Sandbox} fork
 * @param {string} source
 */
async function tryFix(fork, source) {
  await fork.writeFiles([{ path: "median.mjs", content: Buffer.from(source) }]);
  return runTests(fork);
}

const failed = await Sandbox.create({ runtime: "node24", networkPolicy: "deny-all" });
/** @type {Sandbox[]} */
const forks = [];
try {
  await uploadProject(failed);
  const failure = await runTests(failed);
  await forkyard.hold(failed);
  console.log(`The tests exited with ${failure.exitCode}, so ${failed.name} is held`);
  await showResults(failure);

  const source = String(await forkyard.readFile(failed, `${PROJECT}/median.mjs`));
  for (const { name } of await forkyard.forkMany(failed, FIXES.length))
    forks.push(await Sandbox.get({ name }));
  const trials = FIXES.map((fix, index) => tryFix(forks[index], source.replace("toSorted()", fix)));
  for (const [index, tests] of (await Promise.all(trials)).entries()) {
    console.log(`\nFix ${index + 1} ${tests.exitCode === 0 ? "passes" : "fails"} in ${forks[index].name}`);
    await showResults(tests);
  }

  console.log("\nFrom fix 1 to fix 2");
  const { changes } = await forkyard.diff({ from: forks[0], to: forks[1], path: PROJECT, patch: true });
  for (const { change, path, patch } of changes) console.log(patch ?? `${change} ${path}`);
} finally {
  // A real program would leave the evidence held until someone has looked at it.
  await forkyard.release(failed);
  await Promise.all([failed, ...forks].map((sandbox) => sandbox.delete()));
}
