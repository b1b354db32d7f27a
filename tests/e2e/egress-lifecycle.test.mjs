// A policy holds at once and at all times: on open connections, and after a restart, a resume or a fork.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { ANSWERED, CLOSED, UNOPENED } from "./network/console.mjs";
import { API, WWW, inject, recordPath, startEgress, watchHost, withToken } from "./network/egress.mjs";
import { OUTSIDE, SITES } from "./network/internet.mjs";
import { HTTP1_PORT } from "./network/sites.mjs";
import { apiOf, times } from "./support/api.mjs";
import { succeed } from "./support/programs.mjs";
import { attempt, createSandbox, sessionPath, shell } from "./support/sandboxes.mjs";

const CROWD = 50;
/** Names that lead to the server's own machine. */
const INWARD = ["server.example", "loopback.example", "mapped.example"];
const POLICY = {
  allow: { ...withToken("first").allow, [WWW]: [], ...Object.fromEntries(INWARD.map((name) => [name, []])) },
};

const { internet, sites, server, guestIn, startGuest } = await startEgress();
const api = apiOf(server);
test.afterEach(() => server.deleteSandboxes());

const tokensSeen = () => sites.requests().map(({ headers }) => headers.authorization);
const established = () => succeed(["ss", "--tcp", "--no-header", "state", "established", "dst", SITES]);
const fork = async (sandbox, json) =>
  Sandbox.get({ name: (await api.fork(sandbox.name, json)).sandbox.name });

/** Each takes running sandboxes, and gives the running ones that come of them. */
const HISTORIES = {
  "in a new sandbox": (sandboxes) => sandboxes,
  async "after the server is killed and restarted"(sandboxes) {
    await server.restart({ signal: "SIGKILL" });
    return sandboxes;
  },
  "after a resume": (sandboxes) =>
    Promise.all(
      sandboxes.map(async (sandbox) => {
        await sandbox.stop();
        return Sandbox.get({ name: sandbox.name, resume: true });
      }),
    ),
  "after a fork": (sandboxes) => times(sandboxes.length, () => fork(sandboxes[0], { __live: true })),
};

for (const [history, pass] of Object.entries(HISTORIES)) {
  async function guestAfter(context, networkPolicy) {
    const [sandbox] = await pass([await createSandbox(context, server, { networkPolicy })]);
    return guestIn(sandbox);
  }

  test(`${history}, a change is in force on open connections when the API replies`, async (context) => {
    const guest = await guestAfter(context, POLICY);
    await guest.run("opened, passing = https(API), https(WWW)");
    await guest.expect({ "ask(opened)": ANSWERED });
    for (const rules of [
      [],
      [inject({ authorization: "second" })],
      [inject({ authorization: "third" })],
      [],
    ]) {
      await guest.setPolicy({ allow: { [API]: rules, [WWW]: [] } });
      await guest.expect({ "ask(opened)": ANSWERED });
    }
    assert.deepEqual(tokensSeen(), ["first", undefined, "second", "third", undefined]);

    await guest.expect({ "ask(passing)": ANSWERED });
    assert.notEqual(await established(), "");
    await guest.setPolicy({ allow: ["other.example"] });
    assert.equal(await established(), "");
    await guest.expect({ "ask(opened)": CLOSED, "ask(passing)": CLOSED });
  });

  test(`${history}, nothing leaves under an empty allow-list`, async (context) => {
    const guest = await guestAfter(context, { allow: [] });
    for (const next of [
      {},
      { subnets: { deny: ["198.51.100.0/24"] } },
      { mode: "custom" },
      { allow: [WWW] },
    ]) {
      await guest.expect({
        "look_up(WWW)": "lookup failed",
        "issuer(WWW, SITES)": CLOSED,
        "tcp()": CLOSED,
        "udp()": CLOSED,
        "udp(OUTSIDE, 53)": CLOSED,
      });
      await guest.setPolicy(next);
    }
    assert.deepEqual([internet.arrivals(), sites.connections()], [[], 0]);
    await guest.expect({ "get(WWW)": ANSWERED });
  });

  test(`${history}, only our own answer for an allowed name is dialled`, async (context) => {
    const host = await watchHost(context);
    const guest = await guestAfter(context, POLICY);
    await guest.expect({
      "look_up('data.other.example')": "lookup failed",
      "look_up('data.' + WWW)": "lookup failed",
      "udp(OUTSIDE, 53)": CLOSED,
      "issuer(WWW, OUTSIDE, PORT)": CLOSED,
      "tcp('::ffff:' + OUTSIDE)": CLOSED,
      [`issuer(WWW, '::ffff:' + SERVER, ${host.port})`]: CLOSED,
      ...Object.fromEntries(INWARD.map((name) => [`issuer('${name}', OUTSIDE, ${host.port})`, CLOSED])),
      "get(API, headers={'host': WWW})[0]": 421,
    });
    assert.deepEqual([host.visits, sites.requests()], [0, []]);

    // The outside host has no certificate for these names, so an answer that verifies is the site's.
    await guest.expect({ "issuer(WWW, OUTSIDE)": UNOPENED, "ask(https(API, OUTSIDE))": ANSWERED });
    assert.deepEqual(tokensSeen(), ["first"]);
    const allowed = Object.keys(POLICY.allow).map((name) => `dns ${name}`);
    assert.deepEqual(
      internet.arrivals().filter((arrival) => !allowed.includes(arrival)),
      [],
    );
  });
}

