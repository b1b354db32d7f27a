// Has Claude Code take one turn in a new sandbox, which it leaves running, and prints its answer. The sandbox gets
// a placeholder for the key. It knows nothing of Forkyard.

import { createClaudeCode } from "@ai-sdk/harness-claude-code";
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { createVercelSandbox } from "@ai-sdk/sandbox-vercel";

const { SNAPSHOT, SESSION, MODEL_HOST, MODEL_KEY } = process.env;

const agent = new HarnessAgent({
  harness: createClaudeCode({
    auth: { anthropic: { apiKey: "placeholder", baseUrl: `https://${MODEL_HOST}` } },
  }),
  sandbox: createVercelSandbox({
    source: { type: "snapshot", snapshotId: SNAPSHOT },
    ports: [4000],
    networkPolicy: { allow: { [MODEL_HOST]: [{ transform: [{ headers: { "x-api-key": MODEL_KEY } }] }] } },
  }),
});
const session = await agent.createSession({ sessionId: SESSION });
const { text } = await agent.generate({ session, prompt: "Say who you are." });
await session.detach();
console.log(text);
// The harness goes on following the bridge's output for as long as the bridge runs.
process.exit();
