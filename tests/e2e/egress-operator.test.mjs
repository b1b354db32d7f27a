// What an operator adds to a caller's policy: a ceiling, named secrets and a record, by API and command line.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { ANSWERED, CLOSED, UNOPENED } from "./network/console.mjs";
import { API, WWW, inject, recordPath, startEgress, untilRecorded, withToken } from "./network/egress.mjs";
import { ECHO_PORT, OUTSIDE, SERVER, SITES } from "./network/internet.mjs";
import { apiOf } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { FORKYARD_BIN, execute } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";

const CEILING = "/forkyard/v1/network-ceiling";
const SECRETS = "/forkyard/v1/secrets";
const VALUE = "never-read-back";

const { internet, sites, server, guestIn, startGuest } = await startEgress();
const api = apiOf(server);

test.afterEach(async () => {
  await server.call("DELETE", CEILING);
  const { secrets } = await server.call("GET", SECRETS);
  for (const { name } of secrets) await server.call("DELETE", `${SECRETS}/${name}`);
});

const setCeiling = (json) => server.call("PUT", CEILING, { json });
const setSecret = (name, value, hosts = [API]) =>
  server.call("PUT", `${SECRETS}/${name}`, { json: { hosts, headers: { "x-key": value } } });
const keysSeen = () => sites.requests().map(({ headers }) => headers["x-key"]);

test("no policy reaches past the ceiling, which holds at once and outlasts a restart", async (context) => {
  const guest = await startGuest(context);
  await guest.run("open_before = https(WWW)");
  const ceiling = { mode: "custom", allowedDomains: [API] };
  assert.deepEqual(await setCeiling({ allow: [API] }), { ceiling });
  await guest.expect({ "ask(open_before)": CLOSED });
  internet.arrivals();

  for (const policy of [
    { mode: "allow-all" },
    { allow: ["*"] },
    { subnets: { allow: ["0.0.0.0/0"] } },
    { allow: { "*.example": [inject({ "x-key": "own" })] } },
  ]) {
    await guest.setPolicy(policy);
    await guest.expect({
      "look_up(WWW)": "lookup failed",
      "issuer(WWW, SITES)": CLOSED,
      "tcp()": CLOSED,
      "udp()": CLOSED,
      "ask(https(API, OUTSIDE))": ANSWERED,
    });
  }
  assert.deepEqual(new Set(internet.arrivals()), new Set([`dns ${API}`]));
  await untilRecorded(server, guest.sandbox, { host: WWW, verdict: "denied", rule: "ceiling" });
  assert.ok(!JSON.stringify(await api.get(guest.sandbox.name)).includes(API));

  await server.restart();
  assert.deepEqual(await server.call("GET", CEILING), { ceiling });
  const later = [await guestIn(guest.sandbox), await startGuest(context, "allow-all")];
  for (const each of later) await each.expect({ "get(API)": ANSWERED, "issuer(WWW, SITES)": CLOSED });
  assert.deepEqual([await server.call("DELETE", CEILING), await server.call("GET", CEILING)].at(-1), {});
  for (const each of later) await each.expect({ "get(WWW)": ANSWERED });
});

test("a ceiling opens nothing, and binds subnets, forwards and sources too", async (context) => {
  await setCeiling({ allow: ["*"], subnets: { deny: [`${SITES}/32`] } });
  const guest = await startGuest(context, "deny-all");
  await guest.expect({ "tcp()": CLOSED });
  await guest.setPolicy({ allow: [API], subnets: { allow: [`${OUTSIDE}/32`, `${SITES}/32`] } });
  await guest.expect({ "tcp()": "hibye", "get(API)": CLOSED });
  await guest.setPolicy({ allow: [API] });
  await guest.expect({ "issuer(API, OUTSIDE)": CLOSED });

  await setCeiling({ allow: [API] });
  await guest.setPolicy({ allow: { [API]: [{ forwardURL: `https://${WWW}` }] } });
  assert.match(String(await guest.value("get(API)")), /^(403|502),.*ceiling/);
  for (const type of ["git", "tarball"]) {
    const reply = await api.attempt.create({ source: { type, url: `https://${WWW}/app` } });
    assertRefusal(reply, 400, "source_failed");
  }
  assert.equal(sites.connections(), 0);
});

