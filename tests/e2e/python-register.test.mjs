// `import forkyard.register` sends a Python program's requests to the server, and its key nowhere else.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import test from "node:test";
import tls from "node:tls";

import { E2E_ROOT, execute, succeed, withOnly } from "./support/programs.mjs";
import { PYTHON, WITH_PACKAGE } from "./support/python.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();

const command = (program, env) => {
  const variables = { ...WITH_PACKAGE, ...server.clientEnv, ...env };
  return [...withOnly(variables), PYTHON, "-c", program];
};
const run = async (program, env) => (await succeed(command(program, env))).trimEnd();

const LIST = `import forkyard.register
from vercel.sandbox import sync
print(list(sync.query_sandboxes()))`;
const TEMPLATES = "import forkyard; print(forkyard.Forkyard().list_templates())";

/** A web server that notes the keys that it is shown. */
async function startWitness(context) {
  const seen = [];
  const witness = http.createServer((request, response) => {
    seen.push(request.headers.authorization);
    response.end();
  });
  await once(witness.listen(0, "127.0.0.1"), "listening");
  context.after(() => witness.close());
  return { url: `http://127.0.0.1:${witness.address().port}`, seen };
}

test("an SDK that was imported first, with its own address, client and credentials, is redirected", async () => {
  const program = `import os, httpx2
from vercel.sandbox import sync
early = httpx2.Client()
import forkyard.register
credentials = sync.SandboxCredentials(*(os.environ[f"VERCEL_{name}"] for name in ("TOKEN", "TEAM_ID", "PROJECT_ID")))
options = sync.SandboxServiceOptions(base_url="https://API.vercel.com", credentials_factory=lambda: credentials)
print(list(sync.SyncSandboxClient.create(options=options, httpx_client_factory=lambda: early).query_sandboxes()))`;
  assert.equal(await run(program, { VERCEL_TOKEN: "hosted", VERCEL_TEAM_ID: "team_hosted" }), "[]");
});

test("the older httpx is redirected too, when it is imported later", async () => {
  const program = `import asyncio, forkyard.register, httpx
from vercel import sandbox
async def main():
    client = sandbox.SandboxClient.create(httpx_client_factory=httpx.AsyncClient)
    print([found async for found in client.query_sandboxes()])
asyncio.run(main())`;
  assert.equal(await run(program), "[]");
});

test("over HTTPS, the SDK and our client verify the server under its own name", async (context) => {
  const directory = fs.mkdtempSync(join(E2E_ROOT, "python-"));
  const [key, cert] = ["key.pem", "certificate.pem"].map((name) => join(directory, name));
  const certify = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server
    -addext subjectAltName=IP:127.0.0.1`;
  await succeed([...certify.split(/\s+/), "-keyout", key, "-out", cert]);
  const front = tls.createServer({ key: fs.readFileSync(key), cert: fs.readFileSync(cert) }, (socket) =>
    pipeline(socket, net.connect(server.port, "127.0.0.1"), socket, () => {}),
  );
  await once(front.listen(0, "127.0.0.1"), "listening");
  context.after(() => front.close());

  const env = { FORKYARD_URL: `https://127.0.0.1:${front.address().port}` };
  for (const program of [LIST, TEMPLATES]) {
    assert.equal(await run(program, { ...env, SSL_CERT_FILE: cert }), "[]");
    assert.match((await execute(command(program, env))).stderr, /CERTIFICATE_VERIFY_FAILED/);
  }
});

test("the address and the key may be as a file or a person gives them", async () => {
  const env = { FORKYARD_URL: ` ${server.url.toUpperCase()}/\n`, FORKYARD_TOKEN: `${server.token}\r\n` };
  assert.equal(await run(LIST, env), "[]");
});

test("a bad address or key stops the program, and is not shown", async () => {
  for (const [env, message] of [
    [{ FORKYARD_URL: "s3cret" }, /FORKYARD_URL must be an http or https URL/],
    [{ FORKYARD_URL: "http://127.0.0.1:s3cret" }, /FORKYARD_URL must be an http or https URL/],
    [{ FORKYARD_URL: server.url.replace("//", "//me:s3cret@") }, /cannot have a path, query or user name/],
    [{ FORKYARD_TOKEN: " " }, /FORKYARD_TOKEN is not set/],
    [{ FORKYARD_TOKEN: "s3cret" }, /FORKYARD_TOKEN is not a JWT/],
    [{ FORKYARD_TOKEN: "e30.e30.s3cret" }, /not a JWT with owner_id and project_id/],
  ]) {
    const { status, stderr } = await execute(command("import forkyard.register", env));
    assert.equal(status, 1);
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /s3cret/);
  }
});

test("a token that names no team and project is used with those of the environment", async (context) => {
  const witness = await startWitness(context);
  const env = { FORKYARD_URL: witness.url, FORKYARD_TOKEN: "e30.e30.c2ln" };
  assert.match((await execute(command(LIST, env))).stderr, /set FORKYARD_TEAM and FORKYARD_PROJECT/);
  await execute(command(LIST, { ...env, FORKYARD_TEAM: "acme", FORKYARD_PROJECT: "web" }));
  assert.deepEqual(witness.seen, ["Bearer e30.e30.c2ln"]);
});

test("neither the SDK nor our client goes through the environment's proxy", async (context) => {
  const proxy = await startWitness(context);
  const env = { HTTP_PROXY: proxy.url, https_proxy: proxy.url, NO_PROXY: "other.example" };
  assert.equal(
    await run(`${LIST}\nimport os; print(os.environ["no_proxy"])`, env),
    "[]\nother.example,127.0.0.1",
  );
  assert.equal(await run(TEMPLATES, env), "[]");
  assert.deepEqual(proxy.seen, []);
});

test("another host is reached as before, and VERCEL_TOKEN is worth nothing there", async (context) => {
  const other = await startWitness(context);
  await run(`import os, forkyard.register, httpx2
httpx2.get("${other.url}", headers={"authorization": "Bearer " + os.environ["VERCEL_TOKEN"]})`);
  const token = other.seen[0].replace("Bearer ", "");
  assert.equal((await server.request("GET", "/forkyard/v1/project", { token })).status, 403);
});

test("a child process, which is not redirected, inherits no credentials for Vercel", async () => {
  const program = "import subprocess, forkyard.register; subprocess.run('/usr/bin/env')";
  assert.doesNotMatch(await run(program, { VERCEL_OIDC_TOKEN: "hosted" }), /^VERCEL_/m);
});

test("other HTTP libraries cannot look Vercel's API up", async () => {
  const program = `import socket
socket.getaddrinfo = lambda host, port: "looked up"
import forkyard.register
for host in ("vercel.com", b"API.vercel.com.", "other.example", None):
    try:
        print(socket.getaddrinfo(host, 443))
    except PermissionError:
        print("refused")`;
  assert.equal(await run(program), "refused\nrefused\nlooked up\nlooked up");
});
