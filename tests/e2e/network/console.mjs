// A Python interpreter in a sandbox, driven a step at a time, so that a test can act while connections stay open.

import assert from "node:assert/strict";

import { sessionPath } from "../support/sandboxes.mjs";
import { records } from "../support/streams.mjs";
import { PRELUDE } from "./client.mjs";
import { POSTGRES_PORT } from "./sites.mjs";

/** What a step gives if its connection is refused, reset or ended early. */
export const CLOSED = "closed";
/** What `issuer` gives if the guest was shown the upstream's own certificate. */
export const UNOPENED = "authority";
/** What `get` and `ask` give if the upstream answered. */
export const ANSWERED = [200, "upstream"];

const PROGRAM = String.raw`${PRELUDE}
import http.client, ssl, sys, urllib.parse
API, WWW = "api.site.example", "www.site.example"
SSL_REQUEST = bytes.fromhex("0000000804d2162f")
TRUSTING, CARELESS = ssl.create_default_context(), ssl._create_unverified_context()

def secure(name, address=None, port=443, trust=TRUSTING):
    return trust.wrap_socket(connect(address or name, port), server_hostname=name)

def issuer(*where):
    with secure(*where) as connection:
        return dict(pair for part in connection.getpeercert()["issuer"] for pair in part)["commonName"]

def hello(name):
    outgoing = ssl.MemoryBIO()
    try:
        TRUSTING.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()

def receive(connection):
    if received := connection.recv(65536):
        return received
    raise ConnectionError

def say(connection, message):
    connection.sendall(message)
    return receive(connection)

def postgres(name):
    connection = connect(name, ${POSTGRES_PORT})
    assert say(connection, SSL_REQUEST) == b"S"
    return TRUSTING.wrap_socket(connection, server_hostname=name)

def over(connection, host):
    client = http.client.HTTPConnection(host)
    client.sock, client.auto_open = connection, False
    return client

def https(name, *where, **options):
    return over(secure(name, *where, **options), name)

def send(client, path="/", method="GET", headers={}, body=None):
    client.request(method, path, body, headers)
    return client.getresponse()

def ask(client, *request, **options):
    response = send(client, *request, **options)
    return [response.status, response.read()]

def get(name, *request, **options):
    return ask(https(name), *request, **options)

def step(source):
    try:
        code = compile(source, "step", "eval")
    except SyntaxError:
        code = compile(source, "step", "exec")
    try:
        return eval(code, globals())
    except ssl.SSLCertVerificationError as error:
        return error.verify_message
    except (ConnectionError, ssl.SSLError, http.client.IncompleteRead):
        return "${CLOSED}"

for line in sys.stdin:
    print(json.dumps(outcome("step(json.loads(line))"), default=bytes.decode), flush=True)
`;

async function* linesOf(logs) {
  const printed = { stdout: "", stderr: "" };
  for await (const { stream, data } of records(logs)) {
    printed[stream] += data;
    const lines = printed.stdout.split("\n");
    printed.stdout = lines.pop();
    yield* lines;
  }
  assert.fail(`Python ended:\n${printed.stderr}`);
}

/**
 * Gives three functions:
 * - `value(expression)`: its value, or a word for how the network failed it.
 * - `run(statements)`, which must not fail.
 * - `expect({expression: value})`, in order.
 */
export async function openConsole(server, sandbox) {
  const json = { command: "python3", args: ["-c", PROGRAM], attachStdin: true };
  const { command } = await server.call("POST", `${sessionPath(sandbox)}/cmd`, { json });
  const path = `${sessionPath(sandbox)}/cmd/${command.id}`;
  const lines = linesOf(await server.fetch("GET", `${path}/logs`));

  async function value(source) {
    const data = Buffer.from(`${JSON.stringify(source)}\n`).toString("base64");
    await server.call("POST", `${path}/stdin`, { json: { data } });
    return JSON.parse((await lines.next()).value);
  }
  return {
    value,
    run: async (source) => assert.equal(await value(`${source}\npass`), null, source),
    async expect(expected) {
      const actual = {};
      for (const expression of Object.keys(expected)) actual[expression] = await value(expression);
      assert.deepEqual(actual, expected);
    },
  };
}
