// Tokens of the issuers that the operator lists, shaped like Vercel's, GitHub's and Kubernetes's.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";
import { Sandbox as Sandbox5 } from "sandbox-5";

import { HOST, startHttpsHost } from "./network/https-host.mjs";
import { DAY, apiOf, times } from "./support/api.mjs";
import { encodePart, newSigningKey, startIssuer } from "./support/issuer.mjs";
import { until } from "./support/poll.mjs";
import { E2E_ROOT, FORKYARD_BIN, REPOSITORY, execute } from "./support/programs.mjs";
import { auditOf } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { emptyServer, startServer } from "./support/server.mjs";
import { OURS, holderOf, newProject, uniqueName } from "./support/teams.mjs";

const BETWEEN_FETCHES_MS = 5000;

const vercel = await startIssuer({ audience: "https://vercel.com/acme" });
let host;
const github = await startIssuer({
  audience: "https://sandboxes.example",
  async serve(answer) {
    host = await startHttpsHost(answer);
    return `https://${HOST}`;
  },
});
const misnamed = { url: "https://misnamed.example/tenant", audience: github.audience };
const cluster = await startIssuer({ audience: "forkyard", alg: "ES256" });
const [rotating, failing, impostor] = await times(3, () => startIssuer({ audience: "any", alg: "ES256" }));
cluster.discovery = undefined;
impostor.discovery = vercel.discovery;

const team = uniqueName("acme");
const issuer = ({ url, audience }, more = "") =>
  `[[issuer]]\nurl = "${url}"\naudience = "${audience}"\n${more}\n`;
const rule = (claims, environment = "development", role = "run", project = "web") =>
  `[[issuer.rule]]\nclaims = { ${claims} }\nteam = "${team}"\nproject = "${project}"\n` +
  `environment = "${environment}"\nrole = "${role}"\n`;

const file = join(E2E_ROOT, "issuers.toml");
const listed = [
  issuer(vercel),
  rule('project_id = "prj_OnVercel", environment = "production"', "production"),
  rule('project_id = "prj_OnVercel"', "preview", "read"),
  rule('project_id = "prj_Unmade"', "preview", "run", "unmade"),
  issuer({ ...github, url: `${github.url}/` }),
  rule('repository_id = "74", ref = "refs/pull/*"', "preview", "admin"),
  issuer(cluster, `algorithm = "ES256"\nkeys-url = "${cluster.url}/keys"`),
  rule('"kubernetes.io" = { namespace = "agents", serviceaccount = { name = "worker" } }'),
  issuer(misnamed, 'keys-url = "https://misnamed.example/tenant/keys"') + rule('sub = "job"'),
  ...[rotating, failing, impostor].map((it) => issuer(it, 'algorithm = "ES256"') + rule('sub = "job"')),
];
fs.writeFileSync(file, listed.join("\n").replaceAll("\n", "\r\n"));
const server = await startServer({ ...host, flags: [...host.flags, "--oidc", file] });
await newProject(server, {
  team: (await server.call("POST", `${OURS}/teams`, { json: { name: team } })).team.name,
});

const DEPLOYMENT = {
  sub: "owner:acme:project:shop:environment:production",
  owner: "acme",
  owner_id: "team_OnVercel",
  project: "shop",
  project_id: "prj_OnVercel",
  environment: "production",
};
const WORKFLOW = {
  sub: "repo:acme/web:pull_request",
  repository: "acme/web",
  repository_id: "74",
  repository_owner_id: "65",
  ref: "refs/pull/12/merge",
};
const pod = (namespace) => ({
  sub: `system:serviceaccount:${namespace}:worker`,
  aud: ["https://kubernetes.default.svc", "forkyard"],
  "kubernetes.io": {
    namespace,
    pod: { name: "worker-0", uid: "1" },
    serviceaccount: { name: "worker", uid: "2" },
  },
});

const knock = (token, query) => server.request("GET", `${OURS}/project`, { token, query });
const now = () => Math.floor(Date.now() / 1000);

