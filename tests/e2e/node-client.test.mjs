// The `forkyard` package's client, against a real server.

import assert from "node:assert/strict";
import { subscribe } from "node:diagnostics_channel";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import test from "node:test";
import { gunzipSync } from "node:zlib";

import { Sandbox, Snapshot } from "@vercel/sandbox";
import { Forkyard, ForkyardError } from "forkyard";
import { Sandbox as Sandbox1 } from "sandbox-1";

import { HOST, startHttpsHost } from "./network/https-host.mjs";
import { watch } from "./sdk/surface.mjs";
import { imageEntries, tar } from "./support/archives.mjs";
import { until } from "./support/poll.mjs";
import { attempt, createSandbox, detach, shell } from "./support/sandboxes.mjs";
import { servedImage } from "./support/served-images.mjs";
import { startServer } from "./support/server.mjs";

const { files, digest } = servedImage("app");
const host = await startHttpsHost((request, response) =>
  response.end(files.get(request.url) ?? request.headers["x-key"] ?? "none"),
);
const server = await startServer(host);
const forkyard = new Forkyard();
test.afterEach(() => server.deleteSandboxes());

const uncalled = watch({ Forkyard }, ["forkyard"]);
/** Nothing else in this process uses `node:http` as a client. */
const requests = [];
subscribe("http.client.request.start", ({ request }) => requests.push(`${request.method} ${request.path}`));

async function sandboxWith(context, script) {
  const sandbox = await createSandbox(context, server);
  await shell(sandbox, script);
  return sandbox;
}

async function noteIn({ name }) {
  return shell(await Sandbox.get({ name }), "cat note");
}

test("a running sandbox is forked once, by count and by names", async (context) => {
  const source = await sandboxWith(context, "echo live > note");
  const options = { live: true, name: "one", tags: { try: "1" }, idempotencyKey: source.name };
  const one = await forkyard.fork(source, options);
  assert.deepEqual([one.name, one.tags], ["one", { try: "1" }]);
  assert.equal((await forkyard.fork(source, options)).currentSessionId, one.currentSessionId);

  const counted = await forkyard.forkMany(source.name, 2, { live: true });
  const named = await forkyard.forkMany(one, ["left", "right"], { live: true });
  assert.deepEqual(
    named.map(({ name }) => name),
    ["left", "right"],
  );
  assert.deepEqual(await Promise.all([one, ...counted, ...named].map(noteIn)), Array(5).fill("live"));
});

test("a checkpoint is rolled back to, as a record or as the SDK's object", async (context) => {
  const sandbox = await sandboxWith(context, "echo before > note");
  const checkpoint = await forkyard.checkpoint(sandbox, { expiration: 0 });
  assert.deepEqual([checkpoint.origin, checkpoint.expiresAt], ["checkpoint", undefined]);
  for (const snapshot of [checkpoint, await Snapshot.get({ snapshotId: checkpoint.id })]) {
    await shell(sandbox, "echo after > note");
    assert.equal(await noteIn(await forkyard.rollback(sandbox, snapshot)), "before");
  }
});

test("a sandbox is paused, woken, stopped and resumed", async (context) => {
  const sandbox = await sandboxWith(context, "echo kept > note");
  const paused = await forkyard.pause(sandbox);
  assert.deepEqual([paused.status, paused.pausedAt > 0], ["running", true]);
  const woken = await forkyard.resume(paused);
  assert.deepEqual([woken.currentSessionId, woken.pausedAt], [paused.currentSessionId, undefined]);

  assert.equal((await forkyard.stop(sandbox)).status, "stopped");
  const resumed = await forkyard.resume(sandbox);
  assert.notEqual(resumed.currentSessionId, woken.currentSessionId);
  assert.deepEqual([resumed.status, await noteIn(resumed)], ["running", "kept"]);
});

test("an idle sandbox pauses by its project's default, unless it has its own", async (context) => {
  context.after(() => forkyard.updateProject({ defaultIdlePause: 0 }));
  assert.equal((await forkyard.updateProject({ defaultIdlePause: 1000 })).defaultIdlePause, 1000);
  const awake = await createSandbox(context, server, { __idlePause: 0 });
  const { name } = await createSandbox(context, server);
  const pauses = async () => (await forkyard.listEvents({ sandbox: name, types: ["session.paused"] })).events;
  await until("the pause", async () => (await pauses()).length > 0);
  assert.equal((await forkyard.resume(awake)).idlePause, undefined);
  assert.equal((await forkyard.updateSandbox(awake, { __idlePause: 60_000 })).idlePause, 60_000);
});

