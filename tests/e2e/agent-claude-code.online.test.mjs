// The AI SDK's harness runs Claude Code inside a sandbox.
//
// The harness installs it from the real registry. The server then moves to a network namespace with no route
// out, where tests/agents/claude-code-turn.mjs has it talk to a scripted model.

import test from "node:test";

import { succeed } from "./support/programs.mjs";
import { hostAuthorityFlags, startServer } from "./support/server.mjs";

const server = await startServer({ flags: hostAuthorityFlags() });

test("Claude Code works over its bridge, with a key that only the gateway has", async () => {
  const install = [process.execPath, "--import", "forkyard/register", "tests/agents/claude-code/install.mjs"];
  await succeed(["scripts/offline", `${server.port}`, ...install], { env: server.clientEnv });
  await server.down();

  const offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  const turn = [process.execPath, "--test", "--test-force-exit", "tests/agents/claude-code-turn.mjs"];
  const env = { E2E_OFFLINE: "1", NODE_TEST_CONTEXT: undefined };
  await succeed([...offline, ...turn], { env });
});
