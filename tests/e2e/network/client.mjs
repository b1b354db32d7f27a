// Using the network from inside a sandbox, in Python, whose sockets show the kernel's own answers.

import assert from "node:assert/strict";

import { detach, openGate, shell, untilPrinted } from "../support/sandboxes.mjs";
import { ECHO_PORT, OUTSIDE, SERVER, SITES } from "./internet.mjs";

export const PRELUDE = `
import errno, json, os, socket, threading, time
OUTSIDE, SERVER, SITES, PORT = "${OUTSIDE}", "${SERVER}", "${SITES}", ${ECHO_PORT}
socket.setdefaulttimeout(120)

def connect(host=OUTSIDE, port=PORT):
    return socket.create_connection((host, port))

def finish(connection, message):
    def send():
        connection.sendall(message)
        connection.shutdown(socket.SHUT_WR)
    threading.Thread(target=send).start()
    return connection.makefile("rb").read()

def tcp(host=OUTSIDE, port=PORT):
    return finish(connect(host, port), b"hi").decode()

def udp_socket(host=OUTSIDE, port=PORT):
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.connect((host, port))
    return datagrams

def exchange(datagrams, message=b"hi"):
    datagrams.send(message)
    return datagrams.recv(65536)

def udp(host=OUTSIDE, port=PORT):
    return exchange(udp_socket(host, port)).decode()

def look_up(name):
    return sorted({answer[4][0] for answer in socket.getaddrinfo(name, 0)})

def wait_for_gate():
    print("waiting", flush=True)
    while not os.path.exists("/tmp/gate"):
        time.sleep(0.05)

def outcome(expression):
    try:
        return eval(expression)
    except socket.gaierror as error:
        return "no such name" if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else "lookup failed"
    except OSError as error:
        return errno.errorcode[error.errno]
`;

const RUN = 'exec python3 -c "$PROGRAM"';

function environment(setUp, expressions) {
  const report = `print(json.dumps({each: outcome(each) for each in ${JSON.stringify(expressions)}}))`;
  return { env: { PROGRAM: [PRELUDE, setUp, report].join("\n") } };
}

const lastLine = (output) => JSON.parse(output.trimEnd().split("\n").at(-1));

/** Asserts what each Python expression gives, or the name of its error. `setUp` runs first. */
export async function assertOutcomes(sandbox, expected, setUp = "") {
  assert.deepEqual(lastLine(await shell(sandbox, RUN, environment(setUp, Object.keys(expected)))), expected);
}

/** As `assertOutcomes`, but `meanwhile` runs between the set-up and the expressions. */
export async function assertOutcomesAfter(sandbox, { setUp, meanwhile, expected }) {
  const command = await detach(sandbox, RUN, environment(`${setUp}\nwait_for_gate()`, Object.keys(expected)));
  await untilPrinted(command, "waiting");
  await meanwhile();
  await openGate(sandbox);
  const finished = await command.wait();
  assert.equal(finished.exitCode, 0, await finished.stderr());
  assert.deepEqual(lastLine(await finished.stdout()), expected);
}

export const ONLINE = { "tcp()": "hibye", "udp()": "hi", "look_up('host.example')": [OUTSIDE] };
export const OFFLINE = {
  "tcp()": "ECONNREFUSED",
  "udp()": "ECONNREFUSED",
  "look_up('host.example')": "lookup failed",
};
