// A data directory of an earlier release opens with everything in it. One of a later release is refused.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { assertDriveAndOutput, assertState } from "../fixtures/expect.mjs";
import { apiOf } from "./support/api.mjs";
import { restore } from "./support/backups.mjs";
import { assertRefused, setAside } from "./support/integrity.mjs";
import { FORKYARD_BIN, REPOSITORY, execute, succeed } from "./support/programs.mjs";
import { auditOf, eventsOf } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { emptyServer } from "./support/server.mjs";
import { assertVolumesMatchRecords, noteIn } from "./support/state.mjs";
import { OURS, holderOf } from "./support/teams.mjs";
import "./support/unprepared.mjs";

/** A server, not yet started, on the fixture that tests/fixtures/make.mjs wrote. */
async function serverOnFixture(context, format) {
  const server = emptyServer(context);
  await restore(join(REPOSITORY, `tests/fixtures/format-${format}.tar.xz`), server);
  return server;
}

for (const fixture of ["1", "1-schema-7", "1-schema-10", "2-schema-12", "3-schema-14", "3-schema-15"]) {
  test(`the sandboxes, snapshots and commands of format-${fixture} read back`, async (context) => {
    const server = await serverOnFixture(context, fixture);
    await server.start();
    // The later ones also have volumes of a project that this key does not see.
    if (fixture === "1") await assertVolumesMatchRecords(server);
    await assertState(server);
  });
}

for (const fixture of ["2-schema-12", "3-schema-14", "3-schema-15"]) {
  test(`drives and held output of format-${fixture} read back`, async (context) => {
    const server = await serverOnFixture(context, fixture);
    await server.start();
    await assertDriveAndOutput(server);
  });
}

test("teams, keys, policies, secrets and previews of schema 7 read back", async (context) => {
  const server = await serverOnFixture(context, "1-schema-7");
  await server.start();
  const { token, subdomain, keys } = JSON.parse(await noteIn(server, "facts"));
  const get = (path, query) => server.call("GET", path, { query, token });
  assert.deepEqual((await get("/.well-known/jwks")).keys, keys);
  assert.partialDeepStrictEqual((await get(`${OURS}/project`)).project, {
    teamName: "acme",
    name: "web",
    environment: "preview",
    quotas: { vcpus: 6 },
  });
  assert.deepEqual((await get(`${OURS}/network-ceiling`)).ceiling.allowedDomains, ["*.example.test"]);
  assert.partialDeepStrictEqual((await get(`${OURS}/secrets`)).secrets, [
    { name: "api", hosts: ["api.example.test"], headerNames: ["Authorization"] },
  ]);
  // A boot unseals the whole policy and the key of the sandbox's CA.
  assert.partialDeepStrictEqual(await get("/v2/sandboxes/site", { resume: true }), {
    sandbox: { status: "running", secrets: ["api"] },
    session: { networkPolicy: { injectionRules: [{ domain: "api.example.test", headerNames: ["X-Key"] }] } },
    routes: [{ port: 3000, subdomain }],
  });
});

test("pulled images and logins of schema 10 read back, and are still their project's alone", async (context) => {
  const server = await serverOnFixture(context, "1-schema-10");
  await server.start();
  const member = holderOf(server, JSON.parse(await noteIn(server, "facts")).token);
  assert.partialDeepStrictEqual((await member.call("GET", `${OURS}/registry-logins`)).logins, [
    { registry: "registry.example.test", username: "robot" },
  ]);
  const { name, digest } = (await member.call("GET", `${OURS}/images`)).images.find(({ pulled }) => pulled);
  const { session } = await apiOf(member).create({ image: name });
  assert.equal(await apiOf(member).read(session.id, "/note"), "app");
  assertRefusal(await apiOf(server).attempt.create({ image: `app@${digest}` }), 404, "not_found");
});

test("events, audit entries, webhooks and families of schema 10 read back", async (context) => {
  const server = await serverOnFixture(context, "1-schema-10");
  server.flags = ["--event-retention", "3650d"];
  await server.start();
  const member = holderOf(server, JSON.parse(await noteIn(server, "facts")).token);
  const created = { id: 1, type: "sandbox.created", sandbox: "site" };
  assert.partialDeepStrictEqual(await eventsOf(member), [created, { type: "session.stopped" }]);
  assert.partialDeepStrictEqual(await auditOf(member, { action: "secret" }), [
    { actor: { name: "ci" }, objects: ["secret:api"] },
  ]);
  const [webhook] = (await member.call("GET", `${OURS}/webhooks`)).webhooks;
  assert.equal(webhook.url, "https://api.example.test/hook");
  const { deliveries } = await member.call("GET", `${OURS}/webhooks/${webhook.id}/deliveries`);
  assert.partialDeepStrictEqual(deliveries, [{ event: created, state: "retrying" }]);
  const family = (await member.call("GET", "/v2/sandboxes", { query: { familyOf: "site" } })).sandboxes;
  assert.deepEqual(family.map(({ forkedFrom }) => forkedFrom).sort(), ["site", undefined]);
});

for (const fixture of ["1", "2-schema-12"]) {
  test(`format-${fixture} is protected from its first start on, at which it takes its identity`, async (context) => {
    const server = await serverOnFixture(context, fixture);
    const [records, key, format] = ["server/records.db", "server/sealing-key", "format"].map((file) =>
      join(server.dataDir, file),
    );
    const [original, rightKey] = [fs.readFileSync(records), fs.readFileSync(key)];
    for (const [file, content, problem] of [
      [records, "", /records\.db is missing or empty/],
      [key, randomBytes(32), /sealing-key is not the key/],
    ]) {
      fs.writeFileSync(file, content);
      await assertRefused(server, problem, ["serve"]);
      fs.writeFileSync(records, original);
      fs.writeFileSync(key, rightKey);
    }
    assert.equal(fs.readFileSync(format, "utf8"), `${fixture[0]}\n`);

    await server.start();
    assert.equal(fs.readFileSync(format, "utf8"), "3\n");
    await assertState(server);
    assert.deepEqual(await setAside(server), []);
    await server.down();
    fs.writeFileSync(records, original);
    for (const suffix of ["-wal", "-shm"]) fs.rmSync(records + suffix, { force: true });
    await assertRefused(server, /records\.db is older than the pools/, ["serve"]);
    fs.rmSync(server.dataDir, { recursive: true });
  });
}

for (const [what, format, message] of [
  ["a newer format", "4\n", /format\D+4\b.*upgrade/is],
  ["a format that is no number", "second\n", /format/],
]) {
  test(`${what} is refused by name, and nothing in the directory is touched`, async (context) => {
    const server = await serverOnFixture(context, 1);
    const file = join(server.dataDir, "format");
    assert.equal(fs.readFileSync(file, "utf8"), "1\n");
    fs.writeFileSync(file, format);
    const describe = () => succeed(["find", server.dataDir, "-type", "f", "-printf", "%p %s %T@\n"]);
    const before = await describe();

    for (const command of [["serve", "--listen", "127.0.0.1:0"], ["down"]]) {
      const { status, stderr } = await execute([FORKYARD_BIN, ...command, "--data-dir", server.dataDir]);
      assert.equal(status, 1, stderr);
      assert.match(stderr, message);
      assert.ok(stderr.includes(server.dataDir), stderr);
    }
    assert.equal(await describe(), before);
    fs.rmSync(server.dataDir, { recursive: true });
  });
}
