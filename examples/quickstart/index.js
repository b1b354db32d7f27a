// An ordinary program for the Vercel SDK: nothing in it knows about Forkyard. Run it with
//
//   node --import forkyard/register examples/quickstart/index.js

import { readFile } from "node:fs/promises";

import { Sandbox } from "@vercel/sandbox";

const PROJECT_FILES = ["package.json", "total.js", "total.test.js"];

/**
 * Announces a step, and says how long it took.
 *
 * @template T
 * @param {string} title
 * @param {() => Promise<T>} action
 */
async function step(title, action) {
  console.log(`\n${title}`);
  const start = performance.now();
  const result = await action();
  console.log(`  done in ${Math.round(performance.now() - start)} ms`);
  return result;
}

/** @param {Sandbox} sandbox */
async function uploadProject(sandbox) {
  const files = PROJECT_FILES.map(async (path) => ({
    path,
    content: await readFile(new URL(`project/${path}`, import.meta.url)),
  }));
  await sandbox.writeFiles(await Promise.all(files));
}

/**
 * Runs npm in the sandbox, showing its output as it comes.
 *
 * @param {Sandbox} sandbox
 * @param {string[]} args
 */
async function npm(sandbox, ...args) {
  const { stdout, stderr } = process;
  const { exitCode } = await sandbox.runCommand({ cmd: "npm", args, stdout, stderr });
  if (exitCode !== 0) throw new Error(`npm ${args.join(" ")} exited with ${exitCode}`);
}

/** @param {Sandbox} sandbox */
async function showReport(sandbox) {
  const report = await sandbox.readFileToBuffer({ path: "report.tap" });
  if (!report) throw new Error("report.tap is missing");
  const results = report.toString().match(/^(not )?ok .*/gm) ?? [];
  console.log(results.join("\n"));
}

const sandbox = await step("Create a sandbox", () => Sandbox.create({ runtime: "node24" }));
try {
  await step("Upload a project", () => uploadProject(sandbox));
  await step("Install its dependency", () => npm(sandbox, "install", "--no-audit", "--no-fund"));
  await step("Run its tests", () => npm(sandbox, "test"));
  await step("Stop the sandbox", () => sandbox.stop());
  const resumed = await step("Resume it", () => Sandbox.get({ name: sandbox.name, resume: true }));
  await step("Read the report that the tests wrote before the stop", () => showReport(resumed));
} finally {
  await step("Delete the sandbox", () => sandbox.delete());
}
