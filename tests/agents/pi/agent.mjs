// Has Pi take one turn in a new sandbox, which it leaves running, and prints its answer. It knows nothing of Forkyard.

import { createPi } from "@ai-sdk/harness-pi";
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { createVercelSandbox } from "@ai-sdk/sandbox-vercel";

const agent = new HarnessAgent({
  harness: createPi({ auth: "anthropic" }),
  model: "anthropic/claude-sonnet-4-5",
  sandbox: createVercelSandbox({ runtime: "node24", networkPolicy: "deny-all" }),
});
const session = await agent.createSession();
const { text } = await agent.generate({ session, prompt: "Say who you are." });
await session.detach();
console.log(text);
