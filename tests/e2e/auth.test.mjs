// Every route needs a key that the server issued, and a key opens only its own project, as far as its role.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf, listAll } from "./support/api.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { LOGIN, SECRET, SERVICE, WEBHOOK, everyRoute } from "./support/routes.mjs";
import { OPEN_LOOPBACK, listen, servedImage, serving } from "./support/served-images.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, holderOf, newHolder, newProject } from "./support/teams.mjs";

const ROLES = ["read", "run", "admin", "owner", "operator"];

const server = await startServer({ flags: OPEN_LOOPBACK });
const routes = await everyRoute(server);

const place = await newProject(server);
const holders = {};
for (const role of ROLES.slice(0, -1)) holders[role] = await newHolder(server, role, place);
const victim = holders.admin;
const real = await furnish(victim);
const before = await describeVictim();

/** Objects of the same kinds that exist nowhere. */
const madeUp = Object.fromEntries(Object.entries(real).map(([kind, it]) => [kind, `${it.slice(0, -4)}0000`]));

async function furnish(holder) {
  const api = apiOf(holder);
  const names = {
    sandbox: "their-box",
    drive: "their-drive",
    template: "their-template",
    secret: "their-secret",
    registry: "registry.their-company",
  };
  const { files } = servedImage("their-image");
  const pulled = `${await listen(serving(files))}/their-image`;
  await holder.call("POST", `${OURS}/pulls`, { json: { reference: pulled } });
  // Nobody else can pull it now.
  files.clear();
  await holder.call("PUT", `${OURS}/registry-logins/${names.registry}`, { json: LOGIN });
  const { session } = await api.create({ name: names.sandbox, timeout: 3_600_000, __services: [SERVICE] });
  const { snapshot } = await api.checkpoint(names.sandbox);
  await api.putTemplate(names.template, { snapshotId: snapshot.id });
  assert.equal((await holder.request("POST", `/v1/drives/${names.drive}`)).status, 201);
  await holder.call("PUT", `${OURS}/secrets/${names.secret}`, { json: SECRET });
  await holder.call("PUT", `${OURS}/network-ceiling`, { json: { mode: "allow-all" } });
  const { webhook } = await holder.call("POST", `${OURS}/webhooks`, { json: WEBHOOK });
  const { command } = await api.run(session.id, { command: "cat", attachStdin: true });
  return {
    ...names,
    service: SERVICE.name,
    image: "their-image",
    pulled,
    sessionId: session.id,
    commandId: command.id,
    snapshotId: snapshot.id,
    webhookId: webhook.id,
    teamId: holder.teamId,
    projectId: holder.projectId,
    keyId: holders.read.key.id,
  };
}

async function describeVictim() {
  const { project } = await apiOf(victim).project();
  const paths = [
    "/v1/drives",
    `/v2/sandboxes/sessions/${real.sessionId}/cmd`,
    ...[
      "templates",
      "keys",
      "images",
      "registry-logins",
      "secrets",
      "webhooks",
      "events",
      "network-ceiling",
      `sandboxes/${real.sandbox}/files`,
    ].map((path) => `${OURS}/${path}`),
  ];
  return Promise.all([
    { ...project, usage: project.usage.runningSandboxes },
    ...["sandboxes", "sessions", "snapshots"].map((kind) => listAll(victim, kind)),
    ...paths.map((path) => victim.call("GET", path)),
  ]);
}

async function assertUntouched() {
  assert.deepEqual(await describeVictim(), before);
}

/** A success that is not JSON is left unread: it can be large, or endless. */
async function send(holder, { route, about }, objects = real, prefix = "") {
  const { method, path, options } = about(objects);
  const response = await holder.fetch(method, prefix + path, options);
  const isJson = response.headers.get("content-type") === "application/json";
  const json = isJson ? await response.json() : await response.body?.cancel();
  return { status: response.status, json, text: `${JSON.stringify(json)} for ${route}` };
}

const [header, claims, signature] = server.token.split(".");

for (const [what, token, status, code] of [
  ["no key", null, 401, "unauthorized"],
  ["a made-up key", "made-up", 403, "forbidden"],
  [
    "the right claims with another signature",
    `${header}.${claims}.${[...signature].reverse().join("")}`,
    403,
    "forbidden",
  ],
  ["the right claims with no signature", `${header}.${claims}.`, 403, "forbidden"],
  [
    "other claims with the right signature",
    `${header}.${victim.token.split(".")[1]}.${signature}`,
    403,
    "forbidden",
  ],
]) {
  test(`${what} opens no route, and changes nothing`, async () => {
    for (const route of routes) {
      for (const prefix of ["", "/api"]) {
        assertRefusal(await send(holderOf(server, token), route, real, prefix), status, code);
      }
    }
    await assertUntouched();
  });
}

