// The half of agent-claude-code.online.test.mjs that has no route out.
// It goes on from what the first half installed.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";
import { Forkyard } from "forkyard";

import { HOST, startHttpsHost } from "../e2e/network/https-host.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { attempt, shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";
import { scriptedModel } from "./model.mjs";

const [KEY, SESSION] = [randomUUID(), randomUUID()];

const model = scriptedModel({ key: KEY, command: "id -un | tee /tmp/proof" });
const server = await startServer({ ...(await startHttpsHost(model)), keepRecords: true });

test("Claude Code takes a turn", async () => {
  const { currentSnapshotId } = await Sandbox.get({ name: "claude-code" });
  const program = [process.execPath, "--import", "forkyard/register", "tests/agents/claude-code/agent.mjs"];
  const env = { SNAPSHOT: currentSnapshotId, SESSION, MODEL_HOST: HOST, MODEL_KEY: KEY, ...server.clientEnv };
  assert.match(await succeed(program, { env }), /^It printed: vercel-sandbox$/m);

  const sandbox = await Sandbox.get({ name: `ai-sdk-harness-session-${SESSION}` });
  assert.equal(await shell(sandbox, "cat /tmp/proof"), "vercel-sandbox");
  const { connections, open } = await new Forkyard().listConnections(sandbox, { verdict: "allowed" });
  assert.ok([...connections, ...open].some(({ host, intercepted }) => host === HOST && intercepted));

  // The bridge is still running, so its environment is among what is searched.
  const places = "/proc/[0-9]*/environ /home /vercel --exclude-dir node_modules";
  const holders = async (text) => (await attempt(sandbox, `grep -rlsF -e ${text} ${places}`)).stdout;
  assert.match(await holders("ANTHROPIC_API_KEY=placeholder"), /environ/);
  assert.deepEqual([await holders(KEY), await holders(server.token)], ["", ""]);
});
