// A new sandbox is filled from a git repository or a tarball, or is not made at all.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { join } from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { OFFLINE, assertOutcomes } from "./network/client.mjs";
import { recordPath } from "./network/egress.mjs";
import { CREDENTIALS, OUTSIDE, SERVER, startInternet } from "./network/internet.mjs";
import { apiOf } from "./support/api.mjs";
import { tar } from "./support/archives.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const CEILING = "/forkyard/v1/network-ceiling";
const SECRET = "s3cret";

const internet = await startInternet();
const server = await startServer({
  resolvConf: internet.resolvConf,
  flags: ["--extra-ca", internet.authority],
  // A download that went through this proxy would fail.
  env: { SSL_CERT_FILE: internet.authority, ALL_PROXY: `http://${OUTSIDE}:9` },
});

const history = `git init --quiet --initial-branch=main app.git; cd app.git
  commit() { echo $1 >version; git add version; git -c user.name=test -c user.email=test@host.example commit -qm $1; }
  commit one; git rev-parse HEAD
  commit two; git tag v2
  git switch --quiet --create side; commit aside
  git switch --quiet main; commit three`;
const isolated = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
const firstCommit = (
  await succeed(["sh", "-ec", history], { cwd: internet.directory, env: isolated })
).trim();

const project = [
  { name: "src/main.js", content: "main" },
  { name: "run", content: "#!/bin/sh\necho ran", mode: 0o755 },
  { name: "noise", content: randomBytes(1 << 20) },
];
fs.writeFileSync(join(internet.directory, "app.tgz"), gzipSync(tar(project)));
fs.writeFileSync(join(internet.directory, "page.html"), "<html>Sign in</html>");

const git = (source) => ({ type: "git", url: "http://git.example/app.git", ...source });
const tarball = (url) => ({ type: "tarball", url });
const redirectTo = (url) => `http://files.example/?redirect=${encodeURIComponent(url)}`;

async function assertFails(source, message) {
  const json = { projectId: server.projectId, source };
  const reply = await server.request("POST", "/v2/sandboxes", { json });
  assertRefusal(reply, 400, "source_failed", message);
  assert.ok(!(reply.text + server.log).includes(SECRET), reply.text);
  assert.deepEqual(await server.listSandboxes(), []);
}

/** Listens on all the server's addresses, fails the test if anything connects, and gives the port. */
async function watchHost(context) {
  const listener = net.createServer(() => assert.fail("the host was reached")).listen(0);
  await once(listener, "listening");
  context.after(() => listener.close());
  return listener.address().port;
}

test("git is cloned into a runtime's directory, and beneath an image's", async (context) => {
  const legacy = await createSandbox(context, server, { runtime: "node24", source: git() });
  assert.equal(
    await shell(legacy, "pwd; cat version; git rev-list --count HEAD"),
    "/vercel/sandbox\nthree\n3",
  );
  const modern = await createSandbox(context, server, { image: "vercel/sandbox/universal", source: git() });
  assert.equal(await shell(modern, "cat app/version"), "three");
});

for (const [kind, revision, version] of [
  ["default branch", undefined, "three"],
  ["branch", "side", "aside"],
  ["tag", "v2", "two"],
  ["commit", firstCommit, "one"],
]) {
  test(`a ${kind} is checked out at depth 1`, async (context) => {
    const sandbox = await createSandbox(context, server, {
      runtime: "node24",
      source: git({ revision, depth: 1 }),
    });
    assert.equal(await shell(sandbox, "cat version; git rev-list --count HEAD"), `${version}\n1`);
  });
}

test("under deny-all a private repository is cloned, its host closes again, and no file holds the password", async (context) => {
  const source = git({ url: "https://secure.example/private/app.git", ...CREDENTIALS });
  const sandbox = await createSandbox(context, server, {
    runtime: "node24",
    networkPolicy: "deny-all",
    source,
  });
  assert.equal(await shell(sandbox, "cat version"), "three");
  await assertOutcomes(sandbox, {
    ...OFFLINE,
    "connect(OUTSIDE, 443)": "ECONNREFUSED",
    "look_up('secure.example')": "lookup failed",
  });
  const search = await attempt(
    sandbox,
    'grep -rlF -D skip -e "p@ss" -e "p%40ss" /vercel /home /root /tmp /etc',
    {
      sudo: true,
    },
  );
  assert.deepEqual([search.exitCode, search.stdout], [1, ""]);
});

