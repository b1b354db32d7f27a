// Each cause of a failure, brought about for real, is told apart from the others.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { finish, start } from "./hogs/scripts.mjs";
import { ECHO_PORT, OUTSIDE, startInternet } from "./network/internet.mjs";
import { DAY, apiOf } from "./support/api.mjs";
import { isAlive, plantProcess, statusOf } from "./support/host.mjs";
import { LIMITS, createLimited } from "./support/limited.mjs";
import { until } from "./support/poll.mjs";
import { FORKYARD_BIN, execute } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, createSandbox, detach, gate, openGate, shell, untilPrinted } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { newHolder, newProject } from "./support/teams.mjs";

const internet = await startInternet();
const server = await startServer({
  resolvConf: internet.resolvConf,
  flags: ["--memory-per-vcpu", "128MiB", "--max-processes", "64", "--disk-limit", "64MiB"],
});
const api = apiOf(server);

// Every hog is finite, so a limit that fails costs the host little.
const ALLOCATE = `python3 -c 'b"x" * ${3 * LIMITS.memory}'`;
const FORK = `python3 -c '
import os
children = []
try:
    for _ in range(${4 * LIMITS.processes}): children.append(os.posix_spawn("/bin/sleep", ["sleep", "600"], {}))
finally:
    for child in children: os.kill(child, 9); os.waitpid(child, 0)'`;
const BURN = "while :; do :; done";

const routeOf = (sandbox) => `/forkyard/v1/sandboxes/${sandbox.name}/explanation`;

function explain(sandbox, command) {
  return server.call("GET", routeOf(sandbox), { query: command && { commandId: command.cmdId } });
}

async function explainScript(sandbox, script, params) {
  return explain(sandbox, (await attempt(sandbox, script, params)).command);
}

/** `verdict` is "CLASS CAUSE CONFIDENCE". Each pattern must match a fact, written as "SOURCE: TEXT". */
function assertExplained(explanation, verdict, ...patterns) {
  const shown = JSON.stringify(explanation, null, 2);
  assert.equal(`${explanation.class} ${explanation.cause} ${explanation.confidence}`, verdict, shown);
  const facts = explanation.facts.map(({ source, text }) => `${source}: ${text}`).join("\n");
  for (const pattern of patterns) assert.match(facts, pattern);
  assert.ok(explanation.inference && explanation.nextStep, shown);
}

async function assertOrdinary(sandbox, confidence = "certain") {
  const explanation = await explainScript(sandbox, "ls /missing");
  assertExplained(explanation, `program_exit exit ${confidence}`, /guest: .* code 2/);
  assert.deepEqual(await explain(sandbox), explanation);
  return explanation;
}

async function idleCommand(sandbox) {
  const command = await detach(sandbox, "echo ready; exec sleep infinity");
  await untilPrinted(command, "ready");
  return command;
}

test("a success, a running command, an exit and a crash are the program's own", async (context) => {
  const sandbox = await createSandbox(context, server);
  assertExplained(await explain(sandbox), "none none certain", /host: The session is running/);
  assertExplained(await explainScript(sandbox, "true"), "none none certain", /guest: .* code 0/);
  assertExplained(await explain(sandbox, await idleCommand(sandbox)), "none none certain", /been running/);
  assertExplained(await explainScript(sandbox, "kill -SEGV $$"), "program_exit signal certain", /SIGSEGV/);
  assertExplained(await explainScript(sandbox, "exit 137"), "program_exit exit certain");
  const ordinary = await assertOrdinary(sandbox);
  await shell(sandbox, "true");
  assert.equal((await explain(sandbox)).commandId, ordinary.commandId);
});

test("memory is found in a command and in the child of a shell that survives, but not afterwards", async (context) => {
  for (const [script, confidence] of [
    [`exec ${ALLOCATE}`, "certain"],
    [`${ALLOCATE}; exit 1`, "likely"],
    [`${ALLOCATE}; echo carrying on`, "certain"],
  ]) {
    const sandbox = await createLimited(context, server);
    const explanation = await explainScript(sandbox, script);
    assertExplained(
      explanation,
      `resource_limit memory ${confidence}`,
      /guest: .* killed 1/,
      /host: .* 128 MiB/,
    );
    assert.deepEqual(await explain(sandbox), explanation);
    await assertOrdinary(sandbox);
  }
});

