// What every engine must do. Tests share one sandbox where they can, since an emulated one starts slowly.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { release } from "node:os";
import test from "node:test";

import { Drive, Sandbox } from "sandbox-5";

import { installApp, startApp } from "../ingress/guest.mjs";
import { Terminal } from "../ingress/terminal.mjs";
import { assertEchoes } from "../ingress/visitor.mjs";
import { OFFLINE, ONLINE, assertOutcomes } from "../network/client.mjs";
import { ANSWERED } from "../network/console.mjs";
import { startEgress, withToken } from "../network/egress.mjs";
import { apiOf } from "../support/api.mjs";
import { sha256 } from "../support/archives.mjs";
import { isAlive, isFrozen, limitsOf, sandboxProcesses, statusOf } from "../support/host.mjs";

import { HASH_LINK } from "../support/inspect.mjs";
import { until } from "../support/poll.mjs";
import { rejectsWith } from "../support/refusals.mjs";
import {
  attempt,
  detach,
  gate,
  openGate,
  recordOf,
  sessionPath,
  shell,
  untilPrinted,
} from "../support/sandboxes.mjs";
import "../support/unprepared.mjs";
import { ENGINE_FLAGS, traitsOf } from "./engine.mjs";

const MIB = 1024 * 1024;
const [MEMORY, PROCESSES, DISK] = [256 * MIB, 64, 64 * MIB];

