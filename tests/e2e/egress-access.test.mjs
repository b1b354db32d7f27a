// Which names, addresses and protocols a policy lets through, and what malformed traffic costs.

import assert from "node:assert/strict";
import test from "node:test";

import { ANSWERED, CLOSED, UNOPENED } from "./network/console.mjs";
import { API, WWW, inject, startEgress, withToken } from "./network/egress.mjs";
import { OUTSIDE, SITES } from "./network/internet.mjs";
import { BANNER_PORT, HTTP1_PORT, POSTGRES_PORT } from "./network/sites.mjs";

const PLAIN_HTTP = "ask(over(connect(SITES, 80), API))";
const NAMELESS_TLS = "ask(over(secure(None, SITES, trust=CARELESS), API))";
const BANNER = `receive(connect(SITES, ${BANNER_PORT}))`;

const { internet, sites, server, startGuest } = await startEgress();
const guest = await startGuest(test);

for (const [pattern, allowed, denied] of [
  ["site.example", ["site"], ["www.site", "asite"]],
  ["*.site.example", ["www.site", "b.a.eu.site"], ["site", "www.asite", "www.site.example.other"]],
  ["api.*.site.example", ["api.eu.site", "api.us.site"], ["api.site", "api.a.eu.site", "www.eu.site"]],
  ["*.*.site.example", ["api.eu.site", "b.a.eu.site"], ["eu.site"]],
]) {
  test(`${pattern} opens its own names to lookups and to TLS, and no others`, async () => {
    await guest.setPolicy({ allow: [pattern] });
    for (const name of denied) {
      await guest.expect({
        [`look_up('${name}.example')`]: "lookup failed",
        [`issuer('${name}.example', SITES)`]: CLOSED,
      });
    }
    assert.deepEqual([internet.arrivals(), sites.connections()], [[], 0]);
    for (const name of allowed) await guest.expect({ [`issuer('${name}.example')`]: UNOPENED });
  });
}

test("a domain allows TLS on any port with any Host, and nothing that has no name", async () => {
  await guest.setPolicy({ allow: [API, "host.example"] });
  await guest.expect({
    "look_up(API) + look_up('host.example')": [SITES, OUTSIDE],
    [PLAIN_HTTP]: CLOSED,
    [NAMELESS_TLS]: CLOSED,
    "say(connect('host.example'), b'not a handshake')": CLOSED,
    "udp('host.example')": CLOSED,
  });
  assert.equal(sites.connections(), 0);
  assert.deepEqual(new Set(internet.arrivals()), new Set([`dns ${API}`, "dns host.example"]));

  await guest.expect({ [`ask(https(API, None, ${HTTP1_PORT}), headers={'host': WWW})`]: ANSWERED });
  assert.equal(sites.request().host, WWW);
});

test("subnets alone pass any protocol and leave lookups open; a denied one wins", async () => {
  await guest.setPolicy({ subnets: { allow: ["203.0.113.0/24"], deny: [`${SITES}/32`] } });
  await guest.expect({ "tcp('any.example')": "hibye", "udp()": "hi", "get(API)": CLOSED, [BANNER]: CLOSED });
  assert.equal(sites.connections(), 0);

  await guest.setPolicy({ subnets: { allow: [`${SITES}/32`] } });
  await guest.expect({
    [PLAIN_HTTP]: ANSWERED,
    [NAMELESS_TLS]: ANSWERED,
    [BANNER]: "banner ",
    "tcp()": CLOSED,
    "udp()": CLOSED,
  });
});

test("beside domains, an allowed subnet bypasses rules and opens no lookup", async () => {
  await guest.setPolicy({ ...withToken("unused"), subnets: { allow: [`${SITES}/32`] } });
  await guest.expect({
    "issuer(API)": UNOPENED,
    "issuer(WWW, SITES)": UNOPENED,
    "look_up(WWW)": "lookup failed",
  });
});

test("a denied subnet beats a domain, whichever address the guest dials", async () => {
  const subnets = { deny: [`${SITES}/32`] };
  await guest.setPolicy({ allow: [API], subnets });
  await guest.expect({ "get(API)": CLOSED, "issuer(API, OUTSIDE)": CLOSED });
  await guest.setPolicy({ allow: ["*"], subnets });
  await guest.expect({
    "get(API)": CLOSED,
    [BANNER]: CLOSED,
    "tcp()": "hibye",
  });
  await guest.setPolicy({ ...withToken("unused"), subnets });
  await guest.expect({ "get(API)": CLOSED });
  assert.notDeepEqual(await guest.value("ask(https(API, OUTSIDE))"), ANSWERED);
  assert.equal(sites.connections(), 0);
});

