// The audit log has every change and every look inside a sandbox, nothing secret, and cannot be altered.

import assert from "node:assert/strict";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";

import { Terminal } from "./ingress/terminal.mjs";
import { apiOf, idsOf, times } from "./support/api.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { aSecondPasses, auditOf } from "./support/record.mjs";
import { everyRoute } from "./support/routes.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, holderOf, newHolder, newProject } from "./support/teams.mjs";

const PLANTED = "planted-7440";
/** The last segments of the GET routes that show what is inside a sandbox, or take the log away. */
const LOOKS_INSIDE = /\/(files?|archive|export|diff|logs|output|explanation|bundle)$/;

const MISSING = {
  ...Object.fromEntries(
    ["sandbox", "drive", "template", "image", "pulled", "secret", "registry"].map((kind) => [kind, "none"]),
  ),
  ...{ sessionId: "sbx_0", commandId: "cmd_0", snapshotId: "snap_0", webhookId: "hook_0" },
  ...{ teamId: "team_0", projectId: "prj_0", keyId: "key_0" },
};

const server = await startServer();

async function newcomer(role = "admin") {
  const holder = await newHolder(server, role, await newProject(server));
  return [holder, apiOf(holder)];
}

function summary({ action, outcome, objects }) {
  return [action, outcome, ...objects].join(" ");
}

function openRecords(context) {
  const database = new DatabaseSync(join(server.dataDir, "server", "records.db"), { timeout: 60_000 });
  context.after(() => database.close());
  return database;
}

test("every route that changes something or looks inside is recorded by name, and the rest if denied", async () => {
  const [holder] = await newcomer("owner");
  const routes = (await everyRoute(server)).filter(({ route }) => !route.endsWith("/mcp"));
  for (const prefix of ["", "/api"]) {
    for (const denied of [false, true]) {
      const sent = [];
      for (const { route, about } of routes) {
        const { method, path } = about(MISSING);
        // The body keeps most requests from having an effect, and the team has them denied.
        const options = {
          body: method === "GET" ? undefined : "[",
          query: denied ? { teamId: "other" } : {},
        };
        const response = await holder.fetch(method, prefix + path, options);
        await response.body?.cancel();
        const expected = method !== "GET" || LOOKS_INSIDE.test(route) || response.status === 403;
        if (expected) sent.push({ route, requestId: response.headers.get("x-request-id") });
      }
      const entries = (await auditOf(holder, { actor: holder.key.id })).slice(-sent.length);
      assert.deepEqual(
        entries.map(({ route, requestId }) => ({ route, requestId })),
        sent,
      );
      for (const { action, route } of entries) assert.match(action, /^[a-z]+\.[a-z_]+$/, `name ${route}`);
      if (denied) assert.equal(sent.length, routes.length);
    }
  }
});

