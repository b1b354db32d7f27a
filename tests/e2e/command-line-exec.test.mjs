// `exec`, `run` and `logs`: bytes, input, signals and exit codes pass through, whatever the connection does.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";

import { sha256 } from "./support/archives.mjs";
import { commandLineOf, proxyTo } from "./support/command-line.mjs";
import { until } from "./support/poll.mjs";
import { gate } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer({ flags: ["--output-limit", "32MiB"] });
const { attempt, bash, begin, fails, feed, json, text } = commandLineOf(server);
await text("create", "box", "--timeout", "1h");

const sh = (script) => ["exec", "box", "sh", "-c", script];
const names = async () => (await server.listSandboxes()).map(({ name }) => name);
const untilGone = (name) =>
  until(
    `${name} to end`,
    async () => (await attempt(...sh(`grep -qx ${name} /proc/[0-9]*/comm`))).status !== 0,
  );

test("any bytes pass in, and out on both streams, with the exit code", async () => {
  const input = randomBytes(1_500_000);
  const { status, bytes } = await feed(input, ...sh("tee /tmp/copy; cat /tmp/copy >&2; exit 7"));
  assert.deepEqual([status, ...bytes.map(sha256)], [7, sha256(input), sha256(input)]);
});

test("what follows the program is its own, and options come before it", async () => {
  assert.equal(
    await text("exec", "box", "echo", "--json", "-d", "--", "a  b", "$HOME"),
    "--json -d -- a  b $HOME",
  );
  const script = 'echo "$(id -u) $PWD $A $FORKYARD_URL"';
  const options = ["--sudo", "-w", "/etc", "-e", "A=1=2", "-e", "FORKYARD_URL"];
  assert.equal(await text("exec", "box", ...options, "--", "sh", "-c", script), `0 /etc 1=2 ${server.url}`);
});

test("input flows while the command runs, and need not be read", async () => {
  const talk = begin(...sh('read line; echo "got $line"; read line'));
  talk.type("one\n");
  await talk.printed(/got one/);
  talk.type("two\n");
  assert.equal((await talk.ended).status, 0);
  const script = "yes | forkyard exec box head -1; echo kept | { forkyard exec -n box cat; cat; }";
  const { stdout, stderr } = await bash(script).ended;
  assert.deepEqual([stdout, stderr], ["y\nkept\n", ""]);
});

test("--json gives the bytes in base 64, and then the command", async () => {
  const { status, stdout } = await attempt("--json", ...sh(String.raw`printf '\377' >&2; exit 3`));
  const [output, { command }] = stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  assert.deepEqual([status, output, command.exitCode], [3, { stream: "stderr", data: "/w==" }, 3]);
});

test("its own failures have their own status, and say what to do", async () => {
  await fails(["exec", "box", "no-such-program"], 127, /no-such-program/);
  await fails(["exec", "missing", "true"], 125, /missing.*forkyard ls/);
  await fails(["exec", "box", "-e", "NOT_SET", "true"], 125, /NOT_SET=VALUE/);
  await fails(["exec", "box"], 2, /COMMAND/);
  await fails(["exec", "box", "--timeout", "50ms", "sleep", "600"], 137, /--timeout/);
  await fails(["run", "--image", "missing", "true"], 125, /forkyard image import/);
});

test("signals reach the command, which decides what they mean", async () => {
  const traps = ["HUP", "INT", "QUIT", "USR1", "USR2"].map((name) => `trap 'echo ${name}' ${name}`);
  const script = `${traps.join("; ")}; trap 'exit 9' TERM; echo ready; ${gate("never")}`;
  const { child, printed, ended } = begin(...sh(script));
  await printed(/ready/);
  for (const name of ["HUP", "INT", "QUIT", "USR1", "USR2"]) {
    child.kill(`SIG${name}`);
    await printed(new RegExp(name));
  }
  child.kill("SIGTERM");
  assert.equal((await ended).status, 9);
});

test("a second Ctrl-C kills, and under nohup a hangup is ignored", async () => {
  const script = `trap 'echo HUP' HUP; trap 'echo INT' INT; echo ready; ${gate("never")}`;
  const { child, printed, ended } = bash(`exec nohup "$FORKYARD_BIN" exec box sh -c "${script}"`);
  await printed(/ready/);
  child.kill("SIGHUP");
  child.kill("SIGINT");
  await printed(/INT/);
  child.kill("SIGINT");
  const { status, stdout } = await ended;
  assert.deepEqual([status, stdout], [137, "ready\nINT\n"]);
});

test("a closed pipe ends it quietly, and the command too", async () => {
  const script = `forkyard exec box sh -c 'cp /bin/sh /tmp/ticker; /tmp/ticker -c "while echo tick; do sleep 0.05; done"; :' | head -1
    echo "\${PIPESTATUS[0]}"
    for words in ls 'completions bash' 'logs box' '--json stop missing'; do forkyard $words | true; done`;
  const { stdout, stderr } = await bash(script).ended;
  assert.deepEqual([stdout, stderr], ["tick\n141\n", ""]);
  await untilGone("ticker");
});

