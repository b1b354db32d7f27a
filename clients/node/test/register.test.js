/** Real programs under the preload, against a stub. */

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { KEY, makeCertificate, makeDirectory, makeKey, run, startStub } from "./support.js";

const SDKS = ["sandbox-1", "@vercel/sandbox", "sandbox-3", "sandbox-5"];
const listWith = (sdk) => `import { Sandbox } from "${sdk}"; await Sandbox.list();`;

function assertListed({ requests }) {
  assert.equal(requests.length, 1);
  const [{ url, headers }] = requests;
  assert.equal(headers.authorization, `Bearer ${KEY}`);
  assert.match(url, /^(\/api)?\/v\d\/sandboxes\?.*=prj_ours/);
  assert.match(url, /teamId=team_ours/);
}

for (const sdk of SDKS) {
  test(`${sdk} is redirected when imported, and Vercel's own credentials are not sent`, async (t) => {
    const stub = await startStub(t);
    const theirs = makeKey({ owner_id: "team_theirs", project_id: "prj_theirs", exp: 4102444800 });
    const file = join(makeDirectory(t), "token");
    writeFileSync(file, theirs);
    await run(listWith(sdk), {
      FORKYARD_URL: `http://127.0.0.1:${stub.port}`,
      VERCEL_OIDC_TOKEN: theirs,
      VERCEL_OIDC_TOKEN_FILE: file,
    });
    assertListed(stub);
  });

  test(`${sdk} is redirected when required, with credentials from the usual variables`, async (t) => {
    const stub = await startStub(t);
    const source = `
      const { VERCEL_TOKEN: token, VERCEL_TEAM_ID: teamId, VERCEL_PROJECT_ID: projectId } = process.env;
      require("${sdk}").Sandbox.list({ token, teamId, projectId });`;
    const theirs = { VERCEL_TOKEN: "a", VERCEL_TEAM_ID: "b", VERCEL_PROJECT_ID: "c" };
    await run(source, { FORKYARD_URL: `http://127.0.0.1:${stub.port}`, ...theirs }, "commonjs");
    assertListed(stub);
  });

  test(`${sdk} reaches an https server under the server's own name`, async (t) => {
    const certificate = makeCertificate(t, "DNS:localhost");
    const stub = await startStub(t, { certificate });
    const env = { FORKYARD_URL: `https://localhost:${stub.port}`, NODE_EXTRA_CA_CERTS: certificate.path };
    await run(listWith(sdk), env);
    assertListed(stub);
    assert.equal(stub.requests[0].servername, "localhost");
  });
}

test("the default address is 127.0.0.1:7440", async (t) => {
  const stub = await startStub(t, { port: 7440 });
  await run(listWith("@vercel/sandbox"));
  assertListed(stub);
});

test("an https server can be named by its address", async (t) => {
  const certificate = makeCertificate(t, "IP:127.0.0.1");
  const stub = await startStub(t, { certificate });
  const env = { FORKYARD_URL: `https://127.0.0.1:${stub.port}`, NODE_EXTRA_CA_CERTS: certificate.path };
  await run(listWith("@vercel/sandbox"), env);
  assertListed(stub);
});

for (const [what, subject, trusted, stderr] of [
  ["is trusted but names Vercel", "DNS:vercel.com", true, /ERR_TLS_CERT_ALTNAME_INVALID/],
  ["has the right name but is not trusted", "DNS:localhost", false, /DEPTH_ZERO_SELF_SIGNED_CERT/],
]) {
  test(`nothing is sent to a server whose certificate ${what}`, async (t) => {
    const certificate = makeCertificate(t, subject);
    const stub = await startStub(t, { certificate });
    const env = {
      FORKYARD_URL: `https://localhost:${stub.port}`,
      NODE_EXTRA_CA_CERTS: trusted ? certificate.path : undefined,
    };
    await assert.rejects(run(`await fetch("https://vercel.com/api")`, env), { stderr });
    assert.deepEqual(stub.requests, []);
  });
}

test("Vercel's names are redirected, however the connection is made", async (t) => {
  const stub = await startStub(t);
  const source = `
    import { once } from "node:events";
    import https from "node:https";
    import { connect } from "node:tls";
    await fetch("https://api.vercel.com/fetch");
    await fetch("https://sb-1.vercel.run/preview");
    await fetch("https://oidc.vercel.com/keys");
    const [response] = await once(https.get("https://vercel.com/https"), "response");
    response.resume();
    const socket = connect(443, "API.Vercel.com.", () => socket.end("GET /tls HTTP/1.0\\r\\n\\r\\n")).resume();`;
  await run(source, { FORKYARD_URL: `http://127.0.0.1:${stub.port}` });
  const paths = stub.requests.map(({ url }) => url);
  assert.deepEqual(paths, ["/fetch", "/preview", "/keys", "/https", "/tls"]);
});

test("other hosts are left alone, even those that resemble Vercel's", async (t) => {
  const names = ["notvercel.com", "vercel.com.example", "ai-gateway.vercel.com", "a.vercel.run.example"];
  const certificate = makeCertificate(t, names.map((name) => `DNS:${name}`).join());
  const [ours, other] = [await startStub(t), await startStub(t, { certificate })];
  const source = `
    import { once } from "node:events";
    import https from "node:https";
    for (const servername of ${JSON.stringify(names)}) {
      const [response] = await once(https.get({ host: "127.0.0.1", port: ${other.port}, servername }), "response");
      response.resume();
    }`;
  await run(source, { FORKYARD_URL: `http://127.0.0.1:${ours.port}`, NODE_EXTRA_CA_CERTS: certificate.path });
  assert.deepEqual(ours.requests, []);
  const reached = other.requests.map(({ servername }) => servername);
  assert.deepEqual(reached, names);
});

test("a server that is down is reported by its own address", async () => {
  const attempt = run(`await fetch("https://vercel.com/api")`, { FORKYARD_URL: "http://127.0.0.1:9" });
  await assert.rejects(attempt, { stderr: /ECONNREFUSED 127\.0\.0\.1:9/ });
});

test("without a key the program does not start", async () => {
  const attempt = run(`console.log("started")`, { FORKYARD_TOKEN: undefined, VERCEL_OIDC_TOKEN: KEY });
  await assert.rejects(attempt, { stdout: "", stderr: /Error: FORKYARD_TOKEN is not set/ });
});

test("a preview under localhost is looked up as the server, and no other name is", async (t) => {
  const stub = await startStub(t, { host: "127.0.0.2" });
  const source = `
    await fetch("http://sb-1.localhost:${stub.port}/");
    await fetch("http://app.localhost:${stub.port}/").catch(() => {});`;
  await run(source, { FORKYARD_URL: "http://127.0.0.2:9" });
  const hosts = stub.requests.map(({ headers }) => headers.host);
  assert.deepEqual(hosts, [`sb-1.localhost:${stub.port}`]);
});

test("a terminal is asked for under the server's name by any `fetch` but the `sandbox` command's", async (t) => {
  const stub = await startStub(t);
  const source = `
    for (const agent of ["bundled", "vercel/sandbox-cli/4.0.0"]) {
      const headers = new Headers({ "user-agent": agent });
      await fetch("https://vercel.com/api/v2/sandboxes/sessions/sbx_1/interactive?a", { method: "POST", headers });
    }`;
  await run(source, { FORKYARD_URL: `http://127.0.0.1:${stub.port}` });
  const hosts = stub.requests.map(({ headers }) => headers.host);
  assert.deepEqual(hosts, [`127.0.0.1:${stub.port}`, "vercel.com"]);
});
