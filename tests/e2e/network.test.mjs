// A sandbox reaches the outside as its policy says, and never the host or another sandbox.

import assert from "node:assert/strict";
import dgram from "node:dgram";
import { once } from "node:events";
import net from "node:net";
import test from "node:test";

import { OFFLINE, ONLINE, assertOutcomes, assertOutcomesAfter } from "./network/client.mjs";
import { routedAddresses } from "./network/gateway.mjs";
import { OUTSIDE, SERVER, SILENT, startInternet } from "./network/internet.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { createSandbox, detach, untilPrinted } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const GATEWAY = "198.19.240.1";
const GUEST_NETWORK = "198.19.240.0/20";
const ADDRESS_PREFIX = process.env.E2E_ENGINE === "gvisor" ? "198.19.255.254" : "198.19.24";
const LISTENER_PORT = 1;
const DNS_OVER_TCP = "os.environ['RES_OPTIONS'] = 'use-vc'";

const internet = await startInternet();
const server = await startServer({ resolvConf: internet.resolvConf });

/** Answers "host" by TCP and UDP on one port of all the server's addresses. */
async function serveOnHost(context) {
  const tcp = net.createServer((socket) => socket.resume().end("host")).listen(0);
  await once(tcp, "listening");
  const { port } = tcp.address();
  const udp = dgram.createSocket("udp4", (_, from) => udp.send("host", from.port, from.address)).bind(port);
  await once(udp, "listening");
  context.after(() => [tcp.close(), udp.close()]);
  return port;
}

/** Starts a sandbox that listens on port 80 by TCP and UDP. Gives the refusals that its neighbours must get. */
async function startNeighbour(context) {
  const neighbour = await createSandbox(context, server);
  const program = `import socket, signal
tcp = socket.create_server(("", 80))
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 80))
print("listening", flush=True)
signal.pause()`;
  await untilPrinted(await detach(neighbour, `python3 -c '${program}'`), "listening");
  const addresses = await routedAddresses(server);
  assert.ok(addresses.length > 0);
  return Object.assign({}, ...addresses.map((address) => refusals(address, 80)));
}

function refusals(address, port) {
  return { [`tcp('${address}', ${port})`]: "ECONNREFUSED", [`udp('${address}', ${port})`]: "ECONNREFUSED" };
}

function connectionsTo(address) {
  return succeed(["ss", "--tcp", "--udp", "--numeric", "--no-header", "dst", address, "dport", "=", "7"]);
}

test("a sandbox has loopback, one IPv4 link, and low ports without root", async (context) => {
  await assertOutcomes(await createSandbox(context, server), {
    "[line.split()[-1] for line in open('/proc/net/if_inet6')]": ["lo"],
    "socket.create_server(('::1', 80), family=socket.AF_INET6).getsockname()[1]": 80,
    [`connect().getsockname()[0].startswith('${ADDRESS_PREFIX}')`]: true,
    "connect().getpeername()": [OUTSIDE, 7],
  });
});

test("TCP carries 64 MB each way, and an answer after a half-close", async (context) => {
  const sandbox = await createSandbox(context, server);
  const expected = { "finish(connect('host.example'), data) == data + b'bye'": true };
  await assertOutcomes(sandbox, expected, "data = os.urandom(64 << 20)");
});

test("connect() fails for a closed port and an unrouted address, and waits for a silent one", async (context) => {
  await assertOutcomes(
    await createSandbox(context, server),
    {
      "connect(OUTSIDE, 9)": "ECONNREFUSED",
      "connect('198.51.100.1')": "ECONNREFUSED",
      "tcp()": "hibye",
      "silent.getpeername()": "ENOTCONN",
      "silent.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)": 0,
    },
    `silent = socket.socket(); silent.setblocking(False); silent.connect_ex(("${SILENT}", PORT))`,
  );
});