test("the SDK runs a sandbox with nothing but Vercel's token in VERCEL_OIDC_TOKEN", async () => {
  const token = vercel.token(DEPLOYMENT);
  const holder = holderOf(server, token, { projectId: "prj_OnVercel" });
  for (const name of ["VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID"]) delete process.env[name];
  process.env.VERCEL_OIDC_TOKEN = token;

  const { name } = await Sandbox.create();
  assert.equal(await shell(await Sandbox5.get({ name }), "echo hello"), "hello");
  assert.equal((await holder.listSandboxes()).length, 1);
  assert.deepEqual(await server.listSandboxes(), []);

  const preview = holderOf(server, vercel.token({ ...DEPLOYMENT, environment: "preview" }), {
    projectId: "prj_OnVercel",
  });
  assert.deepEqual(await preview.listSandboxes(), []);
  assertRefusal(await apiOf(preview).attempt.create(), 403, "forbidden", "role `read`");

  const entries = await auditOf(server, { actor: DEPLOYMENT.sub, action: "sandbox.create" });
  assert.deepEqual(
    entries.map(({ actor, outcome }) => [actor.keyId, actor.role, outcome]),
    [
      [undefined, "run", "succeeded"],
      [undefined, "read", "denied"],
    ],
  );
});

test("a workflow and a pod get their rule's environment, by the rule's names", async () => {
  for (const [token, environment] of [
    [github.token(WORKFLOW), "preview"],
    [cluster.token(pod("agents")), "development"],
  ]) {
    const holder = holderOf(server, token, { projectId: "web" });
    await Sandbox.create({ token, teamId: team, projectId: "web" });
    const { project } = await apiOf(holder).project();
    assert.partialDeepStrictEqual(project, { teamName: team, environment, usage: { runningSandboxes: 1 } });
  }
});

test("a token that names another project's ids still reaches only its own", async () => {
  const token = github.token({ ...WORKFLOW, owner_id: server.teamId, project_id: server.projectId });
  const { json } = await knock(token, { teamId: server.teamId, projectId: server.projectId });
  assert.partialDeepStrictEqual(json.project, { teamName: team, environment: "preview" });
});

test("a key that a token makes ends with the token", async () => {
  const exp = now() + 600;
  const holder = holderOf(server, github.token({ ...WORKFLOW, exp, sub: "repo:\x1b[2J\nforged" }));
  const mint = (json) =>
    holder.request("POST", `${OURS}/keys`, { json: { name: "ci", role: "run", ...json } });
  assertRefusal(await mint({ lifetime: DAY }), 403, "forbidden", "outlive");
  assert.partialDeepStrictEqual((await mint()).json.key, {
    expiresAt: exp * 1000,
    createdBy: "repo:\\x1b[2J forged",
  });
});

test("a refusal says what was wrong with the token", async () => {
  const [key] = vercel.keys;
  const [, claims] = vercel.token(DEPLOYMENT).split(".");
  const unsigned = (alg) => `${encodePart({ alg, kid: key.kid })}.${claims}`;
  const publicPem = key.publicKey.export({ type: "spki", format: "pem" });
  const hmac = createHmac("sha256", publicPem).update(unsigned("HS256")).digest("base64url");
  const changed = (change) => vercel.token({ ...DEPLOYMENT, ...change });
  for (const [token, message, query] of [
    [changed({ iss: `${vercel.url}2` }), "does not trust the token's issuer"],
    [changed({ exp: now() - 60 }), "has expired"],
    [changed({ exp: undefined }), "`exp`"],
    [changed({ sub: undefined }), "`sub`"],
    [changed({ aud: undefined }), "`aud`"],
    [changed({ nbf: now() + 3000 }), "not valid yet"],
    [changed({ aud: github.audience }), "audience"],
    [changed({ padding: "x".repeat(12_500) }), "longer than"],
    [`${unsigned("none")}.`, "algorithm"],
    [`${unsigned("HS256")}.${hmac}`, "algorithm"],
    [vercel.token(DEPLOYMENT, { ...cluster.keys[0], kid: key.kid }), "algorithm"],
    [vercel.token(DEPLOYMENT, { ...github.keys[0], kid: key.kid }), "signature"],
    [vercel.token(DEPLOYMENT, github.keys[0]), "no signing key"],
    [changed({ project_id: "prj_onvercel" }), "to a project"],
    [github.token(DEPLOYMENT), "to a project"],
    [github.token({ ...WORKFLOW, ref: "refs/heads/main" }), "to a project"],
    [cluster.token(pod("other")), "to a project"],
    [changed({ project_id: "prj_Unmade" }), "unmade, which does not exist"],
    [changed(), "for the team", { teamId: server.teamId }],
    [changed(), "for the project", { projectId: server.projectId }],
  ]) {
    assertRefusal(await knock(token, query), 403, "forbidden", message);
  }
});

