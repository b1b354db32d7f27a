// Scores candidate solutions: one template with the tests, a fork of it for each candidate. Run it with
//
//   node --import forkyard/register examples/evaluation/index.js [DIRECTORY]
//
// Each file in DIRECTORY is a candidate for project/slug.mjs. They run with no network, each in its own sandbox.
// A candidate shares a process with its tests, so one that is written to cheat can forge their report.

import { readFile, readdir } from "node:fs/promises";
import { join } from "node:path";

import { Sandbox } from "@vercel/sandbox";
import { Forkyard } from "forkyard";

const PROJECT = join(import.meta.dirname, "project");
const TESTS = "slug.test.mjs";
const TIME_LIMIT_MS = 60_000;

const forkyard = new Forkyard();
const directory = process.argv[2] ?? join(PROJECT, "candidates");
const candidates = (await readdir(directory)).sort();

/**
 * @param {string} candidate
 * @param {string} name The fork that it has to itself.
 */
async function score(candidate, name) {
  const fork = await Sandbox.get({ name });
  await fork.writeFiles([{ path: "slug.mjs", content: await readFile(join(directory, candidate)) }]);
  const tests = await fork.runCommand("node", ["--test-reporter=tap", TESTS], { timeoutMs: TIME_LIMIT_MS });
  const report = await tests.stdout();
  const { endReason } = await forkyard.getCommand(tests);
  const failed = [...report.matchAll(/^not ok \d+ - (.*)/gm)].map(([, test]) => test);
  const finished = /^# tests /m.test(report);
  return {
    candidate,
    passed: report.match(/^ok /gm)?.length ?? 0,
    failed: finished ? failed.join("; ") : `did not finish: ${endReason} ${tests.exitCode}`,
  };
}

// A real recipe would also clone a repository and install its dependencies. It is built again only when it changes.
const { snapshotId, built } = await forkyard.buildTemplate("evaluation", {
  sandbox: { runtime: "node24" },
  steps: [{ files: [{ path: TESTS, content: await readFile(join(PROJECT, TESTS), "utf8") }] }],
});
console.log(built ? "Built the template" : "The template is up to date");

const base = await Sandbox.create({
  source: { type: "snapshot", snapshotId },
  resources: { vcpus: 1 },
  networkPolicy: "deny-all",
  persistent: false,
});
const names = [base.name];
try {
  const forks = await forkyard.forkMany(base, candidates.length);
  names.push(...forks.map(({ name }) => name));
  const scores = await Promise.all(candidates.map((candidate, index) => score(candidate, forks[index].name)));
  console.table(scores.sort((left, right) => right.passed - left.passed));
} finally {
  await Promise.all(names.map(async (name) => (await Sandbox.get({ name })).delete()));
}
