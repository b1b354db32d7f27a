// Each version of the SDK runs an unchanged program under `node --import forkyard/register`.

import assert from "node:assert/strict";
import test from "node:test";

import { succeed, withOnly } from "./support/programs.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
test.afterEach(() => server.deleteSandboxes());

const ALWAYS = {
  waited: [3, "héllo\n"],
  streamed: "héllo\n",
  file: "42",
  missingFile: null,
  root: "0\n",
  killed: 143,
  found: "running",
  listed: 1,
  stopped: "stopped",
};

for (const [version, name, identity, afterStop] of [
  ["1.10", "sandbox-1", "vercel-sandbox /vercel/sandbox\n", "sandbox_stopped"],
  ["2.9", "@vercel/sandbox", "vercel-sandbox /vercel/sandbox\n", "42"],
  ["3.9", "sandbox-3", "ubuntu /vercel\n", "42"],
  ["5.0", "sandbox-5", "ubuntu /vercel\n", "42"],
]) {
  test(`a program for SDK ${version} runs with only FORKYARD_URL and FORKYARD_TOKEN set`, async () => {
    const program = [
      process.execPath,
      "--import",
      "forkyard/register",
      "tests/e2e/programs/unchanged.mjs",
      name,
    ];
    const seen = JSON.parse(await succeed([...withOnly(server.clientEnv), ...program]));
    assert.deepEqual(seen, { ...ALWAYS, identity, afterStop });
  });
}
