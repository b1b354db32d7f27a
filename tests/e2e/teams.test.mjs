// Teams, projects and environments, and the life of a key.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { inferScope } from "@vercel/sandbox/dist/auth/index.js";

import { HOST, startHttpsHost } from "./network/https-host.mjs";
import { DAY, apiOf, times } from "./support/api.mjs";
import { restore } from "./support/backups.mjs";
import { until } from "./support/poll.mjs";
import { FORKYARD_BIN, REPOSITORY, execute, succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { gate } from "./support/sandboxes.mjs";
import { emptyServer, startServer } from "./support/server.mjs";
import { OURS, holderOf, newHolder, newProject, uniqueName } from "./support/teams.mjs";

const downloads = new EventEmitter();
const server = await startServer(await startHttpsHost((_, response) => downloads.emit("asked", response)));
const web = await newProject(server);
const rival = await newProject(server);
await newProject(server, { team: web.team, project: "api" });

const post = (holder, route, json) => holder.request("POST", `${OURS}/${route}`, { json });
const mint = (holder, json) => post(holder, "keys", { name: "new", role: "read", ...json });
const revoke = (holder, { key }) => holder.request("DELETE", `${OURS}/keys/${key.id}`);
const knock = (holder) => holder.request("GET", `${OURS}/project`);
const list = async (holder, kind) => (await holder.call("GET", `${OURS}/${kind}`))[kind];

test("one name, idempotency key and recipe mean different things in each environment", async () => {
  const holders = await Promise.all(
    [web, { ...web, environment: "production" }].map((place) => newHolder(server, "run", place)),
  );
  const made = [];
  for (const holder of holders) {
    const keyed = apiOf(holder, { "idempotency-key": "same" });
    const { session } = await keyed.create({ projectId: "web", name: "same" });
    assert.equal(session.projectId, holder.projectId);
    const { template, built } = await apiOf(holder).putTemplate("same", { steps: [{ command: "true" }] });
    assert.equal(built, true);
    const { json } = await holder.request("POST", "/v1/drives/same");
    made.push(session.id, template.hash, template.snapshotId, json.drive.id);
    assert.equal((await holder.listSandboxes()).length, 1);
  }
  assert.equal(new Set(made).size, 8);
  assert.deepEqual(await server.listSandboxes(), []);

  const [, , snapshotId] = made;
  const { attempt } = apiOf(holders[1]);
  assertRefusal(await attempt.create({ source: { type: "snapshot", snapshotId } }), 404, "not_found");
  assertRefusal(await attempt.putTemplate("taken", { snapshotId }), 404, "not_found");
  assertRefusal(await attempt.rollback("same", snapshotId), 404, "not_found");
  assertRefusal(await attempt.update("same", { currentSnapshotId: snapshotId }), 404, "not_found");
  assertRefusal(await attempt.create({ mounts: { "/data": { drive: made[3] } } }), 400, "bad_request");
});

test("another team's change of retention spares the record of a sandbox that is starting", async () => {
  const [holder, stranger] = await Promise.all([web, rival].map((it) => newHolder(server, "admin", it)));
  const output = join(server.dataDir, "server/output");
  const recorded = () => fs.globSync("*/connections*", { cwd: output }).length;
  const [before, asked] = [recorded(), once(downloads, "asked")];
  const starting = apiOf(holder).create({ source: { type: "git", url: `https://${HOST}/empty.git` } });
  const [references] = await asked;
  await until("the lookup to be on record", () => recorded() > before);
  await apiOf(stranger).updateProject({ logRetention: DAY });
  downloads.on("asked", (head) => head.end("ref: refs/heads/main\n"));
  references.end();

  const { session } = await starting;
  const { connections } = await holder.call("GET", `${OURS}/sessions/${session.id}/connections`);
  assert.partialDeepStrictEqual(connections, [{ protocol: "dns", host: HOST }]);
});

test("each role lists the teams, projects and keys within its reach, and no more", async () => {
  const place = await newProject(server);
  const owner = await newHolder(server, "owner", place);
  await owner.call("POST", `${OURS}/projects`, { json: { name: "Docs" } });
  const admin = await newHolder(owner, "admin");
  const reader = await newHolder(admin, "read");
  await newHolder(owner, "run", { project: "DOCS", environment: "preview" });

  const roles = async (holder) => (await list(holder, "keys")).map(({ role }) => role);
  assert.deepEqual(await roles(owner), ["run", "read", "admin", "owner"]);
  assert.deepEqual(await roles(admin), ["read", "admin"]);
  assert.deepEqual(await list(owner, "teams"), [{ id: owner.teamId, name: place.team }]);
  assert.deepEqual(
    (await list(owner, "projects")).map(({ name, environment }) => `${name} ${environment}`),
    ["docs", "web"].flatMap((name) => ["development", "preview", "production"].map((it) => `${name} ${it}`)),
  );
  assert.deepEqual(await list(reader, "projects"), [(await apiOf(reader).project()).project]);
  assert.ok((await list(server, "teams")).some(({ name }) => name === place.team));
  assert.equal(reader.key.createdBy, admin.key.id);
  assert.ok(!JSON.stringify(await list(owner, "keys")).includes(reader.token.split(".")[2]));
  assert.ok(!server.log.includes(reader.token.split(".")[2]));
});

test("a key cannot make one with a higher role, a wider reach or a longer life", async () => {
  const admin = await newHolder(server, "admin", { ...web, lifetime: DAY });
  const owner = await newHolder(server, "owner", web);
  assertRefusal(await mint(admin, { role: "owner" }), 403, "forbidden", "role `owner`");
  assertRefusal(await mint(owner, { role: "operator" }), 403, "forbidden", "role `operator`");
  assertRefusal(await mint(admin, { environment: "production" }), 403, "forbidden", "project");
  assertRefusal(await mint(admin, { lifetime: 2 * DAY }), 403, "forbidden", "outlive");
  assert.equal((await mint(admin)).json.key.expiresAt, admin.key.expiresAt);

  const foreign = await newHolder(server, "read", rival);
  for (const [holder, field, real, madeUp, status] of [
    [admin, "project", "api", "absent", 403],
    [admin, "project", foreign.projectId, "prj_absent", 403],
    [owner, "project", foreign.projectId, "prj_absent", 404],
    [owner, "team", rival.team, "absent", 403],
    [owner, "team", foreign.teamId, "team_absent", 403],
  ]) {
    const [seen, unseen] = await Promise.all([real, madeUp].map((it) => mint(holder, { [field]: it })));
    assert.equal(seen.status, status, seen.text);
    assert.equal(seen.text.replace(real, madeUp), unseen.text);
  }
  assertRefusal(await post(owner, "projects", { name: "new", team: rival.team }), 403, "forbidden", "team");
  assertRefusal(await revoke(admin, owner), 404, "not_found");
  assertRefusal(await revoke(admin, admin), 409, "conflict");
  assert.equal((await knock(owner)).status, 200);
});

test("bad names and fields are refused by name, and a race for a name has one winner", async () => {
  const name = uniqueName("Race");
  const replies = await times(8, (number) =>
    post(server, "teams", { name: number % 2 ? name : ` ${name}\n` }),
  );
  assert.deepEqual(replies.map(({ status }) => status).sort(), [200, ...Array(7).fill(409)]);
  assertRefusal(await post(server, "projects", { team: web.team, name: "WEB" }), 409, "conflict");
  assertRefusal(await post(server, "projects", { team: "absent", name: "web" }), 404, "not_found", "team");
  for (const bad of ["", "a/b", "team_x", "prj_x", "x".repeat(129)]) {
    assertRefusal(await post(server, "teams", { name: bad }), 400, "bad_request", "`name`");
  }
  for (const bad of [{ role: "root" }, { environment: "staging" }, { lifetime: 0 }, { name: "a b" }]) {
    assertRefusal(await mint(server, bad), 400, "bad_request", `\`${Object.keys(bad)}\``);
  }
});

test("an expired key says so", async () => {
  const holder = await newHolder(server, "run", { ...web, lifetime: 1000 });
  await until("the key to expire", async () => (await knock(holder)).status !== 200);
  assert.ok(Date.now() >= holder.key.expiresAt);
  assertRefusal(await knock(holder), 403, "forbidden", "expired");
});

test("revoking a key cuts its streams and uploads, spares the rest, and outlasts a crash", async () => {
  const [doomed, other] = await times(2, () => newHolder(server, "run", web));
  const { session } = await apiOf(doomed).create();
  const base = `/v2/sandboxes/sessions/${session.id}`;
  const script = `${gate()}; echo secret`;
  const { command } = await apiOf(doomed).run(session.id, { command: "sh", args: ["-c", script] });
  const follow = (holder) => holder.fetch("GET", `${base}/cmd/${command.id}/logs`);
  const body = new ReadableStream({ start: (controller) => controller.enqueue(Buffer.from([0x1f])) });
  const upload = doomed.request("POST", `${base}/fs/write`, { body });
  const [cut, spared] = await Promise.all([doomed, other].map(follow));
  const broken = assert.rejects(cut.text(), /terminated/);

  const { json } = await revoke(server, doomed);
  await broken;
  assertRefusal(await upload, 403, "forbidden", "revoked");
  await apiOf(other).write(session.id, "/tmp/gate", "");
  assert.match(await spared.text(), /secret/);

  await server.restart({ signal: "SIGKILL" });
  assertRefusal(await knock(doomed), 403, "forbidden", "revoked");
  assert.deepEqual((await revoke(server, doomed)).json, json);
});

test("the SDK finds the team and the project of a stored login", async () => {
  const holder = await newHolder(server, "run", web);
  const scope = await inferScope({ token: holder.token, cwd: server.home });
  assert.partialDeepStrictEqual(scope, { teamId: holder.teamId, teamSlug: web.team, created: false });
  const { session } = await apiOf(holder).create({ projectId: scope.projectId });
  assert.equal(session.projectId, holder.projectId);
  await assert.rejects(inferScope({ token: holder.token, teamId: rival.team, cwd: server.home }), /team/);
});

test("the command line makes a team, a project, a quota and a key, and revokes it", async () => {
  const run = async (holder, line) =>
    (await succeed([FORKYARD_BIN, ...line.split(" ")], { env: holder.clientEnv })).trimEnd();
  const team = uniqueName("acme");
  const place = `--team ${team} --project web --environment Preview`;
  await run(server, `team create ${team}`);
  assert.match(await run(server, `project create web --team ${team}`), /web +production +0 +0 +0 +0 B +prj_/);
  await run(server, `project set ${place} --running-sandboxes 20 --vcpus 8`);
  const holder = holderOf(server, await run(server, `key create ci ${place} --lifetime 90d --role ADMIN`));

  assert.match(await run(holder, "project set --vcpus none"), /preview\n[^]*Running +0 of 20\nvCPUs +0\n/);
  assert.match(await run(holder, "team list"), new RegExp(`^TEAM +ID\n${team} +team_\\w+$`));
  assert.match((await holder.cli("project", "show", "--team", web.team)).stderr, /reaches no project/);
  assert.match((await holder.cli("pool", "status")).stderr, /needs the role `operator`/);

  await times(100, () => newHolder(holder, "read"));
  const { keys } = JSON.parse(await run(holder, "key list --json"));
  assert.equal(keys.length, 101);
  assert.match(await run(holder, "key list"), new RegExp(`ci +admin +${team}/web +preview +until 2`));
  await run(server, `key revoke ${keys.at(-1).id}`);
  assert.partialDeepStrictEqual(await holder.cli("key", "list"), {
    status: 1,
    stderr: "error: The key has been revoked.\n",
  });
});

test("root recovers the operator's key, while sandboxes keep running", async () => {
  const { session } = await apiOf(server).create();
  const recover = [FORKYARD_BIN, "recover-key", "--data-dir", server.dataDir];
  assert.equal((await execute(recover)).status, 1, "a running server must be left alone");
  await server.kill();
  const token = await succeed(recover);
  await server.start();

  const holder = holderOf(server, token.trim());
  assert.equal((await apiOf(holder).session(session.id)).session.status, "running");
  await holder.call("GET", `${OURS}/pool`);
});

test("the one key of a directory of format 1 becomes the operator's", async (context) => {
  const old = emptyServer(context);
  await restore(join(REPOSITORY, "tests/fixtures/format-1.tar.xz"), old);
  await old.start();
  assert.partialDeepStrictEqual(await list(old, "keys"), [
    { role: "operator", teamId: old.teamId, projectId: old.projectId, environment: "development" },
  ]);
  assert.deepEqual(await list(old, "teams"), [{ id: old.teamId, name: "default" }]);
  assert.equal((await old.listSandboxes()).length, 2);
  for (const environment of ["preview", "production"]) {
    const holder = await newHolder(old, "read", { environment });
    assert.equal(holder.key.environment, environment);
    assert.deepEqual(await holder.listSandboxes(), []);
  }
});