test("a ceiling with rules or a bad entry is refused, and the old one stays", async () => {
  const old = await setCeiling({ allow: [API] });
  assertRefusal(await server.request("PUT", CEILING, { json: withToken(VALUE) }), 400, "bad_request", "rule");
  assertRefusal(
    await server.request("PUT", CEILING, { json: { allow: ["a*.b"] } }),
    400,
    "bad_request",
    "a*.b",
  );
  assert.deepEqual(await server.call("GET", CEILING), old);
});

test("a named secret goes only to its hosts, from sandboxes that name it and may reach them", async (context) => {
  const { secret } = await setSecret("key", VALUE, [API, "*.eu.site.example"]);
  const { createdAt, updatedAt, hosts, ...rest } = secret;
  assert.deepEqual(rest, { name: "key", headerNames: ["x-key"] });
  assert.deepEqual([hosts.toSorted(), updatedAt], [["*.eu.site.example", API], createdAt]);
  assert.deepEqual(await server.call("GET", SECRETS), { secrets: [secret] });

  const guest = await startGuest(context, undefined, { __secrets: ["key"] });
  assert.deepEqual((await api.get(guest.sandbox.name)).sandbox.secrets, ["key"]);
  await guest.expect({
    "get(API, headers={'x-key': 'placeholder'})": ANSWERED,
    "get('www.eu.site.example')": ANSWERED,
    "get(WWW)": ANSWERED,
    "issuer(WWW)": UNOPENED,
    "ask(over(connect(API, 80), API))": ANSWERED,
  });
  await (await startGuest(context)).expect({ "get(API)": ANSWERED });
  assert.deepEqual(keysSeen(), [VALUE, VALUE, undefined, undefined, undefined]);

  await guest.setPolicy({ allow: [WWW] });
  await guest.expect({ "look_up(API)": "lookup failed", "issuer(API, SITES)": CLOSED });
  await guest.setPolicy({ allow: { [API]: [{ forwardURL: `https://${WWW}` }] } });
  await guest.expect({ "get(API)": ANSWERED });
  assert.deepEqual(keysSeen(), [undefined]);
});

test("a caller's rule cannot steer a named secret to another host", async (context) => {
  await setSecret("key", VALUE);
  const guest = await startGuest(
    context,
    { allow: { [API]: [inject({ host: WWW })] } },
    { __secrets: ["key"] },
  );
  await guest.value("get(API)");
  const steered = sites.requests().filter(({ host, headers }) => host !== API && headers["x-key"] === VALUE);
  assert.deepEqual(steered, []);
});

test("a secret's change, withdrawal and deletion hold at once, and forks and resumes keep it", async (context) => {
  await setSecret("key", "first");
  const guest = await startGuest(context, { allow: [API] }, { __secrets: ["key"] });
  const { name } = guest.sandbox;
  const use = () => guest.expect({ "ask(kept)": ANSWERED });
  await guest.run("kept = https(API)");
  await use();
  await setSecret("key", "second");
  await use();
  await api.update(name, { __secrets: [] });
  await use();
  await api.update(name, { __secrets: ["key"] });
  await use();
  assert.deepEqual(keysSeen(), ["first", "second", undefined, "second"]);

  context.after(() => server.deleteSandboxes());
  const guestNamed = async (name) => guestIn(await Sandbox.get({ name, resume: true }));
  const forked = async (json) => guestNamed((await api.fork(name, json)).sandbox.name);
  await guest.sandbox.stop();
  await server.restart();
  const heirs = [await forked({}), await guestNamed(name), await forked({ __secrets: [] })];
  for (const heir of heirs) await heir.expect({ "ask(kept := https(API))": ANSWERED });
  await server.call("DELETE", `${SECRETS}/key`);
  for (const heir of heirs) await heir.expect({ "ask(kept)": ANSWERED });
  assert.deepEqual(keysSeen(), ["second", "second", ...Array(4).fill(undefined)]);
});

test("a bad or unknown secret is refused by name, without its value", async () => {
  const good = { hosts: [API], headers: { "x-key": VALUE } };
  for (const [json, named] of [
    [{ ...good, hosts: [] }, "hosts"],
    [{ ...good, hosts: ["a*.b"] }, "a*.b"],
    [{ ...good, headers: {} }, "headers"],
    [{ ...good, headers: VALUE }, "headers"],
    [{ ...good, headers: { "x key": VALUE } }, "x key"],
    [{ ...good, headers: { "x-key": `${VALUE}\nmore` } }, "x-key"],
  ]) {
    const reply = await server.request("PUT", `${SECRETS}/key`, { json });
    assertRefusal(reply, 400, "bad_request", named);
    assert.ok(!reply.text.includes(VALUE), reply.text);
  }
  assertRefusal(await server.request("DELETE", `${SECRETS}/absent`), 404, "not_found", "absent");
  assertRefusal(await api.attempt.create({ __secrets: ["absent"] }), 400, "bad_request", "absent");
  assert.deepEqual([await server.listSandboxes(), await server.call("GET", SECRETS)], [[], { secrets: [] }]);
});

