// The server as it runs in production: its own TLS, a wildcard domain, a second listener, or a proxy in front.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { join } from "node:path";
import test from "node:test";

import { issue } from "./ingress/certificates.mjs";
import { installApp, startApp } from "./ingress/guest.mjs";
import { Terminal } from "./ingress/terminal.mjs";
import { assertEchoes, assertProblem, seenBy, visit } from "./ingress/visitor.mjs";
import { apiOf, times } from "./support/api.mjs";
import { FORKYARD_BIN, execute } from "./support/programs.mjs";
import { createSandbox, sessionPath } from "./support/sandboxes.mjs";
import { emptyServer, startServer } from "./support/server.mjs";

const own = await issue("api", "IP:127.0.0.1", "DNS:*.shared.test");
const wildcard = await issue("previews", "DNS:*.preview.test");
const tlsFlags = ["--tls-cert", own.cert, "--tls-key", own.key];

const server = await startServer({ flags: [...tlsFlags, "--preview-domain", "*.Shared.test"] });
const sandbox = await createSandbox(test, server, { ports: [3000], __privatePorts: [4000] });
await installApp(sandbox);
await startApp(server, sandbox, [3000]);

const route = async () => (await apiOf(server).get(sandbox.name)).routes[0];
const ticket = () => server.call("POST", `${sessionPath(sandbox)}/interactive`);

test("the API, the command line, terminals and previews share one certificate", async () => {
  assert.match(server.url, /^https:/);
  const { url, subdomain } = await route();
  assert.equal(url, `https://${subdomain}.shared.test:${server.port}`);
  await assertEchoes(url);
  assert.equal((await seenBy(url)).headers["x-forwarded-proto"], "https");

  const link = (await server.cli("ports", sandbox.name, "--link", "4000")).stdout.trim();
  assert.match((await visit(link)).headers["set-cookie"][0], /; HttpOnly; Secure;/);

  const reply = await ticket();
  assert.ok(reply.url.startsWith(`wss://127.0.0.1:${server.port}/`));
  const terminal = await Terminal.open(reply, { command: "echo", args: ["hello"] });
  assert.deepEqual(await terminal.end(), { output: "hello\r\n", code: 0 });
});

test("stalled and malformed handshakes cost only themselves", async () => {
  const beginnings = ["", "\x16\x03\x01\x02\x00\x01"];
  const stalled = await times(50, async (number) => {
    const socket = net.connect(server.port, "127.0.0.1").on("error", () => {});
    await once(socket, "connect");
    socket.write(beginnings[number % 2]);
    return socket;
  });
  await assert.rejects(visit(`http://127.0.0.1:${server.port}/healthz`));
  assert.equal((await visit(`${server.url}/healthz`)).status, 200);
  for (const socket of stalled) socket.destroy();
});

test("a second listener, set in the file, has its own certificate and serves no API", async () => {
  const file = join(server.home, "ingress.toml");
  const settings = {
    "tls-cert": own.cert,
    "tls-key": own.key,
    "preview-listen": "127.0.0.1:0",
    "preview-domain": "preview.test",
    "preview-tls-cert": wildcard.cert,
    "preview-tls-key": wildcard.key,
  };
  fs.writeFileSync(
    file,
    Object.entries(settings)
      .map(([key, value]) => `${key} = "${value}"\n`)
      .join(""),
  );
  await server.restart({ flags: ["--config", file] });

  const { url } = await route();
  const { hostname, port } = new URL(url);
  assert.match(hostname, /\.preview\.test$/);
  assert.notEqual(Number(port), server.port);
  await assertEchoes(url);
  for (const host of [`127.0.0.1:${server.port}`, "api.vercel.com"]) {
    const headers = { host, authorization: `Bearer ${server.token}` };
    assertProblem(
      await visit(`${url}/v2/sandboxes`, { headers, servername: hostname }),
      404,
      "SANDBOX_NOT_FOUND",
    );
  }
});

test("behind a proxy, addresses are the operator's", async () => {
  const flags = ["--public-url", "https://example.test/yard/", "--preview-domain", "https://preview.test"];
  await server.restart({ flags });
  assert.ok((await ticket()).url.startsWith("wss://example.test/yard/forkyard/v1/"));
  const { url, subdomain } = await route();
  assert.equal(url, `https://${subdomain}.preview.test`);
  const { headers } = await seenBy(server.url, { headers: { host: new URL(url).host } });
  assert.equal(headers["x-forwarded-proto"], "https");
});

test("a wrong setting stops the start and is named", async (context) => {
  const { dataDir } = emptyServer(context);
  for (const [flags, message] of [
    [["--tls-cert", own.cert], /both --tls-cert and --tls-key/],
    [["--tls-cert", own.cert, "--tls-key", wildcard.key], /could not use --tls-cert .+ with --tls-key/],
    [["--tls-cert", own.key, "--tls-key", own.key], /--tls-cert .+ holds no PEM certificate/],
    [["--tls-cert", own.cert, "--tls-key", own.cert], /--tls-key .+ holds no PEM private key/],
    [["--preview-tls-cert", own.cert, "--preview-tls-key", own.key], /needs --preview-listen/],
    [["--preview-domain", "192.0.2.1"], /--preview-domain/],
  ]) {
    const serve = [FORKYARD_BIN, "serve", "--data-dir", dataDir, "--listen", "127.0.0.1:0"];
    const { status, stderr } = await execute([...serve, ...flags]);
    assert.notEqual(status, 0);
    assert.match(stderr, message);
  }
});