test("keys are cached and follow a rotation, and unknown ids cause few fetches", async () => {
  const [old, next] = [rotating.keys[0], newSigningKey("ES256")];
  const status = async (key) => (await knock(rotating.token({ sub: "job" }, key))).status;
  assert.deepEqual(await times(20, () => status(old)), Array(20).fill(200));
  assert.equal(rotating.fetches.length, 1);

  rotating.keys = [next];
  await until("the new key to be accepted", async () => {
    assert.deepEqual(await times(3, (number) => status({ ...next, kid: `${number}` })), [403, 403, 403]);
    return (await status(next)) === 200;
  });
  assert.equal(await status(old), 403);
  const { fetches } = rotating;
  assert.ok(
    fetches.slice(1).every((time, index) => time - fetches[index] >= BETWEEN_FETCHES_MS),
    `${fetches}`,
  );
});

test("known keys outlast their issuer's failure", async () => {
  const token = failing.token({ sub: "job" });
  assert.equal((await knock(token)).status, 200);
  failing.broken = true;
  const unknown = failing.token({ sub: "job" }, newSigningKey("ES256"));
  await until("a fetch to fail", async () => {
    assertRefusal(await knock(unknown), 403, "forbidden", "no signing key");
    return server.log.includes("answered 503");
  });
  assert.equal((await knock(token)).status, 200);
});

test("another issuer's discovery document is not believed, and the log says why", async () => {
  assertRefusal(await knock(impostor.token({ sub: "job" })), 500, "internal_error", "issuer");
  assert.ok(server.log.includes(`it is that of "${vercel.url}"`));
});

test("keys are not taken from a host whose certificate has another name", async () => {
  const token = github.token({ iss: misnamed.url, sub: "job" });
  assertRefusal(await knock(token), 500, "internal_error", "issuer");
  assert.match(server.log, /certificate not valid for name "misnamed.example"/);
});

test("a list of issuers that is unsafe or mistyped keeps the server from starting", async () => {
  const [bad, good] = [join(E2E_ROOT, "bad.toml"), issuer(vercel) + rule('sub = "job"')];
  const dataDir = join(E2E_ROOT, "never-made");
  for (const [text, message] of [
    [issuer(vercel) + rule(""), /at least one claim/],
    [issuer(vercel) + rule('sub = "*"'), /every token/],
    [issuer(vercel) + rule('sub = "repo:*:main"'), /only at the end/],
    [issuer(vercel, 'algorithm = "HS256"') + rule('sub = "job"'), /public keys/],
    [good.replace(vercel.url, "http://issuer.example"), /must use https/],
    [good.replace("audience", "audiences"), /line 3[^]*unknown field `audiences`/],
    [good.replace(vercel.audience, " "), /line 3[^]*audience is empty/],
    [good + good, /listed twice/],
  ]) {
    fs.writeFileSync(bad, text);
    const serve = ["serve", "--data-dir", dataDir, "--listen", "127.0.0.1:0", "--oidc", bad];
    const { status, stderr } = await execute([FORKYARD_BIN, ...serve]);
    assert.equal(status, 1);
    assert.match(stderr, message);
  }
  assert.ok(!fs.existsSync(dataDir));
});

test("the manual's list of issuers is accepted, by way of the settings file", async (context) => {
  const fresh = emptyServer(context);
  const [issuers, settings] = ["issuers.toml", "settings.toml"].map((name) => join(fresh.home, name));
  const [, example] = /```toml\n([^`]+)```/.exec(fs.readFileSync(join(REPOSITORY, "docs/teams.md"), "utf8"));
  fs.writeFileSync(issuers, example + issuer(vercel) + rule('sub = "job"'));
  fs.writeFileSync(settings, `oidc = "${issuers}"`);
  fresh.flags = ["--config", settings];
  await fresh.start();
  const reply = await fresh.request("GET", `${OURS}/project`, { token: vercel.token({ sub: "job" }) });
  assertRefusal(reply, 403, "forbidden", "which does not exist");
});