test(`${CROWD} sandboxes each make a TLS request at their first try, with every history`, async (context) => {
  let sandboxes = await times(CROWD, () => createSandbox(context, server, { networkPolicy: POLICY }));
  for (const [history, pass] of Object.entries(HISTORIES)) {
    sandboxes = await pass(sandboxes);
    // Half of them are opened, and half pass through.
    const request = (number) => shell(sandboxes[number], `curl -fsS https://${number % 2 ? API : WWW}`);
    assert.deepEqual(await times(CROWD, request), Array(CROWD).fill("upstream"), history);
    assert.equal(tokensSeen().filter((token) => token === "first").length, CROWD / 2, history);
  }
});

test("a host with rules that leads to the server's machine is not dialled either", async (context) => {
  const host = await watchHost(context);
  const guest = await startGuest(context, { allow: { "*.example": [inject({ authorization: "first" })] } });
  for (const name of INWARD) {
    assert.match(
      String(await guest.value(`ask(https('${name}', OUTSIDE, ${host.port}))`)),
      /^(closed|403|502)/,
    );
  }
  assert.equal(host.visits, 0);
});

test("a denied subnet holds however either side writes an IPv4-mapped address", async (context) => {
  const guest = await startGuest(context);
  for (const denied of [`${OUTSIDE}/32`, `::ffff:${OUTSIDE}/128`]) {
    await guest.setPolicy({ subnets: { allow: ["203.0.113.0/24"], deny: [denied] } });
    await guest.expect({
      "tcp()": CLOSED,
      "tcp('::ffff:' + OUTSIDE)": CLOSED,
      "issuer(WWW, SITES)": UNOPENED,
    });
  }
});

test("a connection that passed through is closed when its host gains rules, and only then", async (context) => {
  const guest = await startGuest(context, "allow-all");
  await guest.run("gaining, other = https(API), https(WWW)");
  await guest.setPolicy({ allow: { ...withToken("first").allow, "*": [] } });
  await guest.expect({ "ask(gaining)": CLOSED, "get(API)": ANSWERED });

  await guest.run("gaining = https(WWW)");
  await guest.setPolicy({ allow: [WWW] });
  await guest.expect({ "ask(gaining)": ANSWERED });
  await guest.setPolicy({ allow: { [WWW]: [{ response: { statusCode: 403 } }] } });
  await guest.expect({ "ask(gaining)": CLOSED, "ask(other)": CLOSED, "get(WWW)": [403, ""] });
});

test("a reply or WebSocket under way outlasts a new value of its credential, but not its withdrawal", async (context) => {
  const guest = await startGuest(context, withToken("first"));
  const held = sites.hold();
  await guest.run(String.raw`
client = https(API); client.request("GET", "/held")
upgraded = secure(API, None, ${HTTP1_PORT})
head = f"GET / HTTP/1.1\r\nHost: {API}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
head += "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
assert say(upgraded, head.encode()).startswith(b"HTTP/1.1 101")
echo = lambda: say(upgraded, b"\x81\x82\0\0\0\0hi")[2:]`);
  const { response } = await held;
  const cut = once(response, "close");

  await guest.setPolicy(withToken("second"));
  response.write("more");
  await guest.expect({ "(reply := client.getresponse()).read(4)": "more", "echo()": "hi" });

  await guest.setPolicy({ allow: { [API]: [inject({ "x-other": "kept" })] } });
  await guest.expect({ "echo()": CLOSED, "reply.read()": CLOSED });
  await cut;
});