test("a port is used again straight after the other end has closed its connection", async (context) => {
  // The gateway's end lingers for a minute.
  const setUp = `
def is_taken(connection):
    try: connection.bind((udp_socket().getsockname()[0], 6000))
    except OSError: return True
def get():
    with socket.socket() as connection:
        # The guest's own end has the port until its last packet is acknowledged.
        while is_taken(connection): time.sleep(0.01)
        connection.settimeout(30)
        connection.connect((OUTSIDE, 80))
        connection.sendall(b"GET /absent HTTP/1.0\\r\\nHost: files.example\\r\\n\\r\\n")
        return connection.makefile("rb").read().split()[1].decode()`;
  await assertOutcomes(
    await createSandbox(context, server),
    { "[get(), get(), get()]": ["404", "404", "404"] },
    setUp,
  );
});

test("UDP carries datagrams of every size, and reports a closed port", async (context) => {
  await assertOutcomes(await createSandbox(context, server), {
    "[len(exchange(udp_socket(), bytes(size))) for size in (0, 1, 1473, 65507)]": [0, 1, 1473, 65507],
    "udp(OUTSIDE, 9)": "ECONNREFUSED",
  });
});

test("names resolve by UDP and by TCP, to IPv4 only", async (context) => {
  const sandbox = await createSandbox(context, server);
  const expected = {
    "look_up('Host.Example')": [OUTSIDE],
    "look_up('missing.example')": "no such name",
    "len(look_up('many.example'))": 100,
    "socket.getaddrinfo('host.example', 0, socket.AF_INET6)": "no such name",
  };
  await assertOutcomes(sandbox, expected);
  await assertOutcomes(sandbox, expected, DNS_OVER_TCP);
});

test("a hundred lookups and connections at once all succeed", async (context) => {
  await assertOutcomes(
    await createSandbox(context, server),
    { "list(pool.map(tcp, names)).count('hibye')": 100 },
    `from concurrent.futures import ThreadPoolExecutor
pool, names = ThreadPoolExecutor(100), [f"host-{number}.example" for number in range(100)]`,
  );
});

test("malformed queries cost nothing else", async (context) => {
  const setUp = `import random
random.seed(1)
for size in range(0, 2000, 20):
    udp_socket("${GATEWAY}", 53).send(random.randbytes(size))
stalled = connect("${GATEWAY}", 53)
stalled.send(b"\\0\\x40half a query")`;
  await assertOutcomes(await createSandbox(context, server), ONLINE, setUp);
});

test("a sandbox that uses up its connections leaves its neighbour and the API working", async (context) => {
  const [greedy, neighbour] = [await createSandbox(context, server), await createSandbox(context, server)];
  await assertOutcomesAfter(greedy, {
    setUp: "held = []\nlast = outcome('[held.append(connect()) for _ in range(5000)]')",
    meanwhile: () => assertOutcomes(neighbour, ONLINE),
    expected: {
      last: "ECONNREFUSED",
      "100 < len(held) <= 2048": true,
      "finish(held[0], b'').decode()": "bye",
    },
  });
});

test("under deny-all nothing leaves, not even a lookup", async (context) => {
  const sandbox = await createSandbox(context, server, { networkPolicy: "deny-all" });
  internet.arrivals();
  await assertOutcomes(sandbox, { ...OFFLINE, ...refusals(OUTSIDE, 53) });
  // Over TCP, the C library reports a refusal as a missing name.
  await assertOutcomes(sandbox, { "look_up('host.example')": "no such name" }, DNS_OVER_TCP);

  await sandbox.update({ networkPolicy: "allow-all" });
  await assertOutcomes(sandbox, { "look_up('last.example')": [OUTSIDE] });
  assert.deepEqual(new Set(internet.arrivals()), new Set(["dns last.example"]));
});

