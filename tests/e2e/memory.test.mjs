// Snapshots that keep memory: processes carry on in forks, after a stop, and from a template.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { apiOf, keptSnapshots, times } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { outputOf, runIn, waitFor } from "./support/commands.mjs";
import { sandboxProcesses } from "./support/host.mjs";
import {
  GVISOR,
  INTERPRETER,
  MEMORY,
  PORT,
  createThinking,
  tell,
  think,
  thoughtOf,
} from "./support/memory.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { gate, shell } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer({ flags: ENGINE_FLAGS });
const api = apiOf(server);
const forkyard = commandLineOf(server);

const hasInterpreter = async (session) => (await runIn(server, session.id, "pgrep -xc python3; :")) === "1";

test("each fork has its source's processes, and goes its own way", async () => {
  const { session } = await createThinking(server, "source", "shared");
  const { forks } = await api.forks("source", { names: ["one", "two"], ...MEMORY });
  assert.partialDeepStrictEqual(forks, [{ session: { restored: true } }, { session: { restored: true } }]);
  for (const fork of forks) await tell(server, fork.session.id, `thought += " by ${fork.sandbox.name}"`);
  assert.deepEqual(await Promise.all(["source", "one", "two"].map((name) => thoughtOf(server, name))), [
    "shared",
    "shared by one",
    "shared by two",
  ]);
  assert.equal((await api.get("source")).session.id, session.id);

  const grandchild = await Sandbox.fork({ sourceSandbox: "one", ...MEMORY });
  assert.equal(await thoughtOf(server, grandchild.name), "shared by one");
  assert.equal(await shell(grandchild, "sudo id -u"), "0");
});

test("memory and files are of one instant", async () => {
  const { session } = await createThinking(server, "source", "");
  const count = `
import threading
count, file = 0, os.open("count", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def run():
    global count
    while thought == "": os.write(file, b"%d\\n" % count); count += 1
counter = threading.Thread(target=run); counter.start()`;
  await tell(server, session.id, count);
  const check = `thought = "enough"; counter.join()
reply = count > 0 and open("count").read().split() == [str(number) for number in range(count)]`;
  for (const name of ["one", "two", "three"]) {
    const fork = await api.fork("source", { name, ...MEMORY });
    assert.equal(await tell(server, fork.session.id, check), true);
  }
  assert.equal(await tell(server, session.id, check), true);
});

test("a command that is printing carries on in each fork, with its output whole from any offset", async () => {
  const { session } = await api.create({ ...GVISOR, name: "source" });
  const script = `n=0; until [ -e /tmp/gate ]; do echo $((n++)); sleep 0.002; done; echo last $n; read -r word; echo $word; exit 3`;
  const { command } = await api.run(session.id, { command: "bash", args: ["-c", script], attachStdin: true });
  const { command: over } = await api.run(session.id, { command: "true" });
  await waitFor(server, session.id, over.id);
  const { forks } = await api.forks("source", { count: 2, ...MEMORY });

  for (const { id } of [session, ...forks.map((fork) => fork.session)]) {
    if (id !== session.id) {
      const [carried, ...others] = (await api.commands(id)).commands;
      assert.partialDeepStrictEqual(carried, { continues: command.id, args: ["-c", script], exitCode: null });
      assert.deepEqual(others, []);
    }
    await api.write(id, "/tmp/gate", "");
    const json = { data: Buffer.from(`${id}\n`).toString("base64") };
    await server.call("POST", `/v2/sandboxes/sessions/${id}/cmd/${command.id}/stdin`, { json });
    assert.equal((await waitFor(server, id, command.id)).exitCode, 3);

    const output = await outputOf(server, id, command.id);
    const count = Number(/last (\d+)/.exec(output)[1]);
    assert.equal(output, [...Array(count).keys(), `last ${count}`, id, ""].join("\n"));
    await assertSameFromEachOffset(id, command.id, output);
  }
});

async function assertSameFromEachOffset(sessionId, commandId, output) {
  const path = `/forkyard/v1/sessions/${sessionId}/commands/${commandId}/output`;
  for (const offset of [0, 1, 5, output.length >> 1, output.length - 1, output.length]) {
    const { text } = await server.request("GET", path, { query: { offset } });
    const pieces = text
      .trimEnd()
      .split("\n")
      .map((line) => atob(JSON.parse(line).data ?? ""));
    assert.equal(pieces.join(""), output.slice(offset));
  }
}

test("a file that was taken out of an epoll set does not come back in a fork", async () => {
  const { session } = await createThinking(server, "source", "");
  const remove = `
import select
poll, pipes = select.epoll(), [os.pipe() for _ in range(3)]
for reader, writer in pipes: os.write(writer, b"x"); poll.register(reader, select.EPOLLIN | select.EPOLLET)
poll.poll(0)
for reader, _ in pipes[::2]: poll.unregister(reader)
os.read(pipes[1][0], 1)`;
  assert.equal(await tell(server, session.id, remove), null);
  const fork = await api.fork("source", MEMORY);
  const ask = `os.write(pipes[1][1], b"x"); reply = [number - pipes[1][0] for number, _ in poll.poll(0)]`;
  assert.deepEqual(await tell(server, fork.session.id, ask), [0]);
});

