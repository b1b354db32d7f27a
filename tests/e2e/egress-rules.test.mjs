// What rules do to requests, and what becomes of TLS for the hosts that have them.

import assert from "node:assert/strict";
import { createPublicKey, verify } from "node:crypto";
import test from "node:test";

import { defineSandboxProxy } from "sandbox-5/proxy";

import { ANSWERED, UNOPENED } from "./network/console.mjs";
import { API, WWW, inject, startEgress, watchHost, withToken } from "./network/egress.mjs";
import { SERVER, SITES } from "./network/internet.mjs";
import { HTTP1_PORT, UNTRUSTED } from "./network/sites.mjs";
import { until } from "./support/poll.mjs";
import { shell } from "./support/sandboxes.mjs";

const RELAY = "relay.site.example";
const TOKEN_HEADER = "vercel-sandbox-oidc-token";

const { sites, server, guestIn, startGuest } = await startEgress();
const guest = await startGuest(test);

const mark = (name, match) => inject({ "x-rule": name }, match);

/** Asserts which rule each request, given as the arguments of `get`, is marked by. */
async function assertMarks(expected) {
  const actual = {};
  for (const request of Object.keys(expected)) {
    await guest.expect({ [`get(${request})`]: ANSWERED });
    actual[request] = sites.request().headers["x-rule"] ?? null;
  }
  assert.deepEqual(actual, expected);
}

async function assertBadGateway(expression, cause) {
  const [status, body] = await guest.value(expression);
  assert.equal(status, 502, `${expression} gave ${status}: ${body}`);
  assert.match(body, cause);
}

test("paths and methods match as written, and every dimension must hold", async () => {
  const rules = [
    mark("exact", { path: { exact: "/one" } }),
    mark("prefix", { path: { startsWith: "/two/" } }),
    mark("regex", { path: { regex: "v[0-9]+/items$" } }),
    mark("both", { path: { exact: "/both" }, method: ["PUT", "DELETE"] }),
  ];
  await guest.setPolicy({ allow: { [API]: rules } });
  await assertMarks({
    "API, '/one'": "exact",
    "API, '/one?page=2'": "exact",
    "API, '/one/'": null,
    "API, '/ONE'": null,
    "API, '/two/more'": "prefix",
    "API, '/else/two/'": null,
    "API, '/any/v12/items'": "regex",
    "API, '/?to=v12/items'": null,
    "API, '/both', 'PUT'": "both",
    "API, '/both', 'DELETE'": "both",
    "API, '/both', 'GET'": null,
    "API, '/else', 'PUT'": null,
  });
});

test("each query and header entry must be met by some value, and only header names ignore case", async () => {
  const pair = (key, value) => ({ key: { exact: key }, value });
  const rules = [
    mark("query", { queryString: [pair("team", { exact: "a b" }), { key: { startsWith: "debug" } }] }),
    mark("header", { headers: [pair("X-Mode", { regex: "^fast" })] }),
    mark("value", { headers: [{ value: { exact: "placeholder" } }] }),
  ];
  await guest.setPolicy({ allow: { [API]: rules } });
  await assertMarks({
    "API, '/?team=other&team=a%20b&debugging'": "query",
    "API, '/?team=a%20b'": null,
    "API, '/?Team=a%20b&debug'": null,
    "API, '/?team=other&debug=a%20b'": null,
    "API, headers={'X-MODE': 'slow', 'x-mode': 'faster'}": "header",
    "API, headers={'x-mode': 'Fast'}": null,
    "API, headers={'x-other': 'fast'}": null,
    "API, headers={'x-any': 'placeholder'}": "value",
  });
});

test("the first match wins: the exact name's rules, then those of longer wildcards", async () => {
  const at = (prefix) => ({ path: { startsWith: prefix } });
  await guest.setPolicy({
    allow: {
      "*.site.example": [mark("short"), mark("never")],
      "*.eu.site.example": [mark("long", at("/a"))],
      "api.eu.site.example": [mark("first", at("/abc")), mark("second", at("/ab"))],
    },
  });
  await assertMarks({
    "'api.eu.site.example', '/abc'": "first",
    "'api.eu.site.example', '/ab'": "second",
    "'api.eu.site.example', '/a'": "long",
    "'api.eu.site.example', '/'": "short",
    "'www.eu.site.example', '/abc'": "long",
  });
});