/** Call it once, at the top of a file. Snapshots are exchanged with each of `others`. */
export async function testEngine(engine, others) {
  const traits = traitsOf(engine);
  const { server, sites, guestIn } = await startEgress([
    ...ENGINE_FLAGS,
    ...["--memory-per-vcpu", `${MEMORY}B`, "--max-processes", `${PROCESSES}`, "--disk-limit", `${DISK}B`],
  ]);
  const api = apiOf(server);
  const settings = { timeout: 3_600_000, resources: { vcpus: 1 }, __engine: engine };

  async function create(context, params) {
    const sandbox = await Sandbox.create({ ...settings, ...params });
    context.after(() => server.running && server.deleteSandbox(sandbox.name));
    return sandbox;
  }

  function explain({ name }, { cmdId }) {
    return server.call("GET", `/forkyard/v1/sandboxes/${name}/explanation`, { query: { commandId: cmdId } });
  }

  const sandbox = await create(test, { ports: [3000] });
  const session = sandbox.currentSession();

  test("the sandbox says which engine it has, and whose kernel that is", async () => {
    const reply = await api.get(sandbox.name);
    assert.deepEqual([reply.sandbox.engine, reply.session.engine], [engine, engine]);
    assert.equal((await shell(session, "uname -r")) !== release(), traits.ownKernel);
    assert.equal(await shell(session, "echo $(hostname) $(nproc) $(id -un)"), "sandbox 1 ubuntu");
  });

  test("on the host, none of its processes has an id of the host's, or is outside its limits", async () => {
    const processes = await sandboxProcesses(server);
    assert.ok(processes.length > 0);
    for (const pid of processes) {
      const { Uid, Gid } = statusOf(pid);
      if (Uid === undefined) continue;
      assert.ok(Math.min(...`${Uid} ${Gid}`.split(/\s+/)) >= 2 ** 27, `${pid} has the ids ${Uid} ${Gid}`);
      const { cpus, memory, processes } = limitsOf(pid);
      assert.ok(
        cpus <= 1.5 && memory <= MEMORY + traits.extraMib * MIB && processes <= 512,
        `${pid} is not limited`,
      );
    }
  });

  test("commands give their output and status, and can reopen their streams", async () => {
    const ended = await attempt(session, "printf é; echo oops >/dev/stderr; exit 7");
    assert.partialDeepStrictEqual(ended, { exitCode: 7, stdout: "é", stderr: "oops\n" });
    const lines = await shell(session, "seq 300000");
    assert.equal(`${sha256(`${lines}\n`)}  -`, await shell(session, "seq 300000 | sha256sum"));
    await rejectsWith(session.runCommand("no-such-program"), 400, "executable_not_found");
    assert.equal(await shell(session, "node -p 6*7; python3 -c 'print(6*7)'"), "42\n42");
  });

  test("a signal or a timeout ends a command with its children, and the agent outlives `kill -1`", async () => {
    const killed = await detach(session, "sleep 901 & sleep 901 & echo started; wait");
    await untilPrinted(killed, "started");
    await killed.kill("SIGKILL");
    assert.equal((await killed.wait()).exitCode, 137);
    const late = await detach(session, "sleep 901 & wait", { timeoutMs: 1000 });
    await late.wait();
    assert.equal((await recordOf(server, late)).endReason, "command_timeout");
    await until("the children to end", async () => (await attempt(session, "pgrep -x sleep")).exitCode === 1);
    await attempt(session, "kill -PIPE 1; kill -TERM 1; kill -KILL -1", { sudo: true });
    assert.equal(await shell(session, "echo alive"), "alive");
  });

  test("files go in and out whole, and /tmp is on the same disk as the rest", async () => {
    const content = randomBytes(3 * MIB);
    await session.writeFiles([{ path: "deep/er/data", content, mode: 0o640 }]);
    assert.equal(await shell(session, "stat -c '%U %a' deep/er/data"), "ubuntu 640");
    assert.equal(
      await shell(session, "ln deep/er/data /tmp/link; sha256sum </tmp/link"),
      `${sha256(content)}  -`,
    );
    assert.deepEqual(await session.readFileToBuffer({ path: "/tmp/link" }), content);
    assert.equal(await session.readFileToBuffer({ path: "missing" }), null);
    await rejectsWith(session.writeFiles([{ path: "/etc/mine", content }]), 400, "file_error");
    await shell(session, "rm -r deep /tmp/link");
  });

  test("`sudo: true` is root, and so is the sudo program", async () => {
    assert.equal(await shell(session, "id -u", { sudo: true }), "0");
    assert.equal(await shell(session, "sudo id -u"), "0");
  });

  test("users are kept from each other's files, and the SDK can run as one", async () => {
    const writer = await sandbox.createUser("writer");
    await sandbox.createUser("reader");
    const as = (user, script) => attempt(session, `runuser -u ${user} -- sh -c '${script}'`, { sudo: true });
    assert.equal((await as("writer", "umask 077; echo mine >/tmp/private; whoami")).stdout, "writer\n");
    assert.match((await as("reader", "cat /tmp/private")).stderr, /Permission denied/);
    // The SDK does this with the sudo program.
    assert.equal((await attempt(writer, "cat /tmp/private")).stdout, "mine\n");
  });

  async function openTerminal(script) {
    const ticket = await server.call("POST", `${sessionPath(sandbox)}/interactive`, { json: {} });
    return Terminal.open(ticket, { command: "bash", args: ["-c", script], cols: 132, rows: 43 });
  }

  test("a terminal has input, an exit code and a size, whose change is signalled", async () => {
    const terminal = await openTerminal(`trap 'size=$(stty size)' WINCH; stty size; read -r line
      until [ "$size" ]; do sleep 0.05; done; echo got $line $size; exit 7`);
    await terminal.shows("43 132");
    terminal.type("typed\r");
    await terminal.shows("typed");
    terminal.send({ type: "resize", cols: 100, rows: 30 });
    const output = "43 132\r\ntyped\r\ngot typed 30 100\r\n";
    assert.deepEqual(await terminal.end(), { output, code: 7 });
  });

  test("Ctrl-C interrupts a terminal's program, and a disconnect hangs it up", async () => {
    const terminal = await openTerminal(
      `trap 'echo interrupted' INT; trap 'touch /tmp/hung-up; exit' HUP; echo ready; ${gate("never")}`,
    );
    await terminal.shows("ready");
    terminal.type("\x03");
    await terminal.shows("interrupted");
    terminal.socket.terminate();
    await shell(session, gate("hung-up"));
  });

  test("a preview carries requests and WebSockets to a server bound to localhost, which is listed", async () => {
    await installApp(session);
    const app = await startApp(server, session, [3000]);
    const { ports } = await server.call("GET", `/forkyard/v1/sessions/${session.sessionId}/ports`);
    assert.partialDeepStrictEqual(ports, [{ port: 3000 }]);
    const { processes } = await server.call("GET", `/forkyard/v1/sessions/${session.sessionId}/processes`);
    assert.partialDeepStrictEqual(processes, [{ user: "ubuntu", command: "node app.mjs 127.0.0.1 3000" }]);
    await assertEchoes(sandbox.domain(3000));
    await app.kill("SIGKILL");
  });

  test("the policy governs TCP, UDP and lookups, and a rule adds a header that the guest never has", async () => {
    await assertOutcomes(session, ONLINE);
    const guest = await guestIn(sandbox);
    await guest.setPolicy(withToken("planted"));
    await guest.expect({ "get(API)": ANSWERED, "look_up(WWW)": "lookup failed" });
    assert.equal(sites.request().headers.authorization, "planted");
    await guest.setPolicy({ mode: "deny-all" });
    await assertOutcomes(session, OFFLINE);
    await guest.setPolicy({ mode: "allow-all" });
  });

  test("a command and its output outlive a server that is killed", async () => {
    const command = await detach(session, `echo before; ${gate()}; seq 100000; exit 3`);
    await untilPrinted(command, "before");
    await server.restart({ signal: "SIGKILL" });
    await openGate(session);
    await server.restart({ signal: "SIGKILL" });
    assert.equal((await command.wait()).exitCode, 3);
    assert.equal(await command.stdout(), `before\n${await shell(session, "seq 100000")}\n`);
    await assertOutcomes(session, ONLINE);
  });

  test("a pause freezes it across a restart and a live fork, and the next call wakes it", async (context) => {
    const command = await detach(
      session,
      `echo -n before >/tmp/paused; echo ready; ${gate("woken")}; echo after`,
    );
    await untilPrinted(command, "ready");
    const processes = await sandboxProcesses(server);
    await api.pause(sandbox.name);
    await server.restart({ signal: "SIGKILL" });
    const fork = await api.fork(sandbox.name, { __live: true });
    context.after(() => server.deleteSandbox(fork.sandbox.name));
    assert.equal(await api.read(fork.session.id, "/tmp/paused"), "before");
    assert.deepEqual(
      processes.filter((pid) => isAlive(pid) && !isFrozen(pid)),
      [],
    );
    await openGate(session, "woken");
    assert.equal(await (await command.wait()).stdout(), "ready\nafter\n");
  });

  test("forks fail at the process limit, and the explanation says so", async () => {
    const bomb = `
import os
children = []
try:
    for _ in range(${2 * PROCESSES}): children.append(os.posix_spawn("/bin/sleep", ["sleep", "600"], {}))
finally:
    print(len(children))
    for child in children: os.kill(child, 9); os.waitpid(child, 0)`;
    const command = await session.runCommand("python3", ["-c", bomb]);
    const started = parseInt(await command.stdout());
    assert.ok(started <= PROCESSES && started > PROCESSES - 8, `${started} processes started`);
    const confidence = traits.countsForks ? "likely" : "possible";
    assert.partialDeepStrictEqual(await explain(sandbox, command), { cause: "process_limit", confidence });
  });

  test("writes fail at the disk limit, and the explanation says so", async () => {
    const { command, stderr } = await attempt(session, `head -c ${2 * DISK} /dev/urandom >fill`);
    assert.match(stderr, /Disk quota exceeded/);
    assert.equal((await explain(sandbox, command)).cause, "disk_full");
    await shell(session, "rm fill");
  });

  test("allocating past the memory limit ends the command, with the reason", async (context) => {
    const hog = await create(context);
    const first = hog.currentSession();
    await shell(first, `echo kept >note; python3 -c 'b"x" * ${MEMORY / 2}'`);
    const command = await first.runCommand("python3", ["-c", `b"x" * ${3 * MEMORY}`]);
    assert.partialDeepStrictEqual(await recordOf(server, command), { exitCode: 137, endReason: "memory" });
    assert.partialDeepStrictEqual(await explain(hog, command), { cause: "memory", confidence: "certain" });
    assert.equal(await shell(hog, "cat note"), "kept");
    const { stopReason } = (await api.session(first.sessionId)).session;
    assert.equal(stopReason, undefined);
    assert.equal(await shell(session, "echo unharmed"), "unharmed");
  });

  test("a live fork and a diff have unflushed and mapped writes, and nothing of the engine's", async (context) => {
    const source = await create(context);
    const { snapshot: before } = await api.checkpoint(source.name, {});
    const writer = `
import mmap, time
plain = open("plain", "wb", buffering=0); plain.write(b"unflushed ")
file = open("mapped", "w+b"); file.truncate(6)
memory = mmap.mmap(file.fileno(), 6); memory[:] = b"mapped"
print("written", flush=True); time.sleep(3600)`;
    const command = await source.runCommand({ cmd: "python3", args: ["-Bc", writer], detached: true });
    await untilPrinted(command, "written");

    const fork = await Sandbox.fork({ sourceSandbox: source.name, __live: true });
    context.after(() => server.deleteSandbox(fork.name));
    assert.equal((await api.get(fork.name)).session.engine, engine);
    assert.equal(await shell(fork, "cat plain mapped"), "unflushed mapped");
    assert.equal((await recordOf(server, command)).exitCode, null);
    const changed = async (...subjects) =>
      JSON.parse((await server.cli("diff", "--json", ...subjects)).stdout).changes.map(({ path }) => path);
    assert.deepEqual(await changed(before.id, fork.name), ["/vercel/mapped", "/vercel/plain"]);

    // Each disk has an id and a CA of its own.
    const plain = await create(context, { __engine: "container" });
    const paths = (await changed(before.id, plain.name)).filter((path) => !HASH_LINK.test(path));
    assert.deepEqual(paths, [
      "/etc/machine-id",
      "/etc/ssl/certs/ca-certificates.crt",
      "/etc/ssl/gateway-ca.pem",
    ]);
  });

  test("a disk and a drive keep their files through a stop, and open under each other engine", async (context) => {
    const drive = await Drive.getOrCreate({ name: `drive-of-${engine}`, maxSize: 32 * MIB });
    const traveller = await create(context, { mounts: { "/data": drive } });
    const furnish = `mkdir /srv/kept; cd /srv/kept; echo text >file; chown 1234:99 file; chmod 4750 file
      ln file twin; ln -s file link; rm /usr/bin/jq; mv /usr/share/perl5 moved; echo driven >/data/note`;
    const survey = `cd /srv/kept; stat -c '%n %u:%g %a %h' file; cat link /data/note; ls
      ls /usr/bin/jq /usr/share/perl5 2>&1 | wc -l; find moved | wc -l`;
    await shell(traveller, `set -e; ${furnish}`, { sudo: true });
    const expected = await shell(traveller, survey, { sudo: true });
    assert.match(expected, /^file 1234:99 4750 2\ntext\ndriven\nfile\nlink\nmoved\ntwin\n2\n\d\d+$/);

    const visited = [];
    for (const next of [...others, engine]) {
      await api.update(traveller.name, { __engine: next });
      await traveller.stop();
      assert.equal(await shell(traveller, survey, { sudo: true }), expected);
      assert.equal((await api.get(traveller.name)).session.engine, next);
      visited.push(next);
      assert.equal(await shell(traveller, `echo ${next} >>visits; echo $(cat visits)`), visited.join(" "));
    }
  });
}