test("a service is set, restarts, stands for its command, and is deleted", async (context) => {
  const sandbox = await createSandbox(context, server);
  await forkyard.setService(sandbox, { name: "asleep", command: "sleep", args: ["infinity"] });
  const args = ["-c", "echo $WORD; [ -e /tmp/again ] && exec sleep infinity; touch /tmp/again; exit 3"];
  const flaky = await forkyard.setService(sandbox, {
    name: "flaky",
    command: "sh",
    args,
    env: { WORD: "up" },
  });
  assert.deepEqual(flaky.args, args);
  const service = await until("the restart", async () =>
    (await forkyard.listServices(sandbox)).find(
      ({ state, restarts }) => state === "running" && restarts === 1,
    ),
  );
  assert.equal((await forkyard.getCommand(service)).service, "flaky");
  const lines = forkyard.logs(service);
  assert.equal((await lines.next()).value.data, "up\n");
  await lines.return();

  for (const given of [service, "asleep"]) await forkyard.deleteService(sandbox, given);
  assert.deepEqual(await forkyard.listServices(sandbox), []);
  await assert.rejects(forkyard.deleteService(sandbox, service), { code: "not_found" });
});

test("a visitor wakes a stopped sandbox and its service", async (context) => {
  const args = ["-e", "http.createServer((_, reply) => reply.end('hello')).listen(3000)"];
  const __services = [{ name: "web", command: "node", args, port: 3000 }];
  const sandbox = await createSandbox(context, server, { ports: [3000], __services, __wake: true });
  assert.partialDeepStrictEqual(await forkyard.stop(sandbox), { services: ["web"], wake: true });
  assert.equal(await (await fetch(sandbox.domain(3000))).text(), "hello");
});

test("sandboxes of any SDK and snapshots are held and released", async (context) => {
  const sandbox = await createSandbox(context, server);
  const { id } = await forkyard.checkpoint(sandbox);
  for (const subject of [id, sandbox, await Sandbox1.create()]) {
    assert.equal((await forkyard.hold(subject)).held, true);
    assert.equal((await forkyard.release(subject)).held, undefined);
  }
});

test("a template is built once, named again, listed and deleted", async (context) => {
  const recipe = { steps: [{ files: [{ path: "note", content: "built" }] }, { command: "true" }] };
  const { built, ...template } = await forkyard.buildTemplate("base", recipe);
  assert.deepEqual([built, (await forkyard.buildTemplate("base", recipe)).built], [true, false]);
  assert.deepEqual(await forkyard.getTemplate("base"), template);
  const { snapshotId } = await forkyard.setTemplate("alias", template);
  assert.equal(
    await noteIn(await createSandbox(context, server, { source: { type: "snapshot", snapshotId } })),
    "built",
  );

  const names = (await forkyard.listTemplates()).map(({ name }) => name);
  assert.deepEqual(names.toSorted(), ["alias", "base"]);
  for (const name of names) await forkyard.deleteTemplate(name);
  assert.deepEqual(await forkyard.listTemplates(), []);
  await assert.rejects(forkyard.buildTemplate("bad", { steps: [{ command: "false" }] }), {
    status: 400,
    code: "template_failed",
  });
});

test("a command's record and output outlast its session, unless the project keeps no logs", async (context) => {
  const runAndStop = async () => {
    const sandbox = await createSandbox(context, server);
    const command = await sandbox.runCommand("sh", ["-c", "yes é | head -n 100000; exit 3"]);
    await sandbox.stop();
    return command;
  };
  const record = await forkyard.getCommand(await runAndStop());
  assert.deepEqual([record.exitCode, record.endReason], [3, "exit"]);
  const lines = await Array.fromAsync(forkyard.logs(record));
  assert.equal(lines.map(({ data }) => data).join(""), "é\n".repeat(100_000));

  const { logRetention } = await forkyard.getProject();
  context.after(() => forkyard.updateProject({ logRetention }));
  assert.equal((await forkyard.updateProject({ logRetention: 0 })).logRetention, 0);
  await assert.rejects(Array.fromAsync(forkyard.logs(await runAndStop())), { status: 404 });
});

