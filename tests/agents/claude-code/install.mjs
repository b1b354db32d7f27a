// Has the harness install Claude Code and its bridge in a sandbox whose name is the argument, and stop it.

import { claudeCode } from "@ai-sdk/harness-claude-code";
import { prepareHarnessSandboxTemplate } from "@ai-sdk/harness/agent";
import { createVercelSandbox } from "@ai-sdk/sandbox-vercel";

const sandboxProvider = createVercelSandbox({ name: process.argv[2], runtime: "node24" });
await prepareHarnessSandboxTemplate({ harness: claudeCode, sandboxProvider });