test("entries say who did what to which object, new ones too, and hold no value", async () => {
  const [holder, api] = await newcomer();
  const { sandbox, session } = await api.create({ env: { A: PLANTED }, tags: { a: PLANTED } });
  const [box, boot] = [`sandbox:${sandbox.name}`, `session:${session.id}`];
  const stream = await api.run(session.id, { command: "echo", args: [PLANTED], wait: true, logs: true });
  await api.write(session.id, `/tmp/${PLANTED}`, PLANTED);
  await api.read(session.id, `/tmp/${PLANTED}`);
  const grant = await holder.call("POST", `/v2/sandboxes/sessions/${session.id}/interactive`);
  await (await Terminal.open(grant, { command: "echo", args: [PLANTED], cols: 80, rows: 24 })).end();
  await api.get(sandbox.name);
  const { snapshot } = await api.stop(session.id);
  await api.attempt.read(session.id, "/etc/passwd");
  const { forks } = await api.forks(sandbox.name, { names: ["copy"] });
  const reader = await newHolder(holder, "read");
  await apiOf(reader).attempt.delete("copy");
  await holder.call("PUT", `${OURS}/secrets/api`, {
    json: { hosts: ["a.example"], headers: { a: PLANTED } },
  });
  await holder.call("DELETE", `${OURS}/keys/${reader.key.id}`);
  await apiOf(reader).attempt.get("copy");
  await api.delete("copy");

  const entries = await auditOf(holder);
  const [kept, fork] = [`snapshot:${snapshot.id}`, `session:${forks[0].session.id}`];
  assert.deepEqual(entries.map(summary), [
    `sandbox.create succeeded ${box} ${boot}`,
    `command.run succeeded ${boot} command:${JSON.parse(stream.split("\n")[0]).command.id} ${box}`,
    `file.write succeeded ${boot} ${box}`,
    `file.read succeeded ${boot} ${box}`,
    `terminal.request succeeded ${boot} ${box}`,
    `terminal.open succeeded ${boot} ${box}`,
    `session.stop succeeded ${boot} ${box} ${kept}`,
    `file.read failed ${boot} ${box}`,
    `sandbox.fork succeeded ${box} sandbox:copy ${fork} ${kept}`,
    `key.create succeeded key:${reader.key.id}`,
    "sandbox.delete denied sandbox:copy",
    "secret.set succeeded secret:api",
    `key.revoke succeeded key:${reader.key.id}`,
    "api.access denied sandbox:copy",
    `sandbox.delete succeeded sandbox:copy ${fork} ${kept}`,
  ]);
  const { teamId, projectId } = holder;
  assert.deepEqual(entries[5].actor, {
    keyId: holder.key.id,
    name: "admin",
    role: "admin",
    teamId,
    projectId,
  });
  assert.partialDeepStrictEqual(entries[7], { code: "sandbox_stopped", address: "127.0.0.1" });
  for (const secret of [PLANTED, grant.token, reader.token])
    assert.ok(!JSON.stringify(entries).includes(secret));

  const found = async (query) => idsOf(await auditOf(holder, query)).map((id) => idsOf(entries).indexOf(id));
  assert.deepEqual(await found({ actor: reader.key.id }), [10, 13]);
  assert.deepEqual(await found({ actor: "read", action: "sandbox.delete" }), [10]);
  assert.deepEqual(await found({ action: "File", outcome: "succeeded" }), [2, 3]);
  assert.deepEqual(await found({ object: "copy" }), [8, 10, 13, 14]);
  assert.deepEqual(await found({ object: "sandbox:cop" }), []);
  assert.deepEqual(await found({ since: entries[6].at, until: entries[8].at }), [6, 7]);
});

test("MCP's tools are recorded as the routes are", async () => {
  const [holder] = await newcomer();
  const call = (caller, name, args) =>
    caller.call("POST", `${OURS}/mcp`, {
      json: { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } },
      headers: { accept: "application/json, text/event-stream" },
    });
  await call(holder, "create_sandbox", { name: "model" });
  await call(holder, "write_file", { sandbox: "model", path: PLANTED, content: PLANTED });
  await call(holder, "read_file", { sandbox: "model", path: "/missing" });
  await call(await newHolder(holder, "read"), "delete_sandbox", { sandbox: "model" });
  await call(holder, "delete_sandbox", { sandbox: "model" });
  const entries = await auditOf(holder, { object: "model" });
  assert.deepEqual(entries.map(summary), [
    "sandbox.create succeeded sandbox:model",
    "file.write succeeded sandbox:model",
    "file.read failed sandbox:model",
    "sandbox.delete denied sandbox:model",
    "sandbox.delete succeeded sandbox:model",
  ]);
  assert.ok(!JSON.stringify(entries).includes(PLANTED));
});

