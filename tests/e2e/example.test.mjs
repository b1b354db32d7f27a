// The examples that need no network run as their first lines say.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { succeed } from "./support/programs.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer({ flags: ENGINE_FLAGS });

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

test("evaluation scores each candidate in a fork of one template, which it builds once", async () => {
  const program = [process.execPath, "--import", "forkyard/register", "examples/evaluation/index.js"];
  for (const template of [/^Built the template/, /^The template is up to date/]) {
    const output = await succeed(program, { env: server.clientEnv });
    assert.match(output, template);
    const rows = [...output.matchAll(/'(.*?)' +│ (\d+) +│ '(.*?)'/g)].map(([, ...cells]) => cells);
    assert.deepEqual(rows, [
      ["unicode.mjs", "4", ""],
      ["words.mjs", "3", "accents are removed"],
      ["spaces.mjs", "2", "punctuation is dropped; accents are removed"],
      ["broken.mjs", "0", "did not finish: exit 1"],
    ]);
    assert.deepEqual(await server.listSandboxes(), []);
  }
});

test("ten-ideas loads its data once, and tries each idea on a fork's own copy", async () => {
  const program = [process.execPath, "--import", "forkyard/register", "examples/ten-ideas/index.js"];
  const output = await succeed(program, { env: server.clientEnv });
  const rows = [...output.matchAll(/'(.*?)' +│ ([\d.]+)/g)].map(([, idea, error]) => [idea, Number(error)]);
  assert.equal(rows.length, 10, output);
  assert.ok(rows[0][1] > 0.2 && rows[0][1] < 0.3 && rows[9][0] === "zero", output);
  assert.match(output, /^Loaded 525,600 readings, once\n[^]*\nThe source still has its 10,000 gaps\n$/);
  assert.deepEqual(await server.listSandboxes(), []);
});
