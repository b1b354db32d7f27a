// Each sandbox has its own caps on connections, lookups and bandwidth, and a neighbour keeps all of its own.

import assert from "node:assert/strict";
import test from "node:test";

import { ANSWERED, CLOSED } from "./network/console.mjs";
import { WWW, startEgress, untilRecorded, withToken } from "./network/egress.mjs";
import { OUTSIDE } from "./network/internet.mjs";
import { until } from "./support/poll.mjs";

const [CONNECTIONS, LOOKUPS, BANDWIDTH] = [20, 20, 1_000_000];
const POLICY = {
  allow: { ...withToken("set").allow, "*.site.example": [] },
  subnets: { allow: [`${OUTSIDE}/32`] },
};
const NEIGHBOURLY = { "tcp()": "hibye", "get(API)": ANSWERED, "get(WWW)": ANSWERED };

const { internet, sites, server, startGuest } = await startEgress(
  `--max-connections ${CONNECTIONS} --max-lookups ${LOOKUPS} --bandwidth ${BANDWIDTH}`.split(" "),
);
const neighbour = await startGuest(test, POLICY);

test("open, opened and stalled connections count alike, and a closed one makes room", async (context) => {
  const guest = await startGuest(context, POLICY);
  await guest.run(`
kinds = [connect, lambda: secure(API, SITES), lambda: secure(WWW, SITES), lambda: connect(SITES, 443)]
held = [kinds[number % 4]() for number in range(${CONNECTIONS})]`);
  await guest.expect({ "tcp()": CLOSED, "issuer(API, SITES)": CLOSED, "say(held[0], b'hi')": "hi" });
  await untilRecorded(server, guest.sandbox, { verdict: "denied", rule: "connection cap" });
  await neighbour.expect(NEIGHBOURLY);

  await guest.run("held.pop().close()");
  await until("room for a connection", async () => (await guest.value("tcp()")) === "hibye");
});

test("lookups past the cap do not leave, and the allowance comes back", async (context) => {
  const guest = await startGuest(context, POLICY);
  const lookUp = (name) => `step(${JSON.stringify(`socket.gethostbyname(${name})`)})`;
  await guest.run(`
def flood(attempt):
    started, count = time.monotonic(), 0
    while outcome(attempt.replace("#", str(count))) != "lookup failed":
        count += 1
    return count, time.monotonic() - started`);
  const [count, seconds] = await guest.value(`flood(${JSON.stringify(lookUp("'host-#.site.example'"))})`);
  assert.ok(count >= LOOKUPS && count <= LOOKUPS * (1 + seconds), `${count} lookups in ${seconds} s`);
  assert.equal(new Set(internet.arrivals()).size, count);
  await untilRecorded(server, guest.sandbox, { protocol: "dns", verdict: "denied", rule: "lookup cap" });
  await neighbour.expect(NEIGHBOURLY);
  await until("a lookup to be allowed", async () => (await guest.value("look_up(WWW)")) !== "lookup failed");
});

test("names in handshakes are no way round the cap on lookups", async (context) => {
  const guest = await startGuest(context, POLICY);
  const started = performance.now();
  await guest.run(`
for number in range(${5 * LOOKUPS}):
    step(f"say(connect(SITES, 9), hello('host-{number}.site.example'))")`);
  const seconds = (performance.now() - started) / 1000;
  const count = new Set(internet.arrivals()).size;
  assert.ok(count >= LOOKUPS && count <= LOOKUPS * (1 + seconds), `${count} lookups in ${seconds} s`);
});

test("bandwidth is capped each way, on opened and passing connections together", async (context) => {
  // One second's worth may go at once, and the last piece is paid for afterwards. Over a second is left.
  const half = 1.25 * BANDWIDTH;
  sites.serve("download", (_, response) => response.end(Buffer.alloc(half)));
  const transfers = {
    "[len(get(name, '/download')[1]) for name in (API, WWW)]": [half, half],
    [`[get(name, '/', 'POST', body=bytes(${half})) for name in (API, WWW)]`]: [ANSWERED, ANSWERED],
    [`len(finish(connect(), bytes(${2 * half})))`]: 2 * half + 3,
    [`sum(len(exchange(each, bytes(${half / 20}))) for each in [udp_socket()] * 40)`]: 2 * half,
  };
  const check = async ([transfer, expected]) => {
    const guest = await startGuest(context, POLICY);
    await guest.run("started = time.monotonic()");
    await guest.expect({ [transfer]: expected });
    const seconds = await guest.value("time.monotonic() - started");
    assert.ok(seconds > 1, `${transfer} took only ${seconds} s`);
  };
  await Promise.all(Object.entries(transfers).map(check));
});

test("a sandbox with an hour's backlog holds up neither a neighbour nor a change of its policy", async (context) => {
  const guest = await startGuest(context, POLICY);
  sites.serve("endless", (_, response) => {
    const pour = () => response.write(Buffer.alloc(BANDWIDTH));
    response.on("drain", pour);
    pour();
  });
  await guest.run(`
replies = [send(https(name, SITES), "/endless") for name in (API, WWW) * 4]
ended = []
def drain(reply):
    try:
        while reply.read(65536):
            pass
    finally:
        ended.append(reply)
for reply in replies:
    threading.Thread(target=drain, args=[reply]).start()`);
  await neighbour.expect({
    ...NEIGHBOURLY,
    [`len(finish(connect(), bytes(${BANDWIDTH / 2})))`]: BANDWIDTH / 2 + 3,
  });
  await guest.expect({ "len(ended)": 0 });
  await guest.setPolicy({ allow: [`other.${WWW}`] });
  await until("every download to be cut", async () => (await guest.value("len(ended)")) === 8);
});