test("the record gives each connection its verdict, rule and bytes", async (context) => {
  const guest = await startGuest(context, {
    allow: { ...withToken(VALUE).allow, "*.eu.site.example": [], "server.example": [] },
    subnets: { allow: [`${OUTSIDE}/32`], deny: ["198.51.100.0/24"] },
  });
  const recorded = (fields) => untilRecorded(server, guest.sandbox, fields);
  const started = Date.now();
  await guest.expect({
    "len(finish(connect(), bytes(100000)))": 100_003,
    "udp()": "hi",
    "get(API, '/', 'POST', body=bytes(50000))": ANSWERED,
    "get('www.eu.site.example')": ANSWERED,
    "look_up(WWW)": "lookup failed",
    "issuer(WWW, SITES)": CLOSED,
    "tcp('198.51.100.1')": CLOSED,
    "issuer('server.example', SITES)": CLOSED,
  });

  const { at, durationMs, ...echoed } = await recorded({ protocol: "tcp", address: OUTSIDE });
  assert.ok(started <= at && durationMs <= Date.now() - started);
  assert.deepEqual(echoed, {
    protocol: "tcp",
    address: OUTSIDE,
    port: ECHO_PORT,
    verdict: "allowed",
    rule: `subnet ${OUTSIDE}/32`,
    intercepted: false,
    sentBytes: 100_000,
    receivedBytes: 100_003,
  });
  const opened = await recorded({ protocol: "tcp", host: API, rule: `domain ${API}`, intercepted: true });
  assert.ok(opened.sentBytes >= 50_000 && opened.sentBytes < 60_000 && opened.receivedBytes > 0);
  await recorded({ protocol: "tcp", rule: "domain *.eu.site.example", port: 443, intercepted: false });
  await recorded({ protocol: "dns", host: API, verdict: "allowed" });
  for (const denied of [
    { protocol: "dns", host: WWW, rule: "not in the policy" },
    { protocol: "tcp", host: WWW, rule: "not in the policy" },
    { protocol: "tcp", address: "198.51.100.1", rule: "denied subnet 198.51.100.0/24" },
    { protocol: "tcp", host: "server.example", rule: "denied range" },
  ]) {
    await recorded({ ...denied, verdict: "denied", receivedBytes: 0 });
  }

  await guest.setPolicy({ mode: "deny-all" });
  await recorded({ protocol: "udp", verdict: "allowed", sentBytes: 2, receivedBytes: 2 });
  await guest.expect({ "tcp()": CLOSED });
  await recorded({ address: OUTSIDE, verdict: "denied", rule: "deny-all" });
  await guest.setPolicy({ mode: "allow-all" });
  await guest.expect({ "tcp(SERVER)": CLOSED, "tcp(OUTSIDE, 9)": CLOSED });
  await recorded({ address: SERVER, verdict: "denied", rule: "denied range" });
  assert.match((await recorded({ port: 9, verdict: "allowed", rule: "allow-all" })).error, /refused/);
});