test("forks repeat a program's random state, and are told that they are forks", async () => {
  const { session } = await createThinking(server, "source", "");
  const watch = `
import threading
instance = lambda: open("/dev/forkyard-instance").read()
born_as = instance(); random.seed()`;
  await tell(server, session.id, watch);
  const watcher = `require("fs").watch("/dev/forkyard-instance", () => process.exit(5)); require("fs").writeFileSync("/tmp/watching", "")`;
  const { command } = await api.run(session.id, { command: "node", args: ["-e", watcher] });
  await runIn(server, session.id, gate("watching"));

  const { forks } = await api.forks("source", { count: 2, ...MEMORY });
  const ask = "reply = [random.random(), os.urandom(16).hex(), instance(), instance() != born_as]";
  const replies = await Promise.all(
    [session, ...forks.map((fork) => fork.session)].map(({ id }) => tell(server, id, ask)),
  );
  const kinds = (place) => new Set(replies.map((reply) => reply[place])).size;
  assert.deepEqual([kinds(0), kinds(1), kinds(2)], [1, 3, 3]);
  assert.deepEqual(
    replies.map((reply) => reply[3]),
    [false, true, true],
  );
  assert.equal((await waitFor(server, forks[0].session.id, command.id)).exitCode, 5);
  assert.equal((await api.command(session.id, command.id)).command.exitCode, null);
});

test("a sandbox that is stopped with its memory holds no process, and carries on when the server is back", async () => {
  const { session, command } = await createThinking(server, "sleeper", "kept");
  await tell(server, session.id, "print('before')");
  const { snapshot } = await api.stop(session.id, MEMORY);
  assert.ok(snapshot.memoryBytes > 0);
  await untilEqual(() => sandboxProcesses(server), []);
  await assertVolumesMatchRecords(server);
  await server.down();
  await server.start();

  // The SDK resumes it unasked.
  const sandbox = await Sandbox.get({ name: "sleeper" });
  assert.equal(
    await shell(sandbox, `curl -sd 'print("after"); reply = thought' 127.0.0.1:${PORT}`),
    '"kept"',
  );
  const explain = (query) => server.call("GET", "/forkyard/v1/sandboxes/sleeper/explanation", { query });
  assert.equal((await explain()).cause, "none");
  assert.match((await explain({ commandId: command.id })).inference, /can carry on/);
  const carried = await sandbox.getCommand(command.id);
  await carried.kill("SIGKILL");
  assert.equal(await carried.stdout(), "before\nafter\n");

  // Its next stop keeps files alone, and it must not go back to the older memory.
  await sandbox.stop();
  assert.equal(await hasInterpreter((await api.resume("sleeper")).session), false);
});

test("a checkpoint can be gone back to, with its memory or without", async () => {
  const { session } = await createThinking(server, "busy", "earlier");
  const { snapshot } = await api.checkpoint("busy", MEMORY);
  await think(server, session.id, "later");
  await api.rollback("busy", snapshot.id);
  assert.equal(await thoughtOf(server, "busy"), "earlier");

  const source = { type: "snapshot", snapshotId: snapshot.id };
  await api.create({ name: "whole", source });
  assert.equal(await thoughtOf(server, "whole"), "earlier");
  assert.equal(await hasInterpreter((await api.create({ source, __memory: false })).session), false);
  const { session: plain } = await api.rollback("busy", snapshot.id, { __memory: false });
  assert.equal(await hasInterpreter(plain), false);
  await api.stop(plain.id);
  assertRefusal(
    await api.attempt.rollback("busy", snapshot.id, { __memory: false }),
    400,
    "bad_request",
    "when you resume",
  );
});

test("a paused sandbox's memory is saved, and it stays paused", async () => {
  await createThinking(server, "source", "asleep");
  await api.pause("source");
  await api.fork("source", { name: "fork", ...MEMORY });
  assert.ok((await api.get("source")).session.pausedAt);
  assert.equal(await thoughtOf(server, "fork"), "asleep");
  await api.stop((await api.get("source")).session.id, MEMORY);
  assert.equal(await thoughtOf(server, "source"), "asleep");
});

test("a service carries on instead of starting again, and is still restarted when it dies", async () => {
  const __services = [{ name: "python", ...INTERPRETER, port: PORT }];
  const { session } = await api.create({ ...GVISOR, name: "source", __services });
  const serviceOf = (name, restarts) =>
    until("the service", async () =>
      (await api.services(name)).services.find((it) => it.state === "running" && it.restarts === restarts),
    );
  await serviceOf("source", 0);
  await think(server, session.id, "serving");
  const fork = await api.fork("source", { name: "fork", ...MEMORY });
  await serviceOf("fork", 0);
  assert.equal(await thoughtOf(server, "fork"), "serving");
  assert.equal(await hasInterpreter(fork.session), true);

  await runIn(server, fork.session.id, "pkill -x python3");
  await serviceOf("fork", 1);
  assert.match(await thoughtOf(server, "fork"), /NameError/);
});