test("the process limit is found each time that it is reached, and not in between", async (context) => {
  const sandbox = await createLimited(context, server);
  for (let round = 0; round < 2; round++) {
    const explanation = await explainScript(sandbox, FORK);
    assertExplained(
      explanation,
      "resource_limit process_limit likely",
      /guest: .* refused 1 /,
      /host: .* was 64/,
    );
    await assertOrdinary(sandbox);
  }
});

test("a full disk is blamed for a refused write, and only mentioned for another failure", async (context) => {
  const sandbox = await createLimited(context, server);
  const greedy = await explainScript(sandbox, "fallocate --length 1G large");
  assertExplained(greedy, "resource_limit disk_full possible", /guest: .* quota/);
  const full = await explainScript(sandbox, "head -c 200M /dev/urandom >large");
  assertExplained(full, "resource_limit disk_full likely", /host: .* of the 64 MiB/, /guest: .* quota/);
  assert.match((await assertOrdinary(sandbox, "likely")).missing.join(), /full disk/);
});

test("a timeout is put down to the CPU limit only if threads were competing", async (context) => {
  const sandbox = await createSandbox(context, server, { resources: { vcpus: 1 } });
  const crowd = `for _ in 1 2 3; do ${BURN} & done; wait`;
  const starved = await explainScript(sandbox, crowd, { timeoutMs: 3000 });
  assertExplained(
    starved,
    "resource_limit cpu_throttled likely",
    /host: 3 threads .* 1 vCPU/,
    /timeout was 3.0 s/,
  );
  const endless = await explainScript(sandbox, BURN, { timeoutMs: 1500 });
  assertExplained(endless, "lifecycle command_timeout certain");
  await assertOrdinary(sandbox);

  const running = await detach(sandbox, `for _ in 1 2 3; do ${BURN} & done; echo started; wait`);
  await untilPrinted(running, "started");
  assertExplained(await explain(sandbox, running), "resource_limit cpu_throttled likely");
});

test("a session's timeout is found, also once a client has resumed the sandbox", async (context) => {
  const sandbox = await createSandbox(context, server, { timeout: 5000 });
  const command = await detach(sandbox, "sleep infinity");
  await until("the deadline", async () => (await api.get(sandbox.name)).sandbox.status === "stopped");
  await api.update(sandbox.name, { timeout: 600_000 });
  for (const step of [api.get, api.resume]) {
    await step(sandbox.name);
    const explanation = await explain(sandbox);
    assertExplained(explanation, "lifecycle session_timeout certain", /host: .* timeout of 5.0 s/);
    assert.equal(explanation.commandId, command.cmdId);
  }
});

test("a denied lookup and a denied connection name the host and the rule", async (context) => {
  const sandbox = await createSandbox(context, server, { networkPolicy: { allow: ["allowed.example"] } });
  const lookup = await explainScript(sandbox, "curl -sS http://other.example/");
  assertExplained(
    lookup,
    "isolation_or_network lookup_denied likely",
    /host: .* other.example .*not in the policy/,
  );
  assert.match(lookup.nextStep, /other.example.*network policy/);
  const connection = await explainScript(sandbox, `curl -sS http://${OUTSIDE}:${ECHO_PORT}/`);
  const destination = new RegExp(`host: A connection to ${OUTSIDE}:${ECHO_PORT}`);
  assertExplained(connection, "isolation_or_network connection_denied likely", destination);
  await assertOrdinary(sandbox);
});

test("the last of many denials is the one to lift, and plain HTTP needs more than a domain", async (context) => {
  const sandbox = await createSandbox(context, server, { networkPolicy: { allow: ["files.example"] } });
  const noise = "for _ in {1..120}; do curl -s http://first.example/; done";
  const crowded = await explainScript(sandbox, `${noise}; curl -s https://last.example/`);
  assertExplained(crowded, "isolation_or_network lookup_denied likely", /last.example/, /are left out/);
  assert.match(crowded.nextStep, /last.example/);
  const plain = await explainScript(sandbox, "curl -sS http://files.example:8080/");
  assertExplained(plain, "isolation_or_network connection_denied likely", /files.example:8080/);
  assert.match(plain.nextStep, /use HTTPS .* plain HTTP .* subnet/);
});

test("a denial that another command may have caused is only possible", async (context) => {
  const sandbox = await createSandbox(context, server, { networkPolicy: "deny-all" });
  const bystander = await detach(sandbox, `${gate()}; exit 3`);
  await attempt(sandbox, "curl -s https://other.example/");
  await openGate(sandbox);
  await bystander.wait();
  const explanation = await explain(sandbox, bystander);
  assert.equal(explanation.confidence, "possible");
  assert.match(explanation.missing.join(), /another command ran at the same time/);
});

