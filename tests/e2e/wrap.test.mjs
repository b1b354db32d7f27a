// `forkyard wrap` runs unchanged Node and Python programs, with neither of our packages installed.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { E2E_ROOT, FORKYARD_BIN, execute, succeed, withOnly } from "./support/programs.mjs";
import { PYTHON, WITH_PACKAGE } from "./support/python.mjs";
import { startServer } from "./support/server.mjs";

const NOBODY = 65534;
const NODE = process.execPath;

const server = await startServer();
test.afterEach(() => server.deleteSandboxes());

const scratch = () => fs.mkdtempSync(join(E2E_ROOT, "wrap-"));
const home = join(scratch(), `a "home" of 100% é`);

/** The command line of a wrapped program that has no variables but these. */
function wrapped(program, env) {
  const variables = { PATH: process.env.PATH, HOME: home, ...server.clientEnv, ...env };
  return [...withOnly(variables), FORKYARD_BIN, "wrap", "--", ...program];
}

const run = async (program, env) => (await succeed(wrapped(program, env))).trimEnd();

const nodeProgram = (sdk) => `const { Sandbox } = await import("${sdk}");
  const sandbox = await Sandbox.create();
  console.log(await (await sandbox.runCommand("echo", ["from node"])).stdout());`;
const PYTHON_PROGRAM = `
from vercel.sandbox import sync
with sync.create_sandbox() as sandbox:
    sandbox.run_process("echo", ["from python"])`;

for (const sdk of ["sandbox-1", "@vercel/sandbox", "sandbox-3", "sandbox-5"]) {
  test(`wrap runs a Node program that uses ${sdk}`, async () => {
    assert.equal(await run([NODE, "--input-type=module", "--eval", nodeProgram(sdk)]), "from node");
  });
}

test("wrap runs a Python program", async () => {
  assert.equal(await run([PYTHON, "-c", PYTHON_PROGRAM]), "from python");
});

test("wrap runs the official command line, without its telemetry or version check", async () => {
  const output = await run(["node_modules/.bin/sandbox", "run", "--rm", "--", "echo", "from the CLI"]);
  assert.match(output, /from the CLI$/);
  const switches = "process.env.VERCEL_SANDBOX_TELEMETRY_DISABLED + process.env.SANDBOX_SKIP_VERSION_CHECK";
  assert.equal(await run([NODE, "--print", switches]), "11");
});

test("wrap reaches child processes of the other language, and may be nested", async () => {
  const nodeStarts = `child_process.execFileSync(process.argv[1], process.argv.slice(2), { stdio: "inherit" })`;
  const pythonStarts = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)";
  assert.equal(await run([NODE, "--eval", nodeStarts, PYTHON, "-c", PYTHON_PROGRAM]), "from python");
  const node = [NODE, "--input-type=module", "--eval", nodeProgram("sandbox-5")];
  assert.equal(await run([FORKYARD_BIN, "wrap", PYTHON, "-c", pythonStarts, ...node]), "from node");
});

test("wrap keeps NODE_OPTIONS, PYTHONPATH and the sitecustomize that it would hide", async () => {
  const directory = scratch();
  fs.writeFileSync(join(directory, "own.cjs"), "globalThis.own = 'preloaded';");
  fs.writeFileSync(join(directory, "sitecustomize.py"), "print('customized'); own = 'own'");
  const env = { NODE_OPTIONS: `--require ${join(directory, "own.cjs")}`, PYTHONPATH: directory };
  assert.equal(
    await run([NODE, "--print", "own + ' ' + process.env.VERCEL_TEAM_ID"], env),
    `preloaded ${server.teamId}`,
  );
  const program = `import sitecustomize; print(sitecustomize.own)${PYTHON_PROGRAM}`;
  assert.equal(await run([PYTHON, "-u", "-c", program], env), "customized\nown\nfrom python");
});

test("a Python program that never uses the SDK loads none of it, and keeps its module path", async () => {
  const program = `import sys
print(sys.path, [name for name in sys.modules if name.startswith(("vercel", "httpx", "forkyard"))])`;
  const { stdout, stderr } = await execute(wrapped([PYTHON, "-c", program], { PYTHONPATH: "" }));
  assert.deepEqual([stdout, stderr], [await succeed([PYTHON, "-E", "-c", program]), ""]);
});

