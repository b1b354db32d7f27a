// Terminals, frame for frame as Vercel's clients expect them.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";

import { Terminal } from "./ingress/terminal.mjs";
import { visit } from "./ingress/visitor.mjs";
import { times } from "./support/api.mjs";
import { sha256 } from "./support/archives.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, createSandbox, gate, openGate, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { newHolder } from "./support/teams.mjs";

const MAX_TERMINALS = 64;

const server = await startServer();
const sandbox = await createSandbox(test, server, { env: { KEPT: "sandbox", REPLACED: "sandbox" } });

const ticketFor = (target) => server.call("POST", `${sessionPath(target)}/interactive`, { json: {} });
const open = async (start, target = sandbox) => Terminal.open(await ticketFor(target), start);
const bash = (script, start, target) => open({ command: "bash", args: ["-c", script], ...start }, target);
const succeeds = async (script) => (await attempt(sandbox, script)).exitCode === 0;

test("output is binary, the exit is the one text frame, and the server closes", async () => {
  const terminal = await bash("echo out; echo err >&2; exit 7");
  assert.deepEqual(await terminal.end(), { output: "out\r\nerr\r\n", code: 7 });
  assert.deepEqual(
    terminal.frames.filter((frame) => !Buffer.isBuffer(frame)),
    [{ type: "exit", code: 7 }],
  );
  assert.equal(await terminal.closed, 1000);
});

test("the program has a controlling terminal of its user's, and a command's environment and limits", async () => {
  const script = 'echo $KEPT $REPLACED $PWD $(stty size </dev/tty) $(stat -c %U "$(tty)") $(id -un)';
  const terminal = await bash(script, { env: ["REPLACED=a=b"], cwd: "/tmp", cols: 132, rows: 43 });
  assert.equal((await terminal.end()).output, "sandbox a=b /tmp 43 132 vercel-sandbox vercel-sandbox\r\n");

  const groups = (text) =>
    text
      .replaceAll("\r", "")
      .replaceAll(/command-\d+/g, "command")
      .trim();
  const { output } = await (await bash("cat /proc/self/cgroup")).end();
  assert.match(output, /work\/command-\d+/);
  assert.equal(groups(output), groups(await shell(sandbox, "cat /proc/self/cgroup")));
});

test("the size is 80 by 24 unless given, and a resize signals the program", async () => {
  const terminal = await bash(`trap 'stty size; exit' WINCH; stty size; ${gate("never")}`, { cwd: null });
  await terminal.shows("24 80");
  terminal.send({ type: "resize", cols: 100, rows: 30 });
  assert.equal((await terminal.end()).output, "24 80\r\n30 100\r\n");
});

test("a shell has job control and sudo, and death by a signal is 128 plus its number", async () => {
  const terminal = await open({ command: "bash", args: ["--norc"], env: ["TERM=dumb"] });
  terminal.type("sh -c 'echo sleep$((0)); exec sleep infinity'\r");
  await terminal.shows("sleep0");
  terminal.type("\x03");
  await until("the job to end", async () => !(await succeeds("pgrep -x sleep")));
  terminal.type("echo status $? uid $(sudo id -u)\r");
  await terminal.shows("status 130 uid 0");
  terminal.type("kill -KILL $$\r");
  assert.equal((await terminal.end()).code, 137);
});

test("every byte gets through, in both directions, when each side is slow in turn", async () => {
  const bytes = randomBytes(3 << 20);
  const terminal = await bash(
    `stty raw -echo; printf '>'; ${gate("read")}; head -c ${bytes.length} >/tmp/in; cat /tmp/in`,
  );
  await terminal.shows(">");
  terminal.type(bytes);
  terminal.socket.pause();
  await openGate(sandbox, "read");
  await until("the input to be stored", () => succeeds(`test $(stat -c %s /tmp/in) = ${bytes.length}`));
  terminal.socket.resume();
  assert.equal((await terminal.end()).code, 0);
  assert.equal(sha256(terminal.bytes.subarray(1)), sha256(bytes));
});

test("a client that does not read holds up its own program, and nothing else", async () => {
  const terminal = await open({ command: "yes" });
  await terminal.shows("y");
  terminal.socket.pause();
  const written = () => shell(sandbox, "grep wchar /proc/$(pgrep -x yes)/io; sleep 0.2");
  await until("the program to block", async () => (await written()) === (await written()));
  assert.equal((await (await bash("echo beside")).end()).output, "beside\r\n");
  terminal.socket.terminate();
  await until("the program to be hung up", async () => !(await succeeds("pgrep -x yes")));
});

test("the exit does not wait for a child that keeps the terminal", async () => {
  const { output, code } = await (await bash("trap '' HUP; sleep 600 & echo $!")).end();
  assert.equal(code, 0);
  await shell(sandbox, `kill ${Number(output)}`);
});

test("a disconnect hangs the program up, even behind unread input, and nohup outlives it", async () => {
  const terminal = await bash(
    `stty raw -echo; nohup sleep 601 &>/dev/null & trap 'touch /tmp/hung-up; exit' HUP
    until pgrep -xf 'sleep 601' >/dev/null; do :; done; echo ready; ${gate("never")}`,
  );
  await terminal.shows("ready");
  terminal.type(Buffer.alloc(128 << 10, "x"));
  terminal.socket.close();
  await until("the hang-up", () => succeeds("test -e /tmp/hung-up"));
  await shell(sandbox, "pkill -xf 'sleep 601'");
});