test("a transform replaces the guest's headers, and all else arrives as it was sent", async () => {
  const transform = [{ headers: { Authorization: "real" } }, { headers: { host: WWW } }];
  await guest.setPolicy({ allow: { [API]: [{ match: { method: ["POST"] }, transform }] } });
  await guest.run("forged = {'authorization': 'one', 'AUTHORIZATION': 'two', 'x-own': 'kept'}");
  await guest.expect({
    "get(API, '/a%2Fb//c?q=%7e+&q', 'POST', forged | {'connection': 'authorization'}, 'sent')": ANSWERED,
  });
  const { name, host, url, headers, body } = sites.request();
  assert.deepEqual(
    [name, host, url, headers.authorization, headers["x-own"], body],
    [API, WWW, "/a%2Fb//c?q=%7e+&q", "real", "kept", "sent"],
  );

  await guest.expect({
    [`ask(https(API, None, ${HTTP1_PORT}), headers={'authorization': 'own'})`]: ANSWERED,
  });
  assert.deepEqual(sites.request().headers, {
    host: API,
    "accept-encoding": "identity",
    authorization: "own",
  });
});

test("a request that could carry a credential elsewhere, or back, is refused", async () => {
  await guest.setPolicy({
    allow: { [API]: [mark("public", { path: { startsWith: "/public/" } })], [WWW]: [] },
  });
  await guest.expect({
    "get(API, '/public/', 'TRACE')[0]": 405,
    "get(API, API + ':443', 'CONNECT')[0]": 405,
    "get(API, f'https://{WWW}/public/', headers={'host': API})[0]": 421,
    "get(API, f'https://{API}/public/', headers={'host': WWW})[0]": 421,
    "get(API, '/public/', headers={'host': API, 'Host': WWW})[0] in (400, 421)": true,
    "get(API, '/public/../admin')[0]": 400,
    "get(API, '/public/%2e%2E/admin')[0]": 400,
    "get(API, '/./public/')[0]": 400,
  });
  assert.deepEqual(sites.requests(), []);
  await assertMarks({ "API, '/public/a..b/.well-known', headers={'host': API.upper() + ':443'}": "public" });
});

test("a redirect goes back to the guest, so the credential does not follow it", async () => {
  await guest.setPolicy({ allow: { ...withToken("real").allow, [WWW]: [mark("other")] } });
  sites.serve("moved", (_, response) => response.writeHead(302, { location: `https://${WWW}/` }).end());
  assert.equal(await shell(guest.sandbox, `curl -fsSL https://${API}/moved`), "upstream");
  const { headers } = sites.request();
  assert.deepEqual([headers["x-rule"], headers.authorization], ["other", undefined]);
});

test("a direct response needs no upstream, nor even a name that exists", async () => {
  const response = { statusCode: 403, headers: { "X-Why": "policy" }, body: "nö", contentType: "text/plain" };
  const rules = [{ match: { method: ["DELETE"] }, response: { statusCode: 204 } }, { response }];
  await guest.setPolicy({ allow: { [API]: rules, "missing.example": rules } });
  await guest.run("client = https(API); reply = send(client)");
  await guest.expect({
    "[reply.status, reply.headers['x-why'], reply.headers['content-type']]": [403, "policy", "text/plain"],
    "reply.read()": "nö",
    "ask(client, '/', 'HEAD')": [403, ""],
    "ask(client, '/', 'DELETE')": [204, ""],
    "get(API, '/', 'POST', body=bytes(4 << 20))": [403, "nö"],
    "get('missing.example')": [403, "nö"],
  });
  assert.equal(sites.connections(), 0);
});

test("only a host with rules is shown a certificate from the sandbox's own CA", async (context) => {
  const policy = { allow: { ...withToken("real").allow, [WWW]: [] } };
  const other = await startGuest(context, policy);
  await guest.setPolicy(policy);
  const ownCa = (each) => each.value("open('/usr/local/share/ca-certificates/vercel-proxy-ca.crt').read()");
  const trusting = (ca) => `ask(https(API, trust=ssl.create_default_context(cadata=${JSON.stringify(ca)})))`;
  await guest.expect({ "issuer(WWW)": UNOPENED, [trusting(await ownCa(guest))]: ANSWERED });
  assert.match(await guest.value(trusting(await ownCa(other))), /issuer|signature|self-signed/);
  assert.equal(
    await shell(guest.sandbox, "cat /etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem"),
    (await ownCa(guest)).trimEnd(),
  );
});

test("an upstream that fails or does not verify gets no request, and the guest is told why", async () => {
  await until("the certificate to expire", () => Date.now() > sites.expiry);
  await guest.setPolicy({ allow: { "*.example": [inject({ authorization: "real" })] } });
  for (const label of UNTRUSTED) await assertBadGateway(`get('${label}.site.example')`, /certificate/);
  await assertBadGateway("get('missing.example')", /missing\.example/);
  await assertBadGateway("ask(https(API, None, 9))", /refused/);
  assert.deepEqual(sites.requests(), []);

  await guest.setPolicy({ allow: ["*.example"] });
  await guest.expect({ "issuer('expired.site.example')": "certificate has expired" });
});