test("output that is not text is read byte for byte, from an offset", async (context) => {
  const command = await detach(await createSandbox(context, server), String.raw`printf 'a\0\377'; exit 3`);
  const items = await Array.fromAsync(forkyard.output(command, { offset: 1, follow: true }));
  assert.equal(items.pop().command.exitCode, 3);
  assert.deepEqual(Buffer.concat(items.map(({ data }) => data)), Buffer.from([0, 255]));
});

test("files are compared, listed, read and downloaded", async (context) => {
  const sandbox = await sandboxWith(context, "mkdir app; echo old > 'app/a & b'");
  const checkpoint = await forkyard.checkpoint(sandbox);
  await shell(sandbox, "echo new > 'app/a & b'");
  const [directory, file] = [`${sandbox.cwd}/app`, `${sandbox.cwd}/app/a & b`];

  const { changes } = await forkyard.diff({ from: checkpoint, to: sandbox, path: directory });
  assert.deepEqual(
    changes.map(({ path, change }) => [path, change]),
    [[file, "changed"]],
  );
  assert.match(changes[0].patch, /^-old\n\+new$/m);
  const [added] = (await forkyard.diff({ to: checkpoint.id, path: file, patch: false })).changes;
  assert.deepEqual([added.change, added.patch], ["added", undefined]);

  const { entries } = await forkyard.listFiles(sandbox, directory);
  assert.deepEqual(
    entries.map(({ name, size }) => [name, size]),
    [["a & b", 4]],
  );
  assert.equal(String(await forkyard.readFile(checkpoint, file)), "old\n");
  assert.equal((await forkyard.listFiles(checkpoint, directory)).entries.length, 1);
  assert.equal(String(await forkyard.readFile(sandbox, file)), "new\n");
  assert.ok(
    gunzipSync(await buffer(await forkyard.downloadArchive(checkpoint, directory))).includes("old\n"),
  );
  const archive = gunzipSync(await buffer(await forkyard.downloadArchive(sandbox, directory)));
  assert.ok(archive.includes("a & b\0") && archive.includes("new\n\0"));
  await assert.rejects(forkyard.downloadFile(sandbox, "/missing"), { status: 404 });
});

test("a snapshot's export is imported as an image", async (context) => {
  await forkyard.importImage("tiny", tar(imageEntries([tar([{ name: "file" }])])));
  const sandbox = await createSandbox(context, server, { image: "tiny" });
  await sandbox.writeFiles([{ path: "/tmp-note", content: Buffer.from("kept") }]);
  const image = await forkyard.importImage("copy", await forkyard.exportSnapshot(await sandbox.snapshot()));
  const copy = await createSandbox(context, server, { image: image.name });
  assert.equal(String(await copy.readFileToBuffer({ path: "/tmp-note" })), "kept");
  assert.deepEqual(
    (await forkyard.listImages()).find(({ name }) => name === image.name),
    image,
  );
  await assert.rejects(forkyard.importImage("copy", join(server.home, "missing.tar")), { code: "ENOENT" });
});

test("an image is pulled over TLS, named and removed, and logins are kept", async () => {
  const login = await forkyard.setRegistryLogin(HOST, { username: "robot", password: "secret" });
  assert.deepEqual(await forkyard.listRegistryLogins(), [login]);
  assert.deepEqual(await forkyard.deleteRegistryLogin(HOST), login);

  const image = await forkyard.pullImage(`${HOST}/app`);
  assert.partialDeepStrictEqual(image, { name: `${HOST}/app`, digest, pulled: true });
  assert.deepEqual(await forkyard.listPulls(), []);
  const alias = await forkyard.aliasImage("team/app:1", image.name);
  assert.deepEqual(await forkyard.deletePulledImage(image.name), image);
  assert.deepEqual(await forkyard.deleteImage(alias.name), alias);
});

test("the nodes are listed, of which a single server has none", async () => {
  const ids = (nodes) => nodes.map(({ id }) => id).sort();
  assert.deepEqual(ids(await forkyard.listNodes()), ids(server.nodes ?? []));
});

test("the pools are shown and shrunk", async () => {
  const { disks } = await forkyard.getPool();
  assert.ok(disks.freeBytes > 0 && disks.freeBytes < disks.sizeBytes);
  const shrunk = await forkyard.shrinkPool();
  assert.ok(shrunk.returnedBytes >= 0 && shrunk.disks.sizeBytes <= disks.sizeBytes);
  assert.deepEqual(await forkyard.listSetAsideVolumes(), []);
  await assert.rejects(forkyard.deleteSetAsideVolume("snap_none"), { code: "not_found" });
});

