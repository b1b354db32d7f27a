// `forkyard shell` on a real terminal: keys, size, exit codes, and the terminal as it was afterwards.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";
import tls from "node:tls";

import { commandLineOf, proxyTo } from "./support/command-line.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { gate } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const { begin, fails, feed, json, onTerminal, text } = commandLineOf(server);
await text("create", "box", "--timeout", "1h");

/** Runs `forkyard WORDS` on a terminal of 30 by 100, and checks afterwards that it is as it was. */
async function open(words) {
  const terminal = onTerminal(`stty rows 30 cols 100; before=$(stty -g)
    sh -c 'echo "$(tty) $$"; exec "$FORKYARD_BIN" "$@"' sh ${words}
    echo "status $?"; [ "$(stty -g)" = "$before" ]`);
  const [, device, pid] = await terminal.printed(/(\/dev\/pts\/\d+) (\d+)\r/);
  const status = async () => {
    const { status, stdout } = await terminal.ended;
    assert.equal(status, 0, `the terminal was not restored:\n${stdout}`);
    return Number(/status (\d+)/.exec(stdout)[1]);
  };
  return { ...terminal, device, pid: Number(pid), status };
}

test("keys, Ctrl-C and changes of size reach the guest's shell", async () => {
  const { type, printed, device, status } = await open("shell box -e GREETING=hello -w /tmp");
  await printed(/\$ $/);
  type('echo "$GREETING $TERM $PWD $(stty size)"\r');
  await printed(/hello xterm \/tmp 30 100/);
  type("sh -c 'echo asleep $((1 + 1)); exec sleep 600'\r");
  await printed(/asleep 2/);
  type("\x03");
  await printed(/\^C[^]*\$ $/);
  await succeed(["stty", "-F", device, "rows", "41", "cols", "132"]);
  type('until [ "$(stty size)" = "41 132" ]; do sleep 0.05; done; exit 6\r');
  assert.equal(await status(), 6);
});

test("the shell writes a history file only if it is given one", async () => {
  for (const words of ["shell box", "shell box -e HISTFILE=/tmp/asked_history"]) {
    const { type, printed, status } = await open(words);
    await printed(/\$ $/);
    type("KEY=hunter2; exit 3\r");
    assert.equal(await status(), 3);
  }
  assert.equal(await text("exec", "box", "sh", "-c", "grep -rl hunter2 ~ /tmp"), "/tmp/asked_history");
});

test("a signal hangs up, and a stop under it is a failure", async () => {
  const script = `sh -c 'trap "touch /tmp/hung-up; exit" HUP; echo ready; while sleep 0.05; do :; done; sleep 600'`;
  const signalled = await open(`shell box ${script}`);
  await signalled.printed(/ready/);
  process.kill(signalled.pid, "SIGTERM");
  assert.equal(await signalled.status(), 143);
  await text("exec", "box", "sh", "-c", gate("hung-up"));

  const stopped = await open("shell box sh -c 'echo ready; sleep 600'");
  await stopped.printed(/ready/);
  await text("stop", "box");
  assert.equal(await stopped.status(), 137);
});

test("it resumes a sandbox, and works without a terminal of its own", async () => {
  await text("stop", "box");
  const { status, stdout } = await feed(
    "one\ntwo",
    "shell",
    "box",
    "--sudo",
    "sh",
    "-c",
    'echo "[$(id -u) $(wc -c)]"; exit 3',
  );
  assert.match(stdout, /\[0 7\]/);
  assert.equal(status, 3);
  assert.deepEqual(await json("shell", "box", "true"), { exitCode: 0 });
  await fails(["shell", "missing"], 125, /forkyard ls/);
});

test("an open terminal puts the sandbox's timeout off", async () => {
  const { session } = await json("create", "brief", "--timeout", "100s");
  const { child, ended } = begin("shell", "brief", "sleep", "600");
  const timeout = async () =>
    (await server.call("GET", `/v2/sandboxes/sessions/${session.id}`)).session.timeout;
  await until("an extension", async () => (await timeout()) === 400_000);
  child.kill();
  await ended;
  await text("rm", "brief");
});

test("run --tty opens a shell in a sandbox that goes with it", async () => {
  const { type, printed, status } = await open("run --tty");
  await printed(/\$ $/);
  type("test -t 0 && exit 8\r");
  assert.equal(await status(), 8);
  assert.equal(await text("ls", "-q"), "box");
});

test("over HTTPS it trusts the CAs in SSL_CERT_FILE, and no others", async (context) => {
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => join(server.home, name));
  const options = `-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -days 2
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE`;
  await succeed(["openssl", "req", ...options.split(/\s+/), "-keyout", key, "-out", cert]);
  const listener = tls.createServer({ key: fs.readFileSync(key), cert: fs.readFileSync(cert) });
  const FORKYARD_URL = `https://127.0.0.1:${await proxyTo(context, server, { listener })}`;
  const trusting = commandLineOf(server, { env: { FORKYARD_URL, SSL_CERT_FILE: cert } });
  assert.equal(await trusting.text("shell", "box", "echo", "secure"), "secure");
  await commandLineOf(server, { env: { FORKYARD_URL } }).fails(
    ["shell", "box"],
    125,
    /SSL_CERT_FILE.*certificate/,
  );
});
