// Behind a company's proxy, all that a policy allows goes through it, and nothing that a policy denies.

import assert from "node:assert/strict";
import http from "node:http";
import net from "node:net";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { ANSWERED, CLOSED, UNOPENED } from "./network/console.mjs";
import { API, WWW, startEgress, untilRecorded, withToken } from "./network/egress.mjs";
import { ECHO_PORT, OUTSIDE, SITES } from "./network/internet.mjs";
import { BANNER_PORT } from "./network/sites.mjs";
import { tar } from "./support/archives.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { servedImage, serving } from "./support/served-images.mjs";

const PROXY_PORT = 3128;
const PASSWORD = "p@ss:word";
const BLOCKED = "blocked.site.example";
const DIRECT = "direct.eu.site.example";

const { internet, sites, server, guestIn, startGuest } = await startEgress([
  ...["--upstream-proxy", `http://user:${encodeURIComponent(PASSWORD)}@${SITES}:${PROXY_PORT}`],
  ...["--no-proxy", "*.eu.site.example"],
]);
const guest = await startGuest(test);

const tunnels = [];
const proxy = http.createServer().on("connect", ({ url, headers }, client) => {
  tunnels.push(url);
  const [host, port] = url.split(":");
  if (headers["proxy-authorization"] !== `Basic ${btoa(`user:${PASSWORD}`)}` || host === BLOCKED) {
    return client.end("HTTP/1.1 403 Forbidden\r\n\r\n");
  }
  const upstream = net.connect({ host: host === OUTSIDE ? OUTSIDE : SITES, port, allowHalfOpen: true });
  upstream.on("error", () => client.destroy());
  client.allowHalfOpen = true;
  // A proxy may send its answer and the upstream's first bytes as one.
  upstream.once(Number(port) === BANNER_PORT ? "data" : "connect", (first = "") => {
    client.write(`HTTP/1.1 200 OK\r\n\r\n${first}`);
    client.pipe(upstream).pipe(client);
  });
});
await internet.accept(PROXY_PORT, (socket) => proxy.emit("connection", socket));
test.beforeEach(() => tunnels.splice(0));

test("passing, opened and forwarded connections go through the proxy by name", async () => {
  const forwarding = { "old.site.example": [{ forwardURL: "https://relay.site.example" }] };
  await guest.setPolicy({ allow: { ...withToken("set").allow, [WWW]: [], ...forwarding } });
  await guest.expect({
    "issuer(WWW)": UNOPENED,
    "get(API)": ANSWERED,
    "get('old.site.example')": ANSWERED,
    "issuer('other.site.example', SITES)": CLOSED,
  });
  assert.deepEqual(tunnels, [`${WWW}:443`, `${API}:443`, "relay.site.example:443"]);
  assert.equal(sites.connections(), tunnels.length);
  assert.deepEqual(
    sites.requests().map(({ headers }) => [headers.authorization, headers["proxy-authorization"]]),
    [
      ["set", undefined],
      [undefined, undefined],
    ],
  );
});

test("other TCP goes by address, or by the name that was looked up, and UDP does not leave", async (context) => {
  const guest = await startGuest(context, "allow-all");
  await guest.expect({
    "tcp()": "hibye",
    [`receive(connect(SITES, ${BANNER_PORT}))`]: "banner ",
    "udp()": CLOSED,
  });
  assert.deepEqual(tunnels, [`${OUTSIDE}:${ECHO_PORT}`, `${SITES}:${BANNER_PORT}`]);
  assert.deepEqual(internet.arrivals(), ["tcp"]);
  await guest.expect({ [`receive(connect(WWW, ${BANNER_PORT}))`]: "banner " });
  assert.equal(tunnels.at(-1), `${WWW}:${BANNER_PORT}`);
});

test("the proxy is no way to a denied address, nor open to the guest's own use", async () => {
  await guest.setPolicy({ allow: ["*.example"], subnets: { deny: [`${OUTSIDE}/32`] } });
  await guest.expect({
    "issuer('server.example', SITES)": CLOSED,
    "issuer('loopback.example', SITES)": CLOSED,
    "issuer('secure.example', SITES)": CLOSED,
    [String.raw`say(connect(SITES, ${PROXY_PORT}), b"CONNECT other:443 HTTP/1.1\r\n\r\n")`]: CLOSED,
  });
  assert.deepEqual(tunnels, []);
});

test("a name that only the proxy can resolve is reached", async () => {
  await guest.setPolicy({ allow: ["missing.example"] });
  await guest.expect({ "ask(https('missing.example', trust=CARELESS))": ANSWERED });
  assert.deepEqual(tunnels, ["missing.example:443"]);
});

test("the proxy's refusal is recorded, with no second try around it and no password shown", async () => {
  await guest.setPolicy({ allow: [BLOCKED] });
  await guest.expect({ [`issuer('${BLOCKED}')`]: CLOSED });
  const { error } = await untilRecorded(server, guest.sandbox, { protocol: "tcp", host: BLOCKED });
  assert.match(error, /proxy.*403/);
  assert.equal(sites.connections(), 0);
  assert.doesNotMatch(error + server.log, /p(@|%40)ss/);
});

test("a source is fetched through the proxy", async (context) => {
  sites.serve("app.tgz", (_, response) =>
    response.end(gzipSync(tar([{ name: "file", content: "fetched" }]))),
  );
  const source = { type: "tarball", url: `https://${WWW}/app.tgz` };
  assert.equal(await shell(await createSandbox(context, server, { source }), "cat file"), "fetched");
  assert.deepEqual(tunnels, [`${WWW}:443`]);
});

test("an image is pulled through the proxy", async () => {
  sites.serve("v2", serving(servedImage("app").files));
  assert.equal((await server.cli("image", "pull", `${WWW}/app`)).stderr, "");
  assert.deepEqual(tunnels, Array(3).fill(`${WWW}:443`));
});

test("--no-proxy takes names and subnets round the proxy", async () => {
  await guest.setPolicy({ allow: ["*"] });
  await server.restart({ flags: [...server.flags, "--no-proxy", `${OUTSIDE}/32`] });
  const again = await guestIn(guest.sandbox);
  await again.expect({ [`get('${DIRECT}')`]: ANSWERED, "tcp()": "hibye", "get(WWW)": ANSWERED });
  assert.deepEqual(tunnels, [`${WWW}:443`]);
});
