// Has the harness install Claude Code and its bridge in a sandbox named claude-code, and stop it.

import { claudeCode } from "@ai-sdk/harness-claude-code";
import { prepareHarnessSandboxTemplate } from "@ai-sdk/harness/agent";
import { createVercelSandbox } from "@ai-sdk/sandbox-vercel";

const sandboxProvider = createVercelSandbox({ name: "claude-code", runtime: "node24" });
await prepareHarnessSandboxTemplate({ harness: claudeCode, sandboxProvider });