test("a forwarded request says where it was going, with a token that the key set verifies", async () => {
  await guest.setPolicy({ allow: { [API]: [{ forwardURL: `https://${RELAY}/relay/` }] } });
  const forged = `{'Vercel-Forwarded-Host': WWW, '${TOKEN_HEADER}': 'forged', 'x-own': 'kept'}`;
  await guest.expect({
    [`get(API, '/v1/a%20b?q=1', 'POST', ${forged}, 'sent')`]: ANSWERED,
    [`issuer('${RELAY}')`]: "lookup failed",
  });
  const { name, host, method, url, headers, body } = sites.request();
  assert.deepEqual(
    [name, host, method, url, body, headers["x-own"], headers[":path"]],
    [RELAY, RELAY, "POST", "/relay/v1/a%20b?q=1", "sent", "kept", undefined],
  );
  assert.deepEqual(
    ["host", "scheme", "port", "path"].map((part) => headers[`vercel-forwarded-${part}`]),
    [API, "https", "443", "/v1/a%20b?q=1"],
  );

  const parts = headers[TOKEN_HEADER].split(".");
  const [{ alg, kid }, claims] = parts.slice(0, 2).map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const discovery = await server.call("GET", "/.well-known/openid-configuration", { token: null });
  assert.deepEqual([discovery.issuer, discovery.jwks_uri], [server.url, `${server.url}/.well-known/jwks`]);
  const { keys } = await server.call("GET", "/.well-known/jwks", { token: null });
  const key = keys.find((each) => each.kid === kid);
  assert.deepEqual([alg, key.d], ["RS256", undefined]);
  const signed = Buffer.from(`${parts[0]}.${parts[1]}`);
  assert.ok(
    verify("sha256", signed, createPublicKey({ key, format: "jwk" }), Buffer.from(parts[2], "base64url")),
  );
  assert.ok(claims.exp > Date.now() / 1000);
  assert.partialDeepStrictEqual(claims, {
    iss: server.url,
    aud: `https://${RELAY}/relay`,
    team_id: server.teamId,
    project_id: server.projectId,
    sandbox_id: guest.sandbox.currentSession().sessionId,
    sandbox_name: guest.sandbox.name,
  });
  assert.equal((await server.request("GET", "/v2/sandboxes", { token: headers[TOKEN_HEADER] })).status, 403);
});

test("a forward reaches neither the host, nor an impostor, nor a path above its own", async (context) => {
  const host = await watchHost(context);
  const forwardTo = (forwardURL) => guest.setPolicy({ allow: { [API]: [{ forwardURL }] } });
  for (const name of [SERVER, "server.example", "loopback.example", "mapped.example", "[::1]"]) {
    await forwardTo(`https://${name}:${host.port}`);
    assert.match(String(await guest.value("get(API)[0]")), /^(403|502)$/, name);
  }
  await forwardTo("https://unsigned.site.example");
  await assertBadGateway("get(API)", /certificate/);
  await forwardTo(`https://${RELAY}/relay`);
  await guest.expect({ "get(API, '/../admin')[0]": 400, "look_up(API)": [SITES] });
  assert.deepEqual([host.visits, sites.requests()], [0, []]);
});

test("the SDK's own receiver accepts a forward, by keys that were fetched before a restart", async (context) => {
  const issuer = "https://oidc.vercel.com/forkyard";
  const keySet = await server.call("GET", "/.well-known/jwks");
  await guest.setPolicy({ allow: { [API]: [{ forwardURL: `https://${RELAY}/relay` }] } });
  await server.restart({ flags: [...server.flags, "--issuer", issuer] });
  await (await guestIn(guest.sandbox)).expect({ "get(API, '/v1/items?page=2')": ANSWERED });

  const { host, url, headers } = sites.request();
  context.mock.method(globalThis, "fetch", async (asked) => {
    assert.equal(String(asked), `${issuer}/.well-known/jwks`);
    return Response.json(keySet);
  });
  const receiver = defineSandboxProxy(
    (request, { sandboxName }) => Response.json([request.url, sandboxName]),
    {
      allow: ({ projectId }) => projectId === server.projectId,
      onInvalidRequest: (_, error) => assert.fail(error),
    },
  );
  const reply = await receiver(new Request(`https://${host}${url}`, { headers }));
  assert.deepEqual(await reply.json(), [`https://${API}/v1/items?page=2`, guest.sandbox.name]);
});