test("lost replies and cut streams neither repeat nor lose anything", async (context) => {
  const lost = new Set();
  let streamed = 0;
  let streamCuts = 0;
  const cuts = (request, bytes) => {
    if (request.includes("/output")) {
      streamed += bytes.length;
      if (streamed < 300_000) return false;
      [streamed, streamCuts] = [0, streamCuts + 1];
      return true;
    }
    return !lost.has(request) && lost.add(request);
  };
  const port = await proxyTo(context, server, { cuts });
  const flaky = commandLineOf(server, { env: { FORKYARD_URL: `http://127.0.0.1:${port}` } });
  const input = randomBytes(600_000);
  const { status, bytes } = await flaky.feed(input, ...sh("echo >>/tmp/runs; cat; wc -l </tmp/runs >&2"));
  assert.deepEqual([status, sha256(bytes[0]), String(bytes[1])], [0, sha256(input), "1\n"]);
  assert.ok(streamCuts > 0);
  assert.equal(await flaky.text("run", "echo", "once"), "once");
  assert.deepEqual(await names(), ["box"]);
});

test("it carries on across a restart of the server", async () => {
  const { type, printed, ended } = begin(...sh('echo before; read line; echo "$line"; exit 5'));
  await printed(/before/);
  await server.kill("SIGKILL");
  type("after\n");
  await server.start();
  const { status, stdout } = await ended;
  assert.deepEqual([status, stdout], [5, "before\nafter\n"]);
});

test("logs prints what there is, follows, and lists", async () => {
  const id = await text("exec", "-d", "box", "sh", "-c", `printf '一\x1b[2J\n'; ${gate("go")}; echo last`);
  const follower = begin("logs", "-f", "box");
  await follower.printed(/一/);
  assert.equal(await text("logs", "box"), "一\x1b[2J");
  const [, row] = (await text("logs", "box", "--list")).split("\n");
  assert.match(row, new RegExp(String.raw`^${id} .* running +sh -c printf '一\\x1b\[2J\\x0a'; until`));
  await text(...sh("touch /tmp/go"));
  assert.equal((await follower.ended).stdout, "一\x1b[2J\nlast\n");
  await fails(["logs", "box", "cmd_missing"], 1, /--list/);
});

test("a stop under a command is a failure; the next one resumes, and old logs stay", async () => {
  const { printed, ended } = begin(...sh("echo kept | tee note; sleep 600"));
  await printed(/kept/);
  const [{ id }] = (await json("logs", "box", "--list")).commands;
  await text("stop", "box");
  const { status, stderr } = await ended;
  assert.match(stderr, /the sandbox was stopped/);
  assert.equal(status, 125);
  assert.equal(await text("exec", "box", "cat", "note"), "kept");
  assert.equal(await text("logs", "box", id), "kept");
});

test("output that was dropped is never a success", async (context) => {
  await server.restart({ flags: ["--output-limit", "100KiB"] });
  context.after(() => server.restart({ flags: [] }));
  await fails(["run", "head", "-c", "1M", "/dev/zero"], 125, /exited with 0.*dropped.*forkyard cp/);
});

test("run removes its sandbox, however it ends", async () => {
  const { status, stdout } = await feed("in", "run", "-e", "A=out", "sh", "-c", 'cat; echo " $A"; exit 4');
  assert.deepEqual([status, stdout], [4, "in out\n"]);
  await fails(["run", "no-such-program"], 127, /no-such-program/);
  await fails(["run", "--timeout", "1s", "sleep", "600"], 125, /timeout|stopped/);
  await fails(["run", "--name", "box", "true"], 125, /already exists/);
  for (const [signal, expected] of Object.entries({ SIGINT: 130, SIGTERM: 143 })) {
    const { child, printed, ended } = begin("run", "sh", "-c", "echo ready; exec sleep 600");
    await printed(/ready/);
    child.kill(signal);
    assert.equal((await ended).status, expected);
  }
  assert.deepEqual(await names(), ["box"]);
});

test("Ctrl-C while run's sandbox is being made removes it too", async (context) => {
  let interrupted = false;
  // The lost reply keeps the client from knowing of its sandbox until well after the signal.
  const cuts = () => !interrupted && (interrupted = running.child.kill("SIGINT"));
  const port = await proxyTo(context, server, { cuts });
  const running = commandLineOf(server, { env: { FORKYARD_URL: `http://127.0.0.1:${port}` } }).begin(
    "run",
    "echo",
    "ran",
  );
  const { status, stdout } = await running.ended;
  assert.deepEqual([status, stdout, await names()], [130, "", ["box"]]);
});
