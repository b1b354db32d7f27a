// A policy is taken in each form that a client sends, reads back without its values, and is refused whole if bad.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox as Sandbox2 } from "@vercel/sandbox";
import { Sandbox as Sandbox1 } from "sandbox-1";
import { Sandbox as Sandbox5 } from "sandbox-5";

import { ANSWERED, CLOSED } from "./network/console.mjs";
import { API, WWW, inject, startEgress, withToken } from "./network/egress.mjs";
import { apiOf } from "./support/api.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, sessionPath } from "./support/sandboxes.mjs";

const SECRET = "never-read-back";
const FORWARD_URL = "https://relay.site.example/relay";
const SUBNETS = { allow: ["198.51.100.0/24"], deny: ["198.51.100.128/25"] };

const { sites, server, startGuest } = await startEgress();
const api = apiOf(server);

for (const [version, Sandbox] of [
  ["1.10", Sandbox1],
  ["2.9", Sandbox2],
  ["5.0", Sandbox5],
]) {
  test(`SDK ${version} sets each kind of policy, and reads it back without values`, async (context) => {
    context.after(() => server.deleteSandboxes());
    const sandbox = await Sandbox.create({ networkPolicy: withToken(SECRET) });
    const reachesApi = async () => (await attempt(sandbox, `curl -fsS https://${API}`)).exitCode === 0;
    const redacted = { allow: { [API]: [{ transform: [{ headers: { authorization: "<redacted>" } }] }] } };
    assert.deepEqual(sandbox.networkPolicy, redacted);
    assert.ok(await reachesApi());
    assert.equal(sites.request().headers.authorization, SECRET);

    for (const [policy, reaches] of [
      ["deny-all", false],
      [{ allow: ["*.site.example"] }, true],
      [{ allow: [WWW], subnets: SUBNETS }, false],
      [{ subnets: { allow: ["203.0.113.0/24"] } }, true],
      ["allow-all", true],
    ]) {
      assert.deepEqual(await sandbox.updateNetworkPolicy(policy), policy);
      assert.equal(await reachesApi(), reaches, JSON.stringify(policy));
    }
    assert.deepEqual(await sandbox.updateNetworkPolicy(withToken(SECRET)), redacted);
  });
}

test("the REST API's modes default-allow and default-deny hold, and the SDK reads them back", async (context) => {
  const { sandbox, setPolicy } = await startGuest(context, "deny-all");
  const reaches = async (host) => (await attempt(sandbox, `curl -fsS https://${host}`)).exitCode === 0;
  const injectionRules = [{ domain: API, headers: { authorization: SECRET } }];
  const redacted = [{ transform: [{ headers: { authorization: "<redacted>" } }] }];
  const site = ["203.0.113.0/24"];
  for (const [policy, readBack, reached] of [
    [{ mode: "default-allow" }, "allow-all", [true, true]],
    [{ mode: "default-deny" }, "deny-all", [false, false]],
    [{ mode: "default-deny", allowedDomains: [API] }, { allow: [API] }, [true, false]],
    [{ mode: "default-allow", deniedCIDRs: site }, { allow: ["*"], subnets: { deny: site } }, [false, false]],
    [{ mode: "default-allow", injectionRules }, { allow: { [API]: redacted, "*": [] } }, [true, true]],
  ]) {
    await setPolicy(policy);
    assert.deepEqual((await Sandbox5.get({ name: sandbox.name })).networkPolicy, readBack);
    assert.deepEqual([await reaches(API), await reaches(WWW)], reached, JSON.stringify(policy));
  }
  const keys = sites.requests().map(({ headers }) => headers.authorization);
  assert.deepEqual(keys.slice(-2), [SECRET, undefined]);
});