test("a terminal that cannot start says why, and never reads as a success", async () => {
  const start = (fields) => JSON.stringify({ type: "start", command: "true", ...fields });
  for (const [message, code, why] of [
    [start({ command: "missing\x1b[2J" }), 127, /cannot execute missing.+No such file/],
    [start({ cwd: "/missing" }), 255, /cwd \/missing/],
    [start({ env: ["A=1", "hunter2"] }), 255, /`env\[1\]`/],
    [start({ cols: -1 }), 255, /-1/],
    [start({ sudo: true }), 255, /unknown field `sudo`/],
    [start({ args: ["x".repeat(200_000)] }), 255, /`args\[0\]`/],
    ["not JSON", 255, /not a JSON object/],
    [Buffer.from("ls\r"), 255, /first message must be a `start`/],
  ]) {
    const terminal = await open();
    terminal.socket.send(message);
    const end = await terminal.end();
    assert.equal(end.code, code, end.output);
    assert.match(end.output, why);
    assert.ok(!end.output.includes("\x1b") && !end.output.includes("hunter2"));
  }
});

test("a message over 4 MiB ends its terminal", async () => {
  const terminal = await open({ command: "cat" });
  terminal.socket.on("error", () => {});
  terminal.type(Buffer.alloc((4 << 20) + 1));
  assert.notEqual((await terminal.end()).code, 0);
});

test("the address is the one by which the caller came, and its health check is open", async () => {
  const path = `/forkyard/v1/sessions/${sandbox.currentSession().sessionId}/terminal`;
  for (const [host, origin] of [
    [`127.0.0.1:${server.port}`, `ws://127.0.0.1:${server.port}`],
    ["forkyard.localhost:8000", "ws://forkyard.localhost:8000"],
    ["api.vercel.com", "wss://api.vercel.com"],
  ]) {
    const headers = { host, authorization: `Bearer ${server.token}` };
    const reply = await visit(`${server.url}/api${sessionPath(sandbox)}/interactive`, { body: "", headers });
    assert.equal(JSON.parse(reply.text).url, origin + path);
    assert.equal((await visit(`${server.url}/health`, { headers: { host } })).status, 200);
  }
});

test("a token opens only its own session's terminals, dies with it, and is not logged", async (context) => {
  const other = await createSandbox(context, server);
  const [own, others] = [await ticketFor(sandbox), await ticketFor(other)];
  for (const token of [others.token, `9${own.token}`, own.token.slice(0, -1), server.token, ""]) {
    await assert.rejects(Terminal.open({ url: own.url, token }), /403/);
  }
  assertRefusal(await server.request("GET", sessionPath(sandbox), { token: own.token }), 403, "forbidden");
  const keyless = await server.request("POST", `${sessionPath(sandbox)}/interactive`, { token: null });
  assertRefusal(keyless, 401, "unauthorized");

  const terminal = await bash("echo ready; sleep infinity", {}, other);
  await terminal.shows("ready");
  const stopped = sessionPath(other);
  await other.stop();
  assert.equal((await terminal.end()).code, 137);
  assertRefusal(await server.request("POST", `${stopped}/interactive`), 410, "sandbox_stopped");
  await shell(other, "true");
  assert.equal((await (await bash("exit 3", {}, other)).end()).code, 3);
  await assert.rejects(Terminal.open(others), /403/);
  assert.ok(![own, others].some(({ token }) => server.log.includes(token)));
});

test("revoking a key ends its terminals and its tokens, and no others", async () => {
  const holder = await newHolder(server, "run");
  const ticket = await holder.call("POST", `${sessionPath(sandbox)}/interactive`);
  const [revoked, kept] = [await Terminal.open(ticket, { command: "cat" }), await open({ command: "cat" })];
  await server.call("DELETE", `/forkyard/v1/keys/${holder.key.id}`);
  assert.deepEqual(await revoked.end(), { output: "forkyard: The key has been revoked.\r\n", code: 255 });
  await assert.rejects(Terminal.open(ticket), /403/);
  kept.type("\x04");
  assert.equal((await kept.end()).code, 0);
});

test("a session's terminals are capped, and a closed one gives its place back", async (context) => {
  const ticket = await ticketFor(await createSandbox(context, server));
  const terminals = await times(MAX_TERMINALS, () => Terminal.open(ticket, { command: "cat" }));
  await assert.rejects(Terminal.open(ticket), /400/);
  assert.equal((await (await bash("true")).end()).code, 0);
  for (const terminal of terminals) terminal.type("\x04");
  for (const terminal of terminals) assert.equal((await terminal.end()).code, 0);
  (await until("a place to be free", () => Terminal.open(ticket).catch(() => false))).socket.close();
});

test("a restart of the server hangs terminals up", async () => {
  const terminal = await bash(`trap 'touch /tmp/restarted; exit' HUP; echo ready; ${gate("never")}`);
  await terminal.shows("ready");
  await server.restart({ signal: "SIGKILL" });
  assert.equal((await terminal.end()).code, undefined);
  assert.equal((await (await bash(gate("restarted"))).end()).code, 0);
});
