// `forkyard engine test`: its verdicts, and that it leaves nothing behind.

import assert from "node:assert/strict";
import test from "node:test";

import { KITS } from "./engines/engine.mjs";
import { keptSnapshots } from "./support/api.mjs";
import { commandLineOf, proxyTo } from "./support/command-line.mjs";
import { startServer } from "./support/server.mjs";
import { TINY, importTinyImage } from "./support/state.mjs";
import "./support/unprepared.mjs";

const CHECKS = ["start", "kernel", "commands", "files", "sudo", "checkpoint", "live fork", "memory"];

const server = await startServer({ flags: ["--engines-dir", KITS, "--memory-per-vcpu", "256MiB"] });
const cli = commandLineOf(server);

async function assertNothingLeft() {
  assert.deepEqual([await server.listSandboxes(), await keptSnapshots(server)], [[], []]);
}

test("container passes, with a line for each check and its start time", async () => {
  const printed = await cli.text("engine", "test", "Container");
  const passed = [...printed.matchAll(/^ok +([a-z ]+?) +\d+ ms {2}\S/gm)].map(([, name]) => name);
  assert.deepEqual(passed, CHECKS);
  assert.match(printed, /\ncontainer works\. A sandbox started in \d+ ms\.$/);
  await assertNothingLeft();
});

test("gvisor passes, and --json gives the same as one object", async () => {
  const result = await cli.json("engine", "test", "gvisor");
  const checks = CHECKS.map((name) => ({ name, ok: true }));
  assert.partialDeepStrictEqual(result, { ok: true, engine: "gvisor", checks });
  assert.equal(result.startMs, result.checks[0].durationMs);
  assert.match(result.checks[1].detail, /^gVisor's/);
  assert.match(result.checks[4].detail, /the sudo program are root/);
  await assertNothingLeft();
});

test("an engine that is not set up, or a server that is not there, fails at the start with the cause", async () => {
  const refused = await cli.attempt("engine", "test", "microvm");
  assert.match(
    refused.stdout,
    /^FAIL +start .*`microvm` (is not installed|has no accelerator).*\n\nmicrovm did not pass/,
  );
  const astray = commandLineOf(server, { env: { FORKYARD_URL: "http://127.0.0.1:1" } });
  const unreached = await astray.attempt("engine", "test", "container");
  assert.match(unreached.stdout, /^FAIL +start .*could not reach/);
  for (const { status, stderr } of [refused, unreached]) assert.deepEqual([status, stderr], [1, ""]);
  await cli.fails(["engine", "test", "firecracker"], 2, /container.*gvisor.*microvm/);
});

test("checks that fail each give their cause", async () => {
  await importTinyImage(server);
  const { status, stdout } = await cli.attempt(
    "--json",
    "engine",
    "test",
    "container",
    "--image",
    TINY.image,
  );
  const { ok, checks } = JSON.parse(stdout);
  assert.deepEqual([status, ok], [1, false]);
  assert.deepEqual(
    checks.map((check) => [check.name, check.ok]),
    CHECKS.map((name) => [name, name === "start"]),
  );
  assert.match(checks.at(-1).detail, /\bdd\b/);
  await assertNothingLeft();
});

for (const route of ["/v3/sandboxes", "/cmd", "/checkpoints", "/forks"]) {
  test(`Ctrl-C while ${route} is unanswered leaves nothing`, async (context) => {
    let interrupted = false;
    const cuts = (request) => {
      if (interrupted || !request.endsWith(route)) return false;
      interrupted = run.child.kill("SIGINT");
      return true;
    };
    const env = { FORKYARD_URL: `http://127.0.0.1:${await proxyTo(context, server, { cuts })}` };
    const run = commandLineOf(server, { env }).begin("engine", "test", "container");
    const { status, stderr } = await run.ended;
    assert.deepEqual([status, stderr], [130, ""]);
    await assertNothingLeft();
  });
}