test("every kind of rule reads back by name and dimension only", async (context) => {
  const secretly = [{ key: { exact: "key" }, value: { exact: SECRET } }];
  const match = {
    path: { startsWith: `/${SECRET}` },
    method: ["GET"],
    queryString: secretly,
    headers: secretly,
  };
  const response = { statusCode: 418, headers: { "x-key": SECRET }, body: SECRET, contentType: "text/plain" };
  const sandbox = await Sandbox5.create({
    networkPolicy: {
      allow: {
        [API]: [inject({ "x-key": SECRET }, match), { match: { method: ["PUT"] }, response }],
        [WWW]: [{ forwardURL: FORWARD_URL }],
        "*.eu.site.example": [],
      },
      subnets: SUBNETS,
    },
  });
  context.after(() => server.deleteSandboxes());
  assert.deepEqual(sandbox.networkPolicy.allow[WWW], [{ forwardURL: FORWARD_URL }]);

  const reply = await api.get(sandbox.name);
  assert.ok(!JSON.stringify(reply).includes(SECRET));
  assert.deepEqual(reply.session.networkPolicy, reply.sandbox.networkPolicy);
  const { allowedDomains, ...rest } = reply.sandbox.networkPolicy;
  assert.deepEqual(allowedDomains.toSorted(), ["*.eu.site.example", API, WWW]);
  assert.deepEqual(rest, {
    mode: "custom",
    allowedCIDRs: SUBNETS.allow,
    deniedCIDRs: SUBNETS.deny,
    injectionRules: [
      { domain: API, headerNames: ["x-key"], matchDimensions: ["path", "method", "queryString", "headers"] },
    ],
    forwardRules: [{ domain: WWW, forwardURL: FORWARD_URL }],
    responseRules: [{ domain: API, statusCode: 418, matchDimensions: ["method"] }],
  });
});

test("no policy reads back as none, and the legacy form takes matchers", async (context) => {
  const guest = await startGuest(context);
  const { sandbox, session } = await api.get(guest.sandbox.name);
  assert.ok(!("networkPolicy" in sandbox) && !("networkPolicy" in session));

  const injectionRules = [{ domain: API, headers: { "x-key": SECRET }, match: { path: { exact: "/in" } } }];
  await guest.setPolicy({ mode: "custom", allowedDomains: [API], injectionRules });
  await guest.expect({ "get(API, '/in')": ANSWERED, "get(API, '/out')": ANSWERED });
  assert.deepEqual(
    sites.requests().map(({ headers }) => headers["x-key"]),
    [SECRET, undefined],
  );
});

test("a name means the same in any letter case and with a final dot", async (context) => {
  const guest = await startGuest(context, { allow: { "API.Site.Example.": [inject({ "X-Key": SECRET })] } });
  await guest.expect({ "get(API)": ANSWERED, "get('Api.SITE.example')": ANSWERED });
  assert.equal((await attempt(guest.sandbox, `curl -fsS https://${API}.`)).stdout, "upstream");
  assert.deepEqual(
    sites.requests().map(({ headers }) => headers["x-key"]),
    [SECRET, SECRET, SECRET],
  );
});

const rules = (...list) => ({ allow: { [API]: list } });
const matching = (match) => rules(inject({ "x-key": SECRET }, match));
const responding = (response) => rules({ response });
const numbered = (count, make) => Array.from({ length: count }, (_, number) => make(number));
const headersUpTo = (count) => Object.fromEntries(numbered(count, (number) => [`x-${number}`, SECRET]));
const regexRules = (count) =>
  numbered(count, (number) => inject({ "x-0": "miss" }, { path: { regex: `^/v${number}/\\w+$` } }));
const domainsUpTo = (count) => numbered(count, (number) => `host-${number}.example`);
const subnetsUpTo = (count) => numbered(count, (number) => `2001:db8:${number}::/48`);

const BAD_DOMAINS = ["api*.site.example", "a..example", "a b.example", "https://a.example", "a.example:443"];
const BAD_SUBNETS = ["203.0.113.0/33", "203.0.113/24", "300.0.113.0/24", "site.example"];
const BAD_URLS = ["http://a.example", `https://a.example/?${SECRET}`, "https://a.example/#part", "a.example"];