test("deny-all has ended open and pending flows by the time the API replies", async (context) => {
  const sandbox = await createSandbox(context, server);
  await assertOutcomesAfter(sandbox, {
    setUp: `stream, datagrams, pending = connect(), udp_socket(), socket.socket()
exchange(datagrams)
pending.setblocking(False); pending.connect_ex(("${SILENT}", PORT)); pending.setblocking(True)`,
    async meanwhile() {
      await until("the server to dial", () => connectionsTo(SILENT));
      assert.match(await connectionsTo(OUTSIDE), /^udp[^]*^tcp/m);
      await sandbox.update({ networkPolicy: "deny-all" });
      assert.equal(await connectionsTo("203.0.113.0/24"), "");
    },
    expected: {
      "stream.recv(1)": "ECONNRESET",
      "pending.recv(1)": "ECONNREFUSED",
      "exchange(datagrams)": "ECONNREFUSED",
      ...OFFLINE,
    },
  });
});

test("a policy holds after a resume, and is not passed to the next sandbox at that address", async (context) => {
  const sandbox = await createSandbox(context, server);
  await sandbox.update({ networkPolicy: "deny-all" });
  await sandbox.stop();
  await assertOutcomes(await createSandbox(context, server), ONLINE);
  await assertOutcomes(sandbox, OFFLINE);
});

test("the host, the gateway and other sandboxes are out of reach", async (context) => {
  const [port, neighbour] = [await serveOnHost(context), await startNeighbour(context)];
  const sandbox = await createSandbox(context, server);
  const acquired = "198.51.100.200";
  await succeed(["ip", "address", "add", acquired, "dev", "uplink"]);
  await assertOutcomes(sandbox, {
    ...refusals(SERVER, port),
    ...refusals("server.example", port),
    ...refusals(acquired, port),
    ...refusals("127.0.0.1", port),
    ...refusals(GATEWAY, port),
    ...refusals(GATEWAY, LISTENER_PORT),
    ...neighbour,
    ...ONLINE,
  });
});

test("--egress-allow opens an address of the host, but no other sandbox and no denying policy", async (context) => {
  const { flags } = server;
  await server.restart({
    flags: [...flags, "--egress-allow", `${SERVER}/32`, "--egress-allow", GUEST_NETWORK],
  });
  const [port, neighbour] = [await serveOnHost(context), await startNeighbour(context)];
  const sandbox = await createSandbox(context, server);
  context.after(() => server.restart({ flags }));
  await assertOutcomes(sandbox, {
    [`tcp('${SERVER}', ${port})`]: "host",
    [`udp('${SERVER}', ${port})`]: "host",
    ...neighbour,
  });
  await sandbox.update({ networkPolicy: "deny-all" });
  await assertOutcomes(sandbox, refusals(SERVER, port));
});

test("a stopped session reports the bytes that it sent and received", async (context) => {
  const sandbox = await createSandbox(context, server);
  await assertOutcomes(sandbox, { "len(finish(connect(), bytes(1000000)))": 1_000_003, "udp()": "hi" });
  await sandbox.stop();
  assert.deepEqual(sandbox.networkTransfer, { egress: 1_000_002, ingress: 1_000_005 });
});

test("a session's byte counts carry on after the server ends or is killed", async (context) => {
  const sandbox = await createSandbox(context, server);
  const exchange = () => assertOutcomes(sandbox, { "len(finish(connect(), bytes(1000)))": 1003 });
  await exchange();
  await server.restart();
  await exchange();
  // Counts that have been shown are never lost.
  await server.call("GET", `/forkyard/v1/sessions/${sandbox.currentSession().sessionId}/usage`);
  await server.restart({ signal: "SIGKILL" });
  await exchange();
  await sandbox.stop();
  assert.deepEqual(sandbox.networkTransfer, { egress: 3000, ingress: 3009 });
});

for (const signal of ["SIGTERM", "SIGKILL"]) {
  test(`a restart by ${signal} resets connections, and each sandbox gets its policy back`, async (context) => {
    const open = await createSandbox(context, server);
    const closed = await createSandbox(context, server, { networkPolicy: "deny-all" });
    await assertOutcomesAfter(open, {
      setUp: "stream = connect()\nstream.send(b'x')\nstream.recv(1)",
      meanwhile: () => server.restart({ signal }),
      expected: { "stream.recv(1)": "ECONNRESET", ...ONLINE },
    });
    await assertOutcomes(closed, OFFLINE);
  });
}
