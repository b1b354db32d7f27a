// A real Vite dev server, hot-reloading in a real browser through a preview.

import assert from "node:assert/strict";
import test from "node:test";

import { chromium } from "playwright-core";

import { issue } from "./ingress/certificates.mjs";
import { install, waitForPort } from "./ingress/guest.mjs";
import { apiOf } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { createSandbox, detach } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const PORT = 5173;
const PATIENCE_MS = 180_000;

const server = await startServer();
const sandbox = await createSandbox(test, server, { ports: [PORT] });
const browser = await chromium.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--host-resolver-rules=MAP *.preview.test 127.0.0.1"],
  timeout: PATIENCE_MS,
});
test.after(() => browser.close());

const write = (path, text) => sandbox.writeFiles([{ path, content: Buffer.from(text) }]);
const say = (words) => write("main.js", `document.body.textContent = "${words}"; import.meta.hot.accept();`);

await install(sandbox, "vite");
await write("index.html", '<!doctype html><body><script type="module" src="/main.js"></script></body>');
// As in projects that were written for Vercel.
await write("vite.config.mjs", 'export default { server: { allowedHosts: [".vercel.run"] } };');

async function assertHotReloads(url) {
  await say("before");
  const { sessionId } = await detach(sandbox, "exec node node_modules/vite/bin/vite.js");
  await waitForPort(server, sessionId, PORT);

  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.setDefaultTimeout(PATIENCE_MS);
  const sockets = [];
  page.on("websocket", (socket) => socket.on("framereceived", () => sockets.push(socket.url())));
  assert.equal((await page.goto(url)).status(), 200);
  await page.getByText("before").waitFor();
  await until("Vite's WebSocket to connect", () => sockets.length > 0);
  assert.equal(new URL(sockets[0]).host, new URL(url).host);

  await page.evaluate("window.samePage = true");
  await say("after");
  await page.getByText("after").waitFor();
  assert.equal(await page.evaluate("window.samePage"), true);
  return page;
}

test("with no settings, at the address that the SDK gives", async () => {
  // The preload reaches `domain` only if it comes before the SDK, which it does not in this process.
  const program = `import { Sandbox } from "@vercel/sandbox";
    console.log((await Sandbox.get({ name: "${sandbox.name}" })).domain(${PORT}));`;
  const url = await succeed(["node", "--import", "forkyard/register", "--eval", program]);
  await (await assertHotReloads(url.trim())).close();
});

test("on a wildcard domain with TLS, by a private link", async () => {
  const { cert, key } = await issue("previews", "DNS:*.preview.test");
  const listener = ["--preview-listen", "127.0.0.1:0", "--preview-tls-cert", cert, "--preview-tls-key", key];
  await sandbox.stop();
  await server.restart({ flags: [...listener, "--preview-domain", "preview.test"] });
  const { routes } = await apiOf(server).update(sandbox.name, { __privatePorts: [PORT] });
  const links = `/forkyard/v1/sandboxes/${sandbox.name}/preview-links`;

  const page = await assertHotReloads((await server.call("POST", links, { json: { port: PORT } })).url);
  assert.equal(page.url(), `${routes[0].url}/`);
  assert.deepEqual(await page.evaluate("[document.cookie, document.referrer]"), ["", ""]);
  const stranger = await browser.newPage({ ignoreHTTPSErrors: true });
  assert.equal((await stranger.goto(routes[0].url, { timeout: PATIENCE_MS })).status(), 403);
});