test("the first command after a resume, fork or rollback meets the newest policy", async (context) => {
  const reaches = async (sandbox) => {
    const script = `for name in ${API} ${WWW}; do curl -fso /dev/null https://$name && echo $name; done`;
    return [(await attempt(sandbox, script)).stdout.trim(), ...tokensSeen()];
  };
  const sandbox = await createSandbox(context, server, { networkPolicy: "allow-all" });
  const { snapshot } = await api.checkpoint(sandbox.name, {});
  await sandbox.stop();
  await api.update(sandbox.name, { networkPolicy: withToken("second") });

  assert.deepEqual(await reaches(await fork(sandbox, {})), [API, "second"]);
  assert.deepEqual(await reaches(await fork(sandbox, { networkPolicy: { allow: [WWW] } })), [WWW, undefined]);
  assert.deepEqual(await reaches(sandbox), [API, "second"]);
  await sandbox.updateNetworkPolicy(withToken("third"));
  await api.rollback(sandbox.name, snapshot.id);
  assert.deepEqual(await reaches(sandbox), [API, "third"]);

  const source = { type: "snapshot", snapshotId: snapshot.id };
  const copy = await createSandbox(context, server, { source, networkPolicy: withToken("own") });
  assert.deepEqual(await reaches(copy), [API, "own"]);
});

test("an injected secret reaches the upstream, and is nowhere else", async (context) => {
  const [injected, named, marker] = [randomUUID(), randomUUID(), randomUUID()];
  const needles = [injected, named].flatMap((secret) => [secret, Buffer.from(secret).toString("hex")]);
  const assertClean = (place, content) => {
    for (const needle of needles) assert.ok(!content.includes(needle), `a secret is in ${place}`);
  };
  const secret = { hosts: [API], headers: { "x-named": named } };
  const replies = [await server.call("PUT", "/forkyard/v1/secrets/hidden", { json: secret })];
  context.after(() => server.call("DELETE", "/forkyard/v1/secrets/hidden"));
  const since = Math.floor(Date.now() / 1000) - 1;
  const sandbox = await createSandbox(context, server, {
    networkPolicy: withToken(injected),
    env: { MARKER: marker },
    __secrets: ["hidden"],
  });
  const use = `echo $MARKER >/etc/marker; curl -v https://${API} https://${API}:9 2>&1 | tee /tmp/trace`;
  assertClean("the output", await shell(sandbox, use, { sudo: true }));
  assert.partialDeepStrictEqual(sites.request().headers, { authorization: injected, "x-named": named });

  const gather = `cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null
    find / /dev/shm /run -xdev -type f -newerct @${since} -exec cat {} +`;
  const { stdout: inside } = await attempt(sandbox, gather, { sudo: true });
  assert.ok(inside.includes(`MARKER=${marker}`) && inside.includes(`${marker}\n`));
  assertClean("the guest", inside);
  assert.doesNotMatch(inside, /PRIVATE KEY-----\n/);

  const query = { project: server.projectId };
  for (const path of ["/v2/sandboxes", "/v2/sandboxes/sessions", "/v1/sandboxes"]) {
    replies.push(await server.call("GET", path, { query }));
  }
  for (const path of [sessionPath(sandbox), recordPath(sandbox), "/forkyard/v1/secrets"]) {
    replies.push(await server.call("GET", path));
  }
  replies.push(await api.update(sandbox.name, { networkPolicy: withToken(injected) }));
  replies.push(await api.fork(sandbox.name, { __live: true }));
  const stopped = await api.snapshot(sandbox.currentSession().sessionId, {});
  assertClean("a reply", JSON.stringify([replies, stopped]));
  assertClean("the server's log", server.log);

  const stored = fs
    .readdirSync(join(server.dataDir, "server"), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => [name, fs.readFileSync(join(parentPath, name))]);
  assert.ok(stored.some(([, content]) => content.includes(sandbox.name)));
  for (const [name, content] of stored) assertClean(name, content);

  const exported = await server.fetch("GET", `/forkyard/v1/snapshots/${stopped.snapshot.id}/export`);
  let [window, marked] = [Buffer.alloc(0), false];
  for await (const chunk of exported.body) {
    window = Buffer.concat([window.subarray(-100), chunk]);
    marked ||= window.includes(marker);
    assertClean("the snapshot", window);
  }
  assert.ok(marked, "the search must see what the snapshot's files hold");
});
