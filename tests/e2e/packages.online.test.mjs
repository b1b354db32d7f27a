// Sandboxes install packages from the real registries. The server has the host's network; the SDK has none.

import assert from "node:assert/strict";
import test from "node:test";

import { succeed } from "./support/programs.mjs";
import { hostAuthorityFlags, startServer } from "./support/server.mjs";

const server = await startServer({ flags: hostAuthorityFlags() });

for (const [what, script, greeting] of [
  [
    "sudo apt-get install",
    "sudo apt-get update >&2; sudo apt-get install -y hello >&2; hello",
    "Hello, world!\n",
  ],
  ["npm install -g", "npm install -g semver@7 >&2; semver --increment 1.2.3", "1.2.4\n"],
  ["pnpm add -g", "pnpm add -g semver@7 >&2; semver --increment 1.2.3", "1.2.4\n"],
  ["bun add -g", "bun add -g semver@7 >&2; semver --increment 1.2.3", "1.2.4\n"],
  ["uv tool install", "uv tool install pyflakes==3.2.0 >&2; pyflakes --version | cut -d ' ' -f 1", "3.2.0\n"],
  ["pip install", "pip install six==1.16.0 >&2; python3 -c 'import six; print(six.__version__)'", "1.16.0\n"],
]) {
  test(`${what} works in both layouts`, async () => {
    const program = [
      process.execPath,
      "--import",
      "forkyard/register",
      "tests/e2e/programs/install.mjs",
      script,
    ];
    const output = await succeed(["scripts/offline", `${server.port}`, ...program], {
      env: server.clientEnv,
    });
    assert.equal(output, greeting.repeat(2));
  });
}