for (const [kind, rules] of [
  ["alone", {}],
  ["beside a host with rules", { [API]: [inject({ "x-key": "set" })] }],
]) {
  test(`* ${kind} passes every name, and nameless traffic untouched`, async () => {
    await guest.setPolicy({ allow: { "*": [], ...rules } });
    await guest.expect({
      "issuer(WWW)": UNOPENED,
      [PLAIN_HTTP]: ANSWERED,
      [NAMELESS_TLS]: ANSWERED,
      [BANNER]: "banner ",
      "tcp('any.example')": "hibye",
      "get(API)": ANSWERED,
    });
    assert.deepEqual(
      sites.requests().map(({ headers }) => headers["x-key"]),
      [undefined, undefined, API in rules ? "set" : undefined],
    );
  });
}

test("Postgres passes by domain once it upgrades to TLS, and is never opened", async () => {
  await guest.setPolicy({ allow: { [API]: [inject({ "x-key": "unused" })], "db.site.example": [] } });
  await guest.run(`named = connect(SITES, ${POSTGRES_PORT}); say(named, SSL_REQUEST)`);
  await guest.expect({
    "say(named, hello(WWW))": CLOSED,
    [`say(connect('db.site.example', ${POSTGRES_PORT}), b'\\0\\0\\0\\x12\\0\\3\\0\\0user\\0app\\0\\0')`]:
      CLOSED,
  });
  assert.equal(sites.connections(), 0);
  await guest.expect({
    "say(postgres('db.site.example'), b'select')": "select",
    "say(postgres(API), b'select')": "select",
    "postgres(API).getpeercert()['issuer']": [[["commonName", UNOPENED]]],
  });

  await guest.setPolicy({ allow: { "*": [], [API]: [inject({ "x-key": "unused" })] } });
  await guest.expect({ "say(postgres(API), b'select')": "select" });
});

test("a ClientHello is understood in single bytes and in several records", async () => {
  await guest.setPolicy({ allow: [API] });
  await guest.run(`
def greet(pieces):
    connection = connect(SITES, 443)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in pieces:
        connection.sendall(piece)
    return receive(connection)[0]

def cut(data, size):
    return [data[at:at + size] for at in range(0, len(data), size)]

def reframed(record):
    return [record[:3] + len(part).to_bytes(2) + part for part in cut(record[5:], 50)]`);
  const HANDSHAKE = 22;
  await guest.expect({
    "greet(cut(hello(API), 1))": HANDSHAKE,
    "greet(reframed(hello(API)))": HANDSHAKE,
    "greet(reframed(hello(WWW)))": CLOSED,
  });
  assert.equal(sites.connections(), 2);
});

test("malformed and stalled traffic costs only its own connection", async () => {
  await guest.setPolicy({ allow: { [API]: [inject({ "x-key": "set" })], [WWW]: [] } });
  await guest.run(String.raw`
import random
random.seed(1)

def spoil(connection, message):
    try:
        connection.sendall(message)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(65536):
            pass
    except TimeoutError:
        raise
    except OSError:
        pass

def damaged(message):
    at = random.randrange(len(message))
    return message[:at] + random.randbytes(1) + message[at + 1:]

def stall(connection, message):
    connection.sendall(message)
    return connection

HEAD = b"POST /spoiled HTTP/1.1\r\nHost: api.site.example\r\n"
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HTTP2 = ssl.create_default_context()
HTTP2.set_alpn_protocols(["h2"])
kept = [https(API), https(WWW)]
stalled = [stall(connect(SITES, 443), start) for start in [b"", hello(API)[:40], hello(API), SSL_REQUEST] * 10]
stalled += [stall(secure(API), HEAD), stall(secure(API, trust=HTTP2), PREFACE[:9])]`);
  sites.serve("spoiled", (request, response) => request.on("error", () => {}).resume() && response.end());
  await guest.run(String.raw`
for size in range(0, 2000, 100):
    spoil(connect(SITES, 443), random.randbytes(size))
    spoil(connect(SITES, 443), damaged(hello(API)))
    spoil(secure(API), damaged(HEAD + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"))
    spoil(secure(API, trust=HTTP2), PREFACE + random.randbytes(size))
spoil(connect(SITES, 443), b"\x16\3\1\x40\0\1\xff\xff\xff" + bytes(1 << 20))
spoil(secure(API), HEAD + b"x: " + b"x" * (1 << 20))`);

  await guest.expect({
    [String.raw`say(secure(API), HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n")[:12]`]:
      "HTTP/1.1 400",
    "[ask(client) for client in kept]": [ANSWERED, ANSWERED],
    "[get(API), get(WWW)]": [ANSWERED, ANSWERED],
  });
  await guest.setPolicy({ mode: "deny-all" });
  await guest.expect({ "receive(stalled[0])": CLOSED, "receive(stalled[1])": CLOSED });
  assert.doesNotMatch(server.log, /panicked/);
});