/** Each policy, with what its refusal must name, and any unusual code. */
const BAD_POLICIES = [
  ...BAD_DOMAINS.flatMap((domain) => [
    [{ allow: [domain] }, domain],
    [{ allow: { [domain]: [] } }, domain],
    [{ mode: "custom", allowedDomains: [domain] }, domain],
  ]),
  [{ allow: [""] }, "allow"],
  [{ allow: [`${"a".repeat(64)}.example`] }, "a".repeat(64)],
  ...BAD_SUBNETS.flatMap((subnet) => [
    [{ subnets: { allow: [subnet] } }, subnet],
    [{ subnets: { deny: [subnet] } }, subnet],
    [{ mode: "custom", deniedCIDRs: [subnet] }, subnet],
  ]),
  ...["(", "(?=a)", "(a)\\1", "((a{999}){999}){999}"].map((regex) => [
    matching({ path: { regex } }),
    /regex|regular expression/,
  ]),
  [matching({ path: { regex: "a".repeat(1025) } }), /path.*1,?024/],
  [rules(...regexRules(101)), "100 regexes"],
  [matching({ headers: [{ value: { regex: "[" } }] }), /regex|regular expression/],
  [matching({ path: { exact: "/a", startsWith: "/b" } }), "path"],
  [matching({ methods: ["GET"] }), "methods"],
  [rules(inject({ "x key": SECRET })), "x key"],
  [rules(inject({ "x-key": `${SECRET}\r\nx-more: 1` })), "x-key"],
  [rules(inject({ "x-key": SECRET.padEnd((16 << 10) + 1, "x") })), "x-key"],
  [rules(inject({ "content-length": "5" })), "content-length"],
  [{ mode: "custom", injectionRules: [{ domain: API, headers: { "x-key": `${SECRET}\0` } }] }, "x-key"],
  [rules({}), "transform"],
  [rules({ ...inject({ "x-key": SECRET }), forwardURL: FORWARD_URL }), "forwardURL"],
  ...BAD_URLS.map((forwardURL) => [rules({ forwardURL }), "forwardURL"]),
  [responding({ statusCode: 199 }), "statusCode"],
  [responding({ statusCode: 600 }), "statusCode"],
  [responding({ statusCode: 200, body: SECRET }), "contentType"],
  ...[204, 205, 304].map((statusCode) => [
    responding({ statusCode, body: SECRET, contentType: "text/plain" }),
    "body",
  ]),
  [responding({ statusCode: 200, body: "x".repeat((256 << 10) + 1), contentType: "text/plain" }), "body"],
  [responding({ statusCode: 200, headers: { "Transfer-Encoding": "chunked" } }), /transfer-encoding/i],
  [responding({ statusCode: 200, headers: { "x-twice": SECRET, "X-Twice": SECRET } }), /x-twice/i],
  [{ mode: "default" }, "mode"],
  [{ mode: "deny-all", allow: [API] }, "allow"],
  [{ alow: [API] }, "alow"],
  [{ allow: domainsUpTo(1001) }, /1,?000/],
  [{ subnets: { allow: subnetsUpTo(1001) } }, /1,?000/],
  [rules(...numbered(1001, () => inject({ "x-key": SECRET }))), /1,?000/],
  [rules(inject(headersUpTo(65))), "64"],
  // A parser's own message would quote these.
  [rules({ transform: [{ headers: SECRET }] }), "headers"],
  [rules({ transform: SECRET }), "transform"],
];

test("a bad policy is refused by name on every route, and the old one stays", async (context) => {
  const guest = await startGuest(context, withToken("old"));
  const { name } = guest.sandbox;
  const before = (await api.get(name)).sandbox.networkPolicy;
  await guest.run("kept = https(API)");
  const replace = (json) => server.request("POST", `${sessionPath(guest.sandbox)}/network-policy`, { json });

  const faults = [];
  for (const [networkPolicy, named, code = "bad_request"] of BAD_POLICIES) {
    try {
      for (const reply of await Promise.all([
        replace(networkPolicy),
        api.attempt.update(name, { networkPolicy }),
        api.attempt.create({ networkPolicy }),
        api.attempt.fork(name, { networkPolicy }),
      ])) {
        assertRefusal(reply, 400, code, named);
        assert.ok(!reply.text.includes(SECRET), reply.text);
      }
    } catch (error) {
      faults.push(`${JSON.stringify(networkPolicy).slice(0, 150)}: ${error.message.slice(0, 300)}`);
    }
  }
  assert.deepEqual(faults, []);

  assert.deepEqual(
    (await server.listSandboxes()).map(({ networkPolicy }) => networkPolicy),
    [before],
  );
  await guest.expect({ "ask(kept)": ANSWERED, "get(WWW)": "lookup failed", "issuer(WWW, SITES)": CLOSED });
  assert.equal(sites.request().headers.authorization, "old");
  assert.ok(!server.log.includes(SECRET));
});

test("a policy at every limit is taken, and its last rule works", async (context) => {
  const guest = await startGuest(context);
  const misses = numbered(899, (number) => inject({ "x-0": "miss" }, { path: { exact: `/${number}` } }));
  await guest.setPolicy({
    allow: {
      ...Object.fromEntries(domainsUpTo(999).map((domain) => [domain, []])),
      [API]: [...regexRules(100), ...misses, inject(headersUpTo(64))],
    },
    subnets: { allow: subnetsUpTo(1000) },
  });
  await guest.expect({ "get(API)": ANSWERED });
  assert.equal(sites.request().headers["x-63"], SECRET);
});
