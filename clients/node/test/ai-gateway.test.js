/** The key is not mistaken for one of the AI Gateway's. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { withKeyGuard } from "../src/ai-gateway.js";
import { makeKey, run } from "./support.js";

const KEY = "our.own.key";
const GATEWAY = "https://ai-gateway.vercel.sh/v1/messages";
const COMMANDS = "https://vercel.com/api/v2/sandboxes/sessions/sbx_1/cmd";

const send = withKeyGuard(KEY)(async () => "sent");
const fromSdk = (body) => ({
  headers: { "user-agent": "vercel/sandbox/3.9.1", authorization: `Bearer ${KEY}` },
  body: JSON.stringify(body),
});

test("the key goes neither to the gateway nor to an agent that would use it there", async () => {
  const rule = { transform: [{ headers: { "x-api-key": KEY } }] };
  for (const request of [
    [GATEWAY, { headers: { authorization: `Bearer ${KEY}` } }],
    [new URL(GATEWAY), { headers: new Headers({ "x-api-key": KEY }) }],
    [new Request(GATEWAY, { headers: { "x-api-key": KEY } })],
    ["https://iad1.vercel-queue.com/api/v3/topic/a", { headers: { authorization: `Bearer ${KEY}` } }],
    [{ url: "https://a.private.blob.vercel-storage.com:443/b", headers: { authorization: KEY } }],
    [COMMANDS, fromSdk({ env: { AI_GATEWAY_API_KEY: KEY } })],
    [COMMANDS, fromSdk({ allow: { "ai-gateway.vercel.sh": [rule] } })],
  ]) {
    await assert.rejects(send(...request), /was not sent\. Set AI_GATEWAY_API_KEY/);
  }
});

test("the gateway's own keys pass, and so does ours for other purposes", async () => {
  for (const request of [
    [GATEWAY, { headers: { authorization: "Bearer theirs" } }],
    [COMMANDS, fromSdk({ env: { AI_GATEWAY_API_KEY: "theirs" } })],
    [COMMANDS, fromSdk({ env: { FORKYARD_TOKEN: KEY } })],
  ]) {
    assert.equal(await send(...request), "sent");
  }
});

test("the preload withholds a server's key, but not a token that Vercel issued", async () => {
  const source = `
    const headers = { "x-api-key": process.env.VERCEL_OIDC_TOKEN };
    await fetch("${GATEWAY}", { headers, signal: AbortSignal.abort() }).catch(({ message }) => console.log(message));`;
  assert.match(await run(source), /was not sent/);
  const token = makeKey({ iss: "https://oidc.vercel.com/acme", owner_id: "team_1", project_id: "prj_1" });
  assert.match(await run(source, { FORKYARD_TOKEN: token }), /aborted/);
});
