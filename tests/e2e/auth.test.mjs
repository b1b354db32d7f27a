// Every route needs a key that the server issued, and a key opens only its own project.

import assert from "node:assert/strict";
import test from "node:test";

import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, detach, recordOf, sessionPath } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);
const command = await detach(sandbox, "sleep infinity");

const session = sessionPath(sandbox);
const legacy = `/v1/sandboxes/${command.sessionId}`;
const ROUTES = [
  ...["v1", "v2", "v3", "v4"].map((version) => `POST /${version}/sandboxes`),
  "GET /v1/sandboxes",
  "GET /v2/sandboxes",
  "GET /v2/sandboxes/sessions",
  `GET /v2/sandboxes/${sandbox.name}`,
  `DELETE /v2/sandboxes/${sandbox.name}`,
  ...[session, legacy].flatMap((base) => [
    ...["", `/cmd/${command.cmdId}`, `/cmd/${command.cmdId}/logs`].map((route) => `GET ${base}${route}`),
    ...["stop", "extend-timeout", "cmd", "fs/read", "fs/write", "fs/mkdir"].map(
      (route) => `POST ${base}/${route}`,
    ),
  ]),
  `GET ${session}/cmd`,
  `POST ${session}/cmd/${command.cmdId}/kill`,
  `POST ${session}/cmd/${command.cmdId}/stdin`,
  `POST ${legacy}/${command.cmdId}/kill`,
  `GET /forkyard/v1/sessions/${command.sessionId}/commands/${command.cmdId}`,
  "GET /forkyard/v1/images",
].map((route) => route.split(" "));

const [header, claims, signature] = server.token.split(".");
const otherClaims = Buffer.from(JSON.stringify({ owner_id: "team_x", project_id: "prj_x" })).toString(
  "base64url",
);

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
  ["other claims with the right signature", `${header}.${otherClaims}.${signature}`, 403, "forbidden"],
]) {
  test(`${what} opens no route, and changes nothing`, async () => {
    for (const [method, path] of ROUTES) {
      for (const prefix of ["", "/api"]) {
        const reply = await server.request(method, prefix + path, {
          token,
          query: { projectId: server.projectId },
        });
        assertRefusal({ ...reply, text: `${reply.text} for ${method} ${prefix}${path}` }, status, code);
      }
    }
    assert.equal((await server.listSandboxes()).length, 1);
    assert.equal((await recordOf(server, command)).exitCode, null);
  });
}

test("the health check needs no key", async () => {
  assert.equal((await server.request("GET", "/healthz", { token: null })).status, 200);
});

test("the scheme may be in any case, and the project may be left to the key", async () => {
  const headers = { authorization: `bearer ${server.token}` };
  const { sandboxes } = await server.call("GET", "/v2/sandboxes", { headers });
  assert.deepEqual(
    sandboxes.map(({ name }) => name),
    [sandbox.name],
  );
});

test("a key does not open another team or project", async () => {
  for (const [method, path, options] of [
    ["GET", "/v2/sandboxes", { query: { project: "prj_other" } }],
    ["GET", "/v2/sandboxes", { query: { project: server.projectId, teamId: "team_other" } }],
    ["GET", session, { query: { teamId: "team_other" } }],
    ["DELETE", `/v2/sandboxes/${sandbox.name}`, { query: { projectId: "prj_other" } }],
    ["POST", "/v2/sandboxes", { json: { projectId: "prj_other" } }],
  ]) {
    assertRefusal(await server.request(method, path, options), 403, "forbidden");
  }
  assert.equal((await server.listSandboxes()).length, 1);
});