test("each role is refused every route of a higher one", async () => {
  for (const route of routes) {
    for (const role of ROLES.slice(0, ROLES.indexOf(route.role))) {
      for (const prefix of ["", "/api"]) {
        assertRefusal(
          await send(holders[role], route, real, prefix),
          403,
          "forbidden",
          `role \`${route.role}\``,
        );
      }
    }
  }
  await assertUntouched();
});

test("a read key opens every route that only reads, and changes nothing", async () => {
  for (const route of routes.filter(({ role }) => role === "read")) {
    const { status, text } = await send(holders.read, route);
    assert.equal(status, 200, text);
  }
  for (const [method, query] of [
    ["GET", "resume=true"],
    ["GET", "%72esume=%74rue"],
    ["HEAD", "resume=true"],
  ]) {
    assert.equal((await holders.read.fetch(method, `/v2/sandboxes/${real.sandbox}?${query}`)).status, 403);
  }
  await holders.read.call("GET", `/v2/sandboxes/${real.sandbox}?resume=false`);
  await assertUntouched();
});

for (const [what, role, findPlace] of [
  ["another team's owner", "owner", () => newProject(server)],
  ["another project's admin", "admin", () => newProject(server, { team: place.team, project: "api" })],
  ["another environment's admin", "admin", () => ({ ...place, environment: "production" })],
]) {
  test(`${what} can neither use the project's objects nor tell that they exist`, async () => {
    const stranger = await newHolder(server, role, await findPlace());
    const theirs = Object.entries(real).filter(([, value]) => value !== stranger.teamId);
    const unreal = { ...real, ...Object.fromEntries(theirs.map(([kind]) => [kind, madeUp[kind]])) };
    const mentions = (value) => theirs.some(([, it]) => JSON.stringify(value).includes(it));
    const blurred = (text) => theirs.reduce((all, [kind, it]) => all.replaceAll(it, unreal[kind]), text);

    // Those that make an object go last, or the others would find it.
    for (const route of routes.toSorted((a, b) => !!a.about(real).byName - !!b.about(real).byName)) {
      const request = route.about(real);
      const reply = await send(stranger, route);
      if (request.byName) {
        assert.ok(reply.status < 300 && !reply.text.includes(real.projectId), reply.text);
      } else if (mentions(request)) {
        assert.ok([403, 404].includes(reply.status), `${reply.status} ${reply.text}`);
        assert.equal(blurred(reply.text), (await send(stranger, route, unreal)).text);
      } else {
        assert.ok(reply.status < 300 || reply.status === 403, `${reply.status} ${reply.text}`);
        assert.ok(!mentions(reply.text), reply.text);
      }
    }
    await assertUntouched();
  });
}

test("the health check needs no key", async () => {
  assert.equal((await server.request("GET", "/healthz", { token: null })).status, 200);
});

test("the scheme may be in any case, and the project may be left to the key", async () => {
  const headers = { authorization: `bearer ${victim.token}` };
  const { sandboxes } = await server.call("GET", "/v2/sandboxes", { headers });
  assert.partialDeepStrictEqual(sandboxes, [{ name: real.sandbox }]);
});

test("a request for another team or project is told which, even with the operator's key", async () => {
  const session = `/v2/sandboxes/sessions/${real.sessionId}`;
  for (const [method, path, options, wrong] of [
    ["GET", "/v2/sandboxes", { query: { project: real.projectId } }, "project"],
    ["GET", "/v2/sandboxes", { query: { slug: place.team } }, "team"],
    ["GET", session, { query: { teamId: real.teamId } }, "team"],
    ["DELETE", `/v2/sandboxes/${real.sandbox}`, { query: { projectId: real.projectId } }, "project"],
    ["POST", "/v2/sandboxes", { json: { projectId: real.projectId } }, "project"],
  ]) {
    assertRefusal(
      await server.request(method, path, options),
      403,
      "forbidden",
      `for the ${wrong} 'default'`,
    );
  }
  await assertUntouched();
});