test("a denial whose record has expired is said to be gone", async (context) => {
  const sandbox = await createSandbox(context, server, { networkPolicy: "deny-all" });
  const { command } = await attempt(sandbox, "curl -s https://other.example/");
  context.after(() => api.updateProject({ logRetention: DAY }));
  await api.updateProject({ logRetention: 0 });
  await sandbox.stop();
  const explanation = await explain(sandbox, command);
  assertExplained(explanation, "program_exit exit possible");
  assert.match(explanation.inference, /evidence .* is gone/);
  assert.match(explanation.missing.join(), /denied.* retention/);
});

test("a refused namespace names the engine that allows it", async (context) => {
  const sandbox = await createSandbox(context, server);
  const explanation = await explainScript(sandbox, "unshare --user true");
  assertExplained(explanation, "isolation_or_network namespace_denied likely", /host: .* `container`/);
  assert.match(explanation.nextStep, /`gvisor`/);
});

test("the project's storage quota is named for a refused write and for output that it cut", async (context) => {
  const holder = await newHolder(server, "admin", await newProject(server));
  context.after(() => holder.deleteSandboxes());
  await apiOf(holder).updateProject({ quotas: { storageBytes: 24 << 20 } });
  const sandbox = await start(holder);
  for (const [script, confidence, fact] of [
    ["head -c 40M /dev/urandom >large", "likely", /host: The project had . MiB .* storage quota/],
    ["head -c 20M /dev/zero", "certain", /host: Its output was cut at the project's storage quota/],
  ]) {
    await finish(holder, sandbox.session, script);
    assertExplained(
      await holder.call("GET", routeOf(sandbox)),
      `resource_limit storage_quota ${confidence}`,
      fact,
    );
  }
});

test("a kill and a stop name the key that asked", async (context) => {
  const sandbox = await createSandbox(context, server);
  const reaper = await newHolder(server, "run", { name: "reaper" });
  const [killed, stopped] = [await idleCommand(sandbox), await idleCommand(sandbox)];
  const polite = await detach(sandbox, "trap 'exit 1' TERM; echo ready; sleep infinity & wait");
  await untilPrinted(polite, "ready");
  for (const [command, signal, confidence, fact] of [
    [killed, 9, "certain", /host: SIGKILL .* 'reaper'/],
    [polite, 15, "likely", /host: SIGTERM .* 'reaper'/],
  ]) {
    const path = `/v2/sandboxes/sessions/${command.sessionId}/cmd/${command.cmdId}/kill`;
    await reaper.call("POST", path, { json: { signal } });
    await command.wait();
    assertExplained(await explain(sandbox, command), `lifecycle killed ${confidence}`, fact);
  }
  await apiOf(reaper).stop(stopped.sessionId);
  assertExplained(
    await explain(sandbox, stopped),
    "lifecycle session_stopped certain",
    /stopped by .* 'reaper'/,
  );
});

test("a snapshot that was deleted or never made is found, and explaining resumes nothing", async (context) => {
  const sandbox = await createSandbox(context, server);
  const { command } = await attempt(sandbox, "exit 3");
  const { snapshot } = await api.stop(command.sessionId);
  assertExplained(await explain(sandbox), "program_exit exit certain");
  await api.deleteSnapshot(snapshot.id);
  const ids = [snapshot.id, command.cmdId].map((id) => new RegExp(id));
  assertExplained(await explain(sandbox), "persistence_or_retry snapshot_missing certain", ...ids);

  const fleeting = await createSandbox(context, server, { persistent: false });
  await fleeting.stop();
  const never = await explain(fleeting);
  assertExplained(never, "persistence_or_retry snapshot_missing certain", /no snapshot/);
  assert.match(never.nextStep, /persistent/);
});

test("a restart is blamed for what it cut or lost, and not for a command that merely outlived it", async (context) => {
  const [survivor, victim, other] = await Promise.all([1, 2, 3].map(() => createSandbox(context, server)));
  const talk = `
import socket, time
peer = socket.create_connection(("${OUTSIDE}", ${ECHO_PORT}))
print("connected", flush=True)
while True: peer.send(b"."); peer.recv(1); time.sleep(0.1)`;
  const talker = await detach(survivor, `python3 -c '${talk}'`);
  const bystander = await detach(survivor, `${gate()}; exit 3`);
  await untilPrinted(talker, "connected");
  const agentOf = async (sandbox) =>
    Number(statusOf(await plantProcess(server, sandbox.currentSession().sessionId)).PPid);
  const [victimAgent, otherAgent] = [await agentOf(victim), await agentOf(other)];

  await server.kill("SIGKILL");
  process.kill(victimAgent, "SIGKILL");
  await until("the agent to die", () => !isAlive(victimAgent));
  await server.start();
  await openGate(survivor);
  await Promise.all([talker.wait(), bystander.wait()]);
  assertExplained(
    await explain(survivor, talker),
    "platform server_restart likely",
    /host: The server restarted/,
  );
  assertExplained(
    await explain(survivor, bystander),
    "program_exit exit likely",
    /host: The server restarted/,
  );
  assertExplained(await explain(victim), "platform server_restart likely", /no longer answered/);

  process.kill(otherAgent, "SIGKILL");
  await until("the stop", async () => (await api.get(other.name)).sandbox.status === "stopped");
  assertExplained(await explain(other), "platform sandbox_died certain");

  await idleCommand(survivor);
  await server.down();
  await server.start();
  assertExplained(await explain(survivor), "platform server_restart certain", /forkyard down/);
});

test("the command line explains, and its bundle holds no planted value unless asked", async (context) => {
  const env = { SECRET: "planted-variable" };
  const sandbox = await createSandbox(context, server, { env, tags: { note: "planted-tag" }, ports: [3000] });
  await sandbox.writeFiles([{ path: "/tmp/planted-directory/file", content: "planted-content\n" }]);
  await shell(sandbox, "ln -s /bin/bash /tmp/planted-program");
  const command = await sandbox.runCommand({
    cmd: "/tmp/planted-program",
    args: ["-c", 'cat file; echo "$SECRET $OTHER" >&2; exit 3', "planted-argument"],
    cwd: "/tmp/planted-directory",
    env: { OTHER: "planted-other" },
  });
  const file = join(server.home, "bundle.json");
  const bundle = async (...flags) => {
    const { status, stdout, stderr } = await server.cli("explain", sandbox.name, "--bundle", file, ...flags);
    assert.equal(status, 0, stderr);
    assert.match(stdout, /Class: +program exit\n[^]*code 3 .*\(reported by the guest\)[^]*\nNext: /);
    const text = fs.readFileSync(file, "utf8");
    for (const secret of [server.token, sandbox.routes[0].subdomain]) assert.ok(!text.includes(secret));
    return { json: JSON.parse(text), planted: (text + stdout).match(/planted-[a-z]+/g)?.sort() ?? [] };
  };

  const { json, planted } = await bundle();
  assert.deepEqual(planted, []);
  assert.partialDeepStrictEqual(json, {
    explanation: await explain(sandbox),
    command: { id: command.cmdId, exitCode: 3 },
    limits: { processes: 64 },
    usage: { atFailure: { load: { processLimit: 64 } } },
  });
  assert.equal((await server.cli("--version")).stdout, `forkyard ${json.versions.forkyard}\n`);
  const plantedWith = async (extra) =>
    (await bundle("--include", extra)).planted.join().replaceAll("planted-", "");
  assert.equal(await plantedWith("arguments"), "argument,directory,program");
  assert.equal(await plantedWith("output"), "content,other,variable");

  const { stdout } = await server.cli("--json", "explain", sandbox.name, command.cmdId);
  assert.deepEqual(JSON.parse(stdout), json.explanation);
  const refused = await execute([FORKYARD_BIN, "explain", sandbox.name], {
    env: { ...server.clientEnv, FORKYARD_TOKEN: "wrong" },
  });
  assert.equal(refused.status, 1);
  assert.match(refused.stderr, /auth or scope/);
});

test("a read key may ask, but only about a command of that sandbox", async (context) => {
  const [sandbox, other] = await Promise.all([1, 2].map(() => createSandbox(context, server)));
  const { command } = await attempt(sandbox, "exit 3");
  const reader = await newHolder(server, "read");
  const query = { commandId: command.cmdId };
  const { explanation } = await reader.call("GET", `${routeOf(sandbox)}/bundle`, { query });
  assert.deepEqual(await reader.call("GET", routeOf(sandbox), { query }), explanation);
  assertRefusal(await reader.request("GET", routeOf(other), { query }), 404, "not_found");
  const malformed = await reader.request("GET", routeOf(sandbox), { query: { commandId: "../x" } });
  assertRefusal(malformed, 400, "bad_request", "commandId");
});