test("a ceiling is set, denies a connection on the record, and is removed", async (context) => {
  const sandbox = await createSandbox(context, server);
  context.after(() => forkyard.deleteNetworkCeiling());
  const ceiling = await forkyard.setNetworkCeiling({ allow: ["other.example"] });
  assert.deepEqual(ceiling, { mode: "custom", allowedDomains: ["other.example"] });
  assert.deepEqual(await forkyard.getNetworkCeiling(), ceiling);
  assert.notEqual((await attempt(sandbox, `curl https://${HOST}`)).exitCode, 0);
  const current = sandbox.currentSession();
  for (const session of [sandbox, sandbox.name, current, current.sessionId]) {
    const read = async () =>
      (await forkyard.listConnections(session, { verdict: "denied", limit: 1 })).connections;
    const { host, rule } = await until("the denial's record", async () => (await read())[0]);
    assert.deepEqual([host, rule], [HOST, "ceiling"]);
  }
  await forkyard.deleteNetworkCeiling();
  assert.equal(await forkyard.getNetworkCeiling(), undefined);
  assert.equal(await shell(sandbox, `curl https://${HOST}`), "none");
});

test("a secret is stored, given to a running sandbox, and deleted", async (context) => {
  const sandbox = await createSandbox(context, server);
  const secret = await forkyard.setSecret("service", { hosts: [HOST], headers: { "x-key": "hidden" } });
  assert.deepEqual([secret.headerNames, await forkyard.listSecrets()], [["x-key"], [secret]]);
  assert.deepEqual((await forkyard.updateSandbox(sandbox, { __secrets: ["service"] })).secrets, ["service"]);
  assert.equal(await shell(sandbox, `curl https://${HOST}`), "hidden");
  assert.deepEqual(await forkyard.deleteSecret("service"), secret);
  assert.equal(await shell(sandbox, `curl https://${HOST}`), "none");
});

test("a private port is waited for, listed and opened by a link", async (context) => {
  const sandbox = await createSandbox(context, server, { __privatePorts: [3000] });
  await assert.rejects(forkyard.waitForPort(sandbox, 3000, { timeout: 0 }), { code: "port_not_listening" });
  await detach(sandbox, "python3 -m http.server --bind 127.0.0.1 3000");
  const port = await forkyard.waitForPort(sandbox, 3000, { timeout: 180_000 });
  assert.deepEqual(port, { port: 3000, address: "127.0.0.1", declared: true });
  assert.deepEqual(await forkyard.listPorts(sandbox), [port]);
  assert.equal((await forkyard.listProcesses(sandbox)).processes.length, 1);
  assert.ok((await forkyard.getUsage(sandbox)).at(-1).memoryBytes > 0);

  const { url, expiresAt } = await forkyard.createPreviewLink(sandbox, 3000, { lifetime: 600_000 });
  assert.ok(expiresAt > Date.now() && expiresAt <= Date.now() + 600_000);
  const [cookie] = (await fetch(url, { redirect: "manual" })).headers.get("set-cookie").split(";");
  const opens = async (headers) => (await fetch(sandbox.domain(3000), { headers })).ok;
  assert.deepEqual([await opens({ cookie }), await opens({})], [true, false]);
});

test("a team gets a project, a quota and keys, and a key is revoked", async () => {
  const team = await forkyard.createTeam("clients");
  assert.ok((await forkyard.listTeams()).some(({ id }) => id === team.id));
  const environments = await forkyard.createProject("web", { team: team.name });
  const preview = environments.find(({ environment }) => environment === "preview");
  const limited = await forkyard.updateProject({ quotas: { runningSandboxes: 0 } }, preview);
  assert.deepEqual(limited, { ...preview, quotas: { runningSandboxes: 0 } });

  const scope = { team: team.id, project: "web", environment: "preview" };
  const { token, ...key } = await forkyard.createKey("ci", { ...scope, role: "admin" });
  const theirs = new Forkyard({ token });
  assert.deepEqual(await theirs.listProjects(), [limited]);
  await assert.rejects(theirs.buildTemplate("any", { steps: [{ command: "true" }] }), {
    status: 429,
    retryAfter: 60_000,
  });

  // More than fit on a page.
  for (let count = 0; count < 20; count++) await theirs.createKey(`key-${count}`, { role: "read" });
  assert.equal(new Set((await theirs.listKeys()).map(({ id }) => id)).size, 21);
  assert.ok((await forkyard.revokeKey(key)).revokedAt >= key.createdAt);
  await assert.rejects(theirs.getProject(), { status: 403, message: /revoked/ });
});