test("a git source that cannot be had says why, and leaves no sandbox", async () => {
  const locked = "http://git.example/private/app.git";
  await assertFails(git({ url: locked, username: "reader", password: SECRET }), "Authentication failed");
  await assertFails(git({ url: locked.replace("//", `//reader:${SECRET}@`) }), "Authentication failed");
  await assertFails(git({ url: locked }), "could not read Username");
  await assertFails(git({ url: "http://git.example/absent.git" }), "not found");
  await assertFails(git({ revision: "absent" }), "absent");
  await assertFails(git({ url: "http://missing.example/app.git" }), "Could not resolve host");
});

test("a git source does not open the host", async (context) => {
  const port = await watchHost(context);
  await assertFails(git({ url: `http://server.example:${port}/app.git` }), "Failed to connect");
});

test("a tarball is unpacked under deny-all, through a redirect to HTTPS", async (context) => {
  const source = tarball(redirectTo(`https://secure.example/app.tgz?signature=${SECRET}`));
  const sandbox = await createSandbox(context, server, { networkPolicy: "deny-all", source });
  assert.equal(await shell(sandbox, "./run; cat src/main.js"), "ran\nmain");
  const { connections } = await server.call("GET", recordPath(sandbox));
  const hops = connections.map(({ host, verdict, receivedBytes }) => [
    host,
    verdict,
    receivedBytes > 1 << 20,
  ]);
  assert.deepEqual(hops.sort(), [
    ["files.example", "allowed", false],
    ["secure.example", "allowed", true],
  ]);
});

test("a tarball's download is cut when the ceiling no longer allows it", async (context) => {
  const refused = assertFails(tarball("http://files.example/app.tgz?stall"), "ceiling");
  await until("the download to begin", () => fs.existsSync(join(internet.directory, "stalled")));
  await server.call("PUT", CEILING, { json: { allow: ["other.example"] } });
  context.after(() => server.request("DELETE", CEILING));
  await refused;
});

test("a change of the host's name server is followed", async (context) => {
  const source = tarball("http://files.example/app.tgz");
  const attempt = () => apiOf(server).attempt.create({ source, persistent: false });
  const settings = join(server.home, "bound");
  context.after(() => server.deleteSandboxes());
  for (const [text, status] of [
    ["", 400],
    [internet.resolvConf, 200],
  ]) {
    fs.writeFileSync(settings, text);
    await until(`a create to get ${status}`, async () => (await attempt()).status === status);
  }
});

test("a tarball that cannot be had says why, shows no secret, and leaves no sandbox", async () => {
  for (const [url, message] of [
    [`http://reader:${SECRET}@files.example/absent.tgz?signature=${SECRET}`, "404 Not Found"],
    [`http://missing.example/app.tgz?signature=${SECRET}`, "cannot find the address of missing.example"],
    [`http://files.example:9/app.tgz?signature=${SECRET}`, "Connection refused"],
    [`https://impostor.example/app.tgz?signature=${SECRET}`, "certificate"],
    ["http://files.example/?redirect", "redirected more than 10 times"],
    ["http://files.example/page.html", /gzip|archive/],
  ]) {
    await assertFails(tarball(url), message);
  }
});

test("a download that breaks off is named as the cause", async () => {
  await assertFails(tarball(`http://files.example/app.tgz?cut&signature=${SECRET}`), "the download failed");
});

test("a tarball is not fetched from the host, however its address is written or reached", async (context) => {
  const port = await watchHost(context);
  for (const host of [SERVER, "server.example", `[::ffff:${SERVER}]`, "localhost", "[::1]", "0x7f.1"]) {
    const url = `http://${host}:${port}/app.tgz`;
    await assertFails(tarball(url), "--egress-allow");
    await assertFails(tarball(redirectTo(url)), "--egress-allow");
  }
});