test("calls that come while memory is being saved wait, and none fails", async () => {
  const { session } = await createThinking(server, "busy", 0);
  let saving = true;
  const callers = times(3, async (number) => {
    let calls = 0;
    for (; saving; calls++) {
      await api.write(session.id, `/tmp/${number}`, `${calls}`);
      assert.equal(await runIn(server, session.id, `cat /tmp/${number}`), `${calls}`);
    }
    return calls;
  });
  const forks = [];
  for (let round = 0; round < 4; round++) forks.push(await api.fork("busy", MEMORY));
  saving = false;
  assert.ok(Math.min(...(await callers)) > 0);
  for (const { sandbox } of forks) assert.equal(await thoughtOf(server, sandbox.name), 0);
});

test("the command line forks, checkpoints and stops with memory, and warns of repeated random state", async () => {
  const { session } = await createThinking(server, "source", "first");
  assert.match(await forkyard.text("fork", "--help"), /--memory\s+.*random numbers/);
  await forkyard.text("fork", "source", "--memory", "--name", "fork");
  assert.equal(await thoughtOf(server, "fork"), "first");

  await forkyard.text("checkpoint", "source", "--memory");
  const [checkpoint] = await keptSnapshots(server, "source");
  await think(server, session.id, "second");
  await forkyard.text("stop", "source", "--memory");
  await forkyard.text("resume", "source");
  assert.equal(await thoughtOf(server, "source"), "second");
  await forkyard.text("rollback", "source", checkpoint.id);
  assert.equal(await thoughtOf(server, "source"), "first");

  await forkyard.text("stop", "source", "--memory");
  await forkyard.text("resume", "source", "--no-memory");
  assert.equal(await hasInterpreter((await api.get("source")).session), false);
});

test("a template that is built with memory gives sandboxes whose services are running already", async () => {
  const json = {
    sandbox: {
      ...GVISOR,
      env: { GREETING: "hello" },
      __services: [{ name: "python", ...INTERPRETER, port: PORT }],
    },
    steps: [{ command: "touch", args: ["built"] }],
    ...MEMORY,
  };
  const { snapshotId } = (await api.putTemplate("warm", json)).template;
  const source = { type: "snapshot", snapshotId };
  const sessions = await times(2, async () => (await api.create({ source })).session);
  const ask = "reply = [os.getpid(), random.random(), os.environ['GREETING'], os.path.exists('built')]";
  const [first, second] = await Promise.all(sessions.map(({ id }) => tell(server, id, ask)));
  assert.deepEqual([first, first.slice(2)], [second, ["hello", true]]);

  const env = { GREETING: "other" };
  assertRefusal(
    await api.attempt.create({ source, env }),
    409,
    "memory_not_restored",
    /GREETING.*__memory: true/,
  );
  await forkyard.text("create", "mixed", "--template", "warm", "--env", "GREETING=other", "--with-memory");
  const { session } = await api.get("mixed");
  const greetings = [
    await tell(server, session.id, "reply = os.environ['GREETING']"),
    await runIn(server, session.id, "echo $GREETING"),
  ];
  assert.deepEqual(greetings, ["hello", "other"]);
});

test("what cannot keep memory refuses by name, and runs on", async () => {
  const { session } = await api.create({ name: "plain", __engine: "container" });
  const attempts = [
    api.attempt.fork("plain", MEMORY),
    api.attempt.forks("plain", { count: 2, ...MEMORY }),
    api.attempt.checkpoint("plain", MEMORY),
    api.attempt.snapshot(session.id, MEMORY),
    api.attempt.stop(session.id, MEMORY),
    api.attempt.putTemplate("cold", { steps: [{ command: "true" }], ...MEMORY }),
  ];
  for (const reply of await Promise.all(attempts)) assertRefusal(reply, 400, "not_supported", "`container`");
  assertRefusal(
    await api.attempt.forks("plain", { live: false, ...MEMORY }),
    400,
    "bad_request",
    "always live",
  );
  assert.equal(await runIn(server, session.id, "echo on"), "on");
  assert.deepEqual(await keptSnapshots(server), []);

  const { snapshot } = await api.stop(session.id);
  const source = { type: "snapshot", snapshotId: snapshot.id };
  assertRefusal(
    await api.attempt.create({ source, ...MEMORY }),
    400,
    "bad_request",
    "no snapshot that has memory",
  );
  assertRefusal(await api.attempt.fork("plain", MEMORY), 400, "bad_request", /memory/);
});
