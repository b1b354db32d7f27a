// The SDK's `defineSandboxProxy` trusts the requests that this server forwards.

import assert from "node:assert/strict";
import test from "node:test";

import { HOST, startHttpsHost } from "./network/https-host.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

let proxy;
let received;
const host = await startHttpsHost(async ({ url, headers }, response) => {
  received = { url: `https://${HOST}${url}`, headers };
  const reply = await proxy(new Request(received.url, { headers }));
  response.writeHead(reply.status).end(await reply.text());
});
const server = await startServer({ ...host, flags: [...host.flags, "--issuer", "https://oidc.vercel.com"] });
const networkPolicy = { allow: { "api.example": [{ forwardURL: `https://${HOST}/proxy` }] } };

for (const [version, name] of [
  ["2.9", "@vercel/sandbox"],
  ["3.9", "sandbox-3"],
  ["5.0", "sandbox-5"],
]) {
  test(`SDK ${version}: defineSandboxProxy`, async (context) => {
    const { defineSandboxProxy } = await import(`${name}/proxy`);
    proxy = defineSandboxProxy((request, meta) => Response.json({ url: request.url, ...meta }));
    const sandbox = await createSandbox(context, server, { networkPolicy });
    assert.deepEqual(JSON.parse(await shell(sandbox, "curl --fail 'https://api.example/a/b?c=d'")), {
      url: "https://api.example/a/b?c=d",
      host: HOST,
      teamId: server.teamId,
      projectId: server.projectId,
      sandboxId: sandbox.currentSession().sessionId,
      sandboxName: sandbox.name,
    });

    const token = received.headers["vercel-sandbox-oidc-token"].replace(/[^.]+$/, "AAAA");
    const headers = { ...received.headers, "vercel-sandbox-oidc-token": token };
    assert.equal((await proxy(new Request(received.url, { headers }))).status, 403);
  });
}
