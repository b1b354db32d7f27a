// The example that needs no network runs as its first lines say.

import assert from "node:assert/strict";
import test from "node:test";

import { succeed } from "./support/programs.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();

test("two-fixes holds a failure, tries two fixes in forks, prints their diff and cleans up", async () => {
  const program = [process.execPath, "--import", "forkyard/register", "examples/two-fixes/index.js"];
  const output = await succeed(program, { env: server.clientEnv });
  const [failure, first, second, diff] = output.split("\n\n");
  assert.match(failure, /^The tests exited with 1, so \S+ is held\n {2}ok 1 .*\n {2}not ok 2 /);
  assert.match(first, /^Fix 1 fails .*\n {2}ok 1 .*\n {2}not ok 2 /);
  assert.match(second, /^Fix 2 passes .*\n {2}ok 1 .*\n {2}ok 2 /);
  assert.deepEqual(diff.match(/^[-+] .*/gm), [
    "-  const sorted = numbers.toSorted().reverse();",
    "+  const sorted = numbers.toSorted((left, right) => left - right);",
  ]);
  assert.deepEqual(await server.listSandboxes(), []);
});
