/** A child process or a worker thread is redirected, or has no key. */

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { KEY, makeDirectory, run, startStub } from "./support.js";

const LIST = 'import("sandbox-5").then(({ Sandbox }) => Sandbox.list())';
const TOKENS = "[process.env.VERCEL_OIDC_TOKEN, process.env.VERCEL_TOKEN].join('')";

test("another Node that uses the SDK has no credentials, and with the preload is redirected", async (t) => {
  const stub = await startStub(t);
  const starting = (flags) => `
    import { execFileSync } from "node:child_process";
    execFileSync(process.execPath, [${flags} "--eval", '${LIST}']);`;
  const env = { FORKYARD_URL: `http://127.0.0.1:${stub.port}`, HOME: makeDirectory(t) };
  await assert.rejects(run(starting(""), env), { stderr: /Could not get credentials/ });
  await run(starting('"--import=forkyard/register",'), env);
  const keys = stub.requests.map(({ headers }) => headers.authorization);
  assert.deepEqual(keys, [`Bearer ${KEY}`]);
});

test("a child inherits other variables, but not the key under Vercel's names", async () => {
  const printed = await run(`
    import { execFileSync } from "node:child_process";
    process.env.ADDED = 1;
    for (const env of [undefined, { ...process.env }, Object.create(process.env)]) execFileSync("/usr/bin/env", { env, stdio: "inherit" });`);
  assert.deepEqual(printed.match(/^(ADDED=1|VERCEL_\w*TOKEN=)/gm), Array(3).fill("ADDED=1"));
});

test("nor does a child that is started in any other way", async () => {
  const printed = await run(`
    import { exec, execSync, spawnSync } from "node:child_process";
    import { promisify } from "node:util";
    console.log(execSync("env") + spawnSync("env", ["-u", "A"]).stdout + (await promisify(exec)("env")).stdout);`);
  assert.deepEqual(printed.match(/^\w+TOKEN(?==)/gm), Array(3).fill("FORKYARD_TOKEN"));
});

test("nor does one that is started by a function which was taken before the preload", async () => {
  const early = "data:text/javascript,globalThis.early=process.getBuiltinModule('child_process').execSync";
  const printed = await run(`console.log(String(early("env")))`, {}, "module", [early, "forkyard/register"]);
  assert.deepEqual(printed.match(/^\w+TOKEN(?==)/gm), ["FORKYARD_TOKEN"]);
});

test("the environment can be cloned, with the key only within the thread", async () => {
  const printed = await run(`
    import { once } from "node:events";
    import { Worker } from "node:worker_threads";
    console.log(structuredClone(process.env).VERCEL_TOKEN, structuredClone([{ env: process.env }])[0].env.VERCEL_TOKEN);
    const source = \`const { parentPort, workerData } = require("node:worker_threads");
      parentPort.once("message", (env) => parentPort.postMessage([env, workerData.env].flatMap(Object.keys)))\`;
    const worker = new Worker(source, { eval: true, execArgv: [], workerData: { env: process.env } });
    worker.postMessage(process.env);
    console.log((await once(worker, "message"))[0].filter((name) => name.endsWith("TOKEN")).join());`);
  assert.equal(printed, `${KEY} ${KEY}\nFORKYARD_TOKEN,FORKYARD_TOKEN`);
});

test("a copy of the environment, such as Jest makes, has the key", async () => {
  assert.equal(await run("console.log({ ...process.env }.VERCEL_OIDC_TOKEN)"), KEY);
});

test("nor does a program that takes the process's place", async () => {
  const printed = await run(`process.execve("/usr/bin/env", ["env"], { ...process.env })`);
  assert.deepEqual(printed.match(/^\w+TOKEN(?==)/gm), ["FORKYARD_TOKEN"]);
});

test("nor does a terminal's addon, by a copy or from the real environment", async (t) => {
  const addon = join(makeDirectory(t), "pty.node");
  writeFileSync(addon, "");
  const printed = await run(`
    import { createRequire } from "node:module";
    process.dlopen = (module) => (module.exports = { fork: (file, args, env) => console.log(env.join("\\n")) });
    const pairs = Object.entries(process.env).map((pair) => pair.join("="));
    createRequire(import.meta.url)("${addon}").fork("sh", [], pairs);
    console.log(Object.keys(process.report.getReport().environmentVariables).join("=\\n"));`);
  assert.deepEqual(printed.match(/^\w+TOKEN(?==)/gm), Array(2).fill("FORKYARD_TOKEN"));
});

test("a worker thread without the preload has no key, however it gets its environment", async () => {
  const printed = await run(`
    import { once } from "node:events";
    import { SHARE_ENV, Worker } from "node:worker_threads";
    const source = "require('node:worker_threads').parentPort.postMessage(${TOKENS})";
    for (const env of [undefined, process.env, { ...process.env }, SHARE_ENV]) {
      console.log(JSON.stringify(await once(new Worker(source, { eval: true, execArgv: [], env }), "message")));
    }`);
  assert.deepEqual(printed.split("\n"), Array(4).fill('[""]'));
});

test("a worker thread or a fork that inherits the preload is redirected", async (t) => {
  const [stub, file] = [await startStub(t), join(makeDirectory(t), "list.mjs")];
  writeFileSync(file, LIST.replace("sandbox-5", import.meta.resolve("sandbox-5")));
  const source = `
    const [{ fork }, { Worker }] = [require("node:child_process"), require("node:worker_threads")];
    const execArgv = ["--import=forkyard/register"];
    fork("${file}", { execArgv });
    new Worker("${file}", { execArgv, env: { ...process.env } });`;
  await run(source, { FORKYARD_URL: `http://127.0.0.1:${stub.port}` }, "commonjs");
  const keys = stub.requests.map(({ headers }) => headers.authorization);
  assert.deepEqual(keys, Array(2).fill(`Bearer ${KEY}`));
});

test("a token of Vercel's own passes to a child, and the key does not once it is put back", async () => {
  const printed = await run(`
    import { execSync } from "node:child_process";
    import { env } from "node:process";
    const show = () => console.log(env.VERCEL_TOKEN + " " + execSync("echo [$VERCEL_TOKEN]").toString().trim());
    const key = env.VERCEL_TOKEN;
    for (const token of ["hosted", key]) show((env.VERCEL_TOKEN = token));
    show(delete env.VERCEL_TOKEN);`);
  assert.deepEqual(printed.split("\n"), ["hosted [hosted]", `${KEY} []`, "undefined []"]);
});