test("each key sees only what is within its reach", async () => {
  const place = await newProject(server);
  const [owner, admin] = [await newHolder(server, "owner", place), await newHolder(server, "admin", place)];
  const elsewhere = await newHolder(owner, "admin", { environment: "production" });
  const [outsider] = await newcomer("owner");
  const since = Date.now();
  for (const [name, holder] of Object.entries({ owner, admin, elsewhere, outsider })) {
    await apiOf(holder).attempt.delete(name);
  }
  const seenBy = async (holder) =>
    (await auditOf(holder, { action: "sandbox.delete", since })).map(({ objects }) => objects[0].slice(8));
  assert.deepEqual(await seenBy(admin), ["owner", "admin"]);
  assert.deepEqual(await seenBy(owner), ["owner", "admin", "elsewhere"]);
  assert.deepEqual(await seenBy(server), ["owner", "admin", "elsewhere", "outsider"]);
  assert.equal((await auditOf(owner, { object: elsewhere.key.id })).length, 1);
  assert.deepEqual(await auditOf(admin, { object: elsewhere.key.id }), []);
});

test("a clean stop loses nothing: not what is under way, nor the count of a flood without a key", async () => {
  await server.restart();
  const [holder, api] = await newcomer();
  const { session } = await api.create({ name: "waiting" });
  const since = Date.now();
  const wait = holder.request("POST", `${OURS}/sessions/${session.id}/ports/1/wait`, {
    json: { timeout: 60_000 },
  });
  const cut = assert.rejects(wait);
  for (let round = 0; round < 10; round++)
    await times(20, () => apiOf(holderOf(server, null)).attempt.create());
  for (let round = 0; round < 30; round++)
    await times(20, (number) => api.attempt.delete(`n${round}-${number}`));
  await server.restart();
  await cut;

  const own = await auditOf(holder, { action: "sandbox.delete" });
  assert.equal(new Set(own.map(summary)).size, 600);
  assert.partialDeepStrictEqual(await auditOf(holder, { action: "port" }), [{ outcome: "interrupted" }]);
  const denied = await auditOf(server, { outcome: "denied", since });
  assert.ok(denied.length < 200);
  assert.equal(
    denied.reduce((sum, { count = 1 }) => sum + count, 0),
    200,
  );

  const cli = (...args) => holderOf(server, holder.token).cli("audit", "--action", "sandbox.delete", ...args);
  assert.deepEqual((await cli("--export", "--since", "1H")).stdout.trim().split("\n").map(JSON.parse), own);
  assert.deepEqual(JSON.parse((await cli("--limit", "150", "--json")).stdout).entries, own.slice(-150));
  assert.match(
    (await cli("--object", "n0-0")).stdout,
    /admin +sandbox\.delete +failed: not_found +sandbox:n0-0\n$/,
  );
  await api.delete("waiting");
});

test("a crash loses no entry of a request that was answered", async () => {
  const [holder, api] = await newcomer();
  for (let round = 1; round <= 3; round++) {
    await times(10, (number) => api.attempt.delete(`n${number}`));
    await server.kill("SIGKILL");
    await server.start();
    assert.equal((await auditOf(holder, { action: "sandbox.delete" })).length, 10 * round);
  }
});

test("the database refuses to alter an entry, and retention removes only what has had its time", async (context) => {
  const database = openRecords(context);
  for (const sql of [
    "UPDATE audit SET kept_until = 0",
    "DELETE FROM audit",
    "REPLACE INTO audit SELECT * FROM audit",
  ]) {
    assert.throws(() => database.exec(sql), /append-only/);
  }
  const flags = ["--audit-retention", "1s"];
  await apiOf(server).attempt.delete("promised-long");
  await server.restart({ flags });
  await apiOf(server).attempt.delete("promised-short");
  const stored = database.prepare("SELECT 1 FROM audit WHERE objects LIKE '%promised-short%'");
  await until("the entry to be written unasked", () => stored.get());
  await aSecondPasses();
  await server.restart({ flags });
  await untilEqual(() => auditOf(server, { object: "promised-short" }), []);
  assert.equal((await auditOf(server, { object: "promised-long" })).length, 1);
});