test("a failure is explained, and bundled with its output only on request", async (context) => {
  const sandbox = await createSandbox(context, server);
  const { cmdId: commandId } = await sandbox.runCommand("sh", ["-c", "echo clue-$((6 * 7)); exit 3"]);
  await sandbox.runCommand("sleep", ["infinity"], { timeoutMs: 100 });
  assert.equal((await forkyard.explain(sandbox)).cause, "command_timeout");
  assert.equal((await forkyard.explain(sandbox, { commandId })).cause, "exit");
  for (const output of [false, true]) {
    const bundle = await forkyard.getExplanationBundle(sandbox, { commandId, output });
    assert.equal(JSON.stringify(bundle).includes("clue-42"), output);
  }
});

test("events are listed and followed, audited, and sent to a webhook", async (context) => {
  const webhook = await forkyard.createWebhook(`https://${HOST}/`, { types: ["snapshot.created"] });
  assert.match(webhook.secret, /^whsec_/);
  assert.partialDeepStrictEqual(await forkyard.listWebhooks(), [{ id: webhook.id }]);
  const { name } = await createSandbox(context, server);
  const { events } = await forkyard.listEvents({ sandbox: name, sortOrder: "desc", limit: 1 });
  const following = forkyard.followEvents({
    types: ["snapshot.created", "sandbox.held"],
    after: events[0].id,
  });
  const snapshot = await forkyard.checkpoint(name);
  const { value: event } = await following.next();
  await following.return();
  assert.equal(event.snapshotId, snapshot.id);

  const delivered = async () =>
    (await forkyard.listDeliveries(webhook, { state: "delivered" })).deliveries[0];
  assert.deepEqual((await until("the delivery", delivered)).event, event);
  assert.equal((await forkyard.deleteWebhook(webhook)).id, webhook.id);
  const audited = async () => (await forkyard.listAudit({ object: name, sortOrder: "asc" })).entries;
  // Only a cluster may show its entries late, or out of order.
  if (server.nodes) await until("both entries", async () => (await audited()).length >= 2);
  const entries = await audited();
  const actions = entries.map(({ action }) => action);
  assert.deepEqual(server.nodes ? actions.sort() : actions, ["sandbox.create", "snapshot.create"]);
  assert.deepEqual(await Array.fromAsync(forkyard.exportAudit({ object: name })), entries);
});

test("errors say what went wrong, and a name cannot reach another route", async () => {
  const error = await forkyard.checkpoint("missing").catch((error) => error);
  assert.ok(error instanceof ForkyardError);
  assert.deepEqual([error.status, error.code], [404, "not_found"]);
  assert.match(error.message, /missing/);
  await assert.rejects(forkyard.getTemplate("../project"), ForkyardError);
  await assert.rejects(forkyard.hold(undefined), { name: "TypeError", message: /a sandbox or its name/ });
  await assert.rejects(new Forkyard({ token: `${server.token}x` }).getProject(), { code: "forbidden" });
  await assert.rejects(new Forkyard({ url: "http://127.0.0.1:9" }).getProject(), { code: "ECONNREFUSED" });
  await assert.rejects(forkyard.diff({ to: "any", signal: AbortSignal.abort() }), { name: "AbortError" });
});

test("the tests above called every method, and through them every route of ours", async () => {
  const { paths } = await server.call("GET", "/forkyard/v1/openapi.json");
  // MCP has clients of its own.
  const ours = Object.keys(paths).filter((path) => /^\/forkyard\/v1\/(?!mcp$)/.test(path));
  const routes = ours.flatMap((path) =>
    Object.keys(paths[path]).map((method) => `${method.toUpperCase()} ${path}`),
  );
  const wasRequested = (route) => {
    const pattern = new RegExp(`^${route.replace(/\{\w+\}/g, "[^/?]+")}(\\?|$)`);
    return requests.some((request) => pattern.test(request));
  };
  assert.ok(routes.length > 0);
  assert.deepEqual([...uncalled, ...routes.filter((route) => !wasRequested(route))], []);
});
