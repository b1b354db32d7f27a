// The AI SDK's harness runs Pi on the host, with its tools in a sandbox.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { succeed } from "./support/programs.mjs";
import { shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { scriptedModel } from "../agents/model.mjs";

const KEY = "the-model-key";

const server = await startServer();
const model = http.createServer(scriptedModel({ key: KEY, command: "id -un | tee /tmp/proof" }));
await once(model.listen(0, "127.0.0.1"), "listening");

test("Pi runs the model's command in a sandbox", async () => {
  const env = {
    HOME: server.home,
    ANTHROPIC_API_KEY: KEY,
    ANTHROPIC_BASE_URL: `http://127.0.0.1:${model.address().port}`,
    ...server.clientEnv,
  };
  const program = [process.execPath, "--import", "forkyard/register", "tests/agents/pi/agent.mjs"];
  assert.match(await succeed(program, { env }), /^It printed: vercel-sandbox$/m);
  const [{ name }] = await server.listSandboxes();
  assert.equal(await shell(await Sandbox.get({ name }), "cat /tmp/proof"), "vercel-sandbox");
});