test("the record shows what is open, pages and filters, and outlasts the session and the server", async (context) => {
  const guest = await startGuest(context, { subnets: { allow: [`${OUTSIDE}/32`] } });
  const path = recordPath(guest.sandbox);
  const page = (query) => server.call("GET", path, { query });
  const ports = [1001, 1002, 1003, 1004, 1005];
  await guest.expect({ "say(kept := connect(), b'four')": "four" });
  for (const port of ports) {
    await guest.expect({ [`tcp(SITES, ${port})`]: CLOSED });
    // The guest sees its reset just before the entry is made, so the next could overtake it.
    await untilRecorded(server, guest.sandbox, { port });
  }
  assert.partialDeepStrictEqual((await page()).open, [{ port: ECHO_PORT, sentBytes: 4 }]);

  await guest.sandbox.stop();
  await server.restart();
  const query = { verdict: "denied", limit: 2 };
  const pages = [];
  do {
    const { connections, pagination } = await page(query);
    pages.push(connections.map(({ port }) => port));
    query.cursor = pagination.next;
  } while (query.cursor !== null);
  assert.deepEqual(pages, [ports.slice(0, 2), ports.slice(2, 4), ports.slice(4)]);
  const { connections, open, truncated } = await page({ verdict: "allowed" });
  // What it received may include the host's farewell, since the stop closes the guest's socket first.
  assert.deepEqual([connections.map(({ sentBytes }) => sentBytes), open, truncated], [[4], [], false]);
  assert.ok(["four".length, "fourbye".length].includes(connections[0].receivedBytes));

  for (const bad of [{ verdict: "maybe" }, { limit: 0 }, { limit: 1001 }, { cursor: "nonsense" }]) {
    assertRefusal(await server.request("GET", path, { query: bad }), 400, "bad_request", Object.keys(bad)[0]);
  }
});

/** Runs the command line with `input` on stdin, and gives what it printed. It must end with `status`. */
async function command(args, { input = "", status = 0 } = {}) {
  const piped = ["sh", "-c", 'printf %s "$INPUT" | "$@"', "sh", FORKYARD_BIN, ...args];
  const result = await execute(piped, { env: { ...server.clientEnv, INPUT: input } });
  assert.equal(result.status, status, result.stderr);
  assert.ok(!(result.stdout + result.stderr).includes(VALUE));
  return status === 0 ? result.stdout : result.stderr;
}

function saved(text) {
  const file = join(server.home, "policy.json");
  fs.writeFileSync(file, text);
  return file;
}

test("`forkyard network` sets a policy and a ceiling, and shows the record", async (context) => {
  const guest = await startGuest(context);
  const { name } = guest.sandbox;
  await command(["network", "set", name, saved(JSON.stringify(withToken(VALUE)))]);
  assert.match(
    await command(["network", "set", name, saved('{"allow": ["a*.b"]}')], { status: 1 }),
    /a\*\.b/,
  );
  assert.match(await command(["network", "set", name, saved("{")], { status: 1 }), /policy\.json/);
  await guest.expect({
    "get(API)": ANSWERED,
    "look_up(WWW)": "lookup failed",
    "say(connect(OUTSIDE, 443), hello('a-b.example').replace(b'a-b', b'\\x1b[H'))": CLOSED,
  });
  assert.equal(sites.request().headers.authorization, VALUE);
  await until("the handshake's record", async () => {
    const { connections } = await server.call("GET", recordPath(guest.sandbox), {
      query: { verdict: "denied" },
    });
    return connections.some(({ protocol }) => protocol === "tcp");
  });

  const denied = await command(["network", "log", name, "--denied"]);
  assert.match(denied, /www\.site\.example.*not in the policy/);
  assert.ok(!denied.includes(API) && !denied.includes("\x1b"), denied);
  assert.match(
    JSON.stringify(JSON.parse(await command(["network", "log", name, "--json"]))),
    /domain api\.site/,
  );

  await command(["network", "ceiling", saved(`{\r\n  "allow": ["${WWW}"]\r\n}\r\n`)]);
  assert.match(await command(["network", "ceiling"]), /www\.site\.example/);
  await guest.expect({ "issuer(API, SITES)": CLOSED });
  await command(["network", "ceiling", "--remove"]);
  await guest.expect({ "get(API)": ANSWERED });
});

test("`forkyard secret` sets, lists and removes, taking the value from stdin", async (context) => {
  const set = ["secret", "set", "key", "--host", API, "--host", WWW, "--header", "X-Key"];
  assert.match(await command(set, { status: 1 }), /empty|value/);
  await command(set, { input: `Bearer ${VALUE}\r\n` });
  const guest = await startGuest(context, undefined, { __secrets: ["key"] });
  await guest.expect({ "get(API)": ANSWERED, "get(WWW)": ANSWERED });
  assert.deepEqual(keysSeen(), Array(2).fill(`Bearer ${VALUE}`));

  assert.match(await command(["secret", "list"]), /key.*api\.site\.example/);
  assert.deepEqual(
    JSON.parse(await command(["secret", "list", "--json"])),
    await server.call("GET", SECRETS),
  );
  await command(["secret", "rm", "key"]);
  assert.match(await command(["secret", "rm", "key"], { status: 1 }), /key/);
});