test("wrap leaves an installed forkyard package usable", async () => {
  const program = "import forkyard.register; print(forkyard.Forkyard().get_project()['id'])";
  assert.equal(await run([PYTHON, "-c", program], WITH_PACKAGE), server.projectId);
});

test("a process that escapes the preloads has none of Vercel's credentials", async () => {
  const names = ["VERCEL_TOKEN", "VERCEL_OIDC_TOKEN", "VERCEL_OIDC_TOKEN_FILE", "VERCEL_AUTH_TOKEN"];
  const env = Object.fromEntries(names.map((name) => [name, "hosted"]));
  assert.doesNotMatch(await run(["env"], env), /hosted/);
});

test("a child that is given a copy of the environment does not get the key as Vercel's", async () => {
  const node = `child_process.execFileSync("env", { env: { ...process.env }, stdio: "inherit" })`;
  const python = "import os, subprocess; subprocess.run('env', env={**os.environ})";
  for (const parent of [
    [NODE, "--eval", node],
    [PYTHON, "-c", python],
  ]) {
    const holding = (await run(parent)).split("\n").filter((line) => line.includes(server.token));
    assert.deepEqual(holding, [`FORKYARD_TOKEN=${server.token}`]);
  }
});

test("a wrapped program does not start without a usable address and key", async () => {
  for (const [program, env, message] of [
    [["echo", "started"], { FORKYARD_TOKEN: "" }, /set FORKYARD_TOKEN/],
    [[PYTHON, "-c", "print('started')"], { FORKYARD_TOKEN: "word" }, /FORKYARD_TOKEN is not a JWT/],
    [[PYTHON, "-c", "print('started')"], { FORKYARD_URL: `${server.url}/api` }, /cannot have a path/],
  ]) {
    const { status, stdout, stderr } = await execute(wrapped(program, env));
    assert.deepEqual([status, stdout], [1, ""]);
    assert.match(stderr, message);
  }
});

test("wrap becomes the program: its arguments, input, signals and exit status", async () => {
  assert.equal(await run(["echo", "--json", "--help", "--", "a b"]), "--json --help -- a b");
  assert.equal((await execute(wrapped(["sh", "-c", "exit 42"]))).status, 42);
  assert.equal((await execute(wrapped([home]))).status, 126);
  const missing = await execute(wrapped(["no-such-program"]));
  assert.equal(missing.status, 127);
  assert.match(missing.stderr, /could not run no-such-program/);

  const [program, ...args] = wrapped(["sh", "-c", 'read -r line; echo "$$ $line"; exec cat']);
  const child = spawn(program, args);
  child.stdin.write("typed\n");
  assert.equal(String(await once(child.stdout, "data")), `${child.pid} typed\n`);
  child.kill("SIGTERM");
  assert.deepEqual(await once(child, "exit"), [null, "SIGTERM"]);
});

test("the preloads are private, are unpacked by many at once, and are restored if damaged", async () => {
  const env = { XDG_CACHE_HOME: scratch() };
  const team = () => run([PYTHON, "-c", "import os; print(os.environ['VERCEL_TEAM_ID'])"], env);
  assert.deepEqual(await Promise.all(Array.from({ length: 8 }, team)), Array(8).fill(server.teamId));

  const python = await run(["printenv", "PYTHONPATH"], env);
  assert.ok(python.startsWith(env.XDG_CACHE_HOME));
  assert.equal(fs.statSync(join(python, "..")).mode & 0o777, 0o700);
  fs.truncateSync(join(python, "sitecustomize.py"));
  fs.rmSync(join(python, "_forkyard_wrap"), { recursive: true });
  assert.equal(await team(), server.teamId);
});

test("wrap refuses a cache that another user could change", async () => {
  for (const [owner, group, mode, message] of [
    [NOBODY, 0, 0o755, /belongs to another user/],
    [0, 0, 0o777, /other users can write to/],
    [0, NOBODY, 0o775, /other users can write to/],
  ]) {
    const directory = scratch();
    fs.chownSync(directory, owner, group);
    fs.chmodSync(directory, mode);
    const { status, stderr } = await execute(wrapped(["true"], { XDG_CACHE_HOME: join(directory, "cache") }));
    assert.equal(status, 1);
    assert.match(stderr, message);
  }
});
