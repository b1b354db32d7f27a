// Watching sandboxes and their server: processes, usage over time, metrics, request ids and traces.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import test from "node:test";
import { isDeepStrictEqual } from "node:util";

import { Forkyard } from "forkyard";

import { ONLINE, assertOutcomes } from "./network/client.mjs";
import { startInternet } from "./network/internet.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { attempt, createSandbox, detach, shell, untilPrinted } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const MIB = 1024 * 1024;
// The file has a network namespace to itself, so any port is free.
const METRICS = "127.0.0.1:9464";

const internet = await startInternet();
const server = await startServer({ resolvConf: internet.resolvConf, flags: ["--metrics-listen", METRICS] });
const forkyard = new Forkyard();

const HOLD = `import time; held = b"x" * ${64 * MIB}; print("holding", flush=True); time.sleep(3600)`;

test("the process list has each one's parent, user and memory, with the guest's text defused", async (context) => {
  const sandbox = await createSandbox(context, server);
  const script = `(exec -a $'\\e[2Jhidden\\nline' sleep 900) & python3 -c '${HOLD}'; exit`;
  await untilPrinted(await detach(sandbox, script, { sudo: true }), "holding");

  const { processes, truncated } = await forkyard.listProcesses(sandbox);
  const [largest] = processes;
  assert.partialDeepStrictEqual(largest, { user: "root", command: `python3 -c ${HOLD}` });
  assert.ok(largest.memoryBytes > 64 * MIB && largest.memoryBytes < 128 * MIB, `${largest.memoryBytes}`);
  const disguised = processes.find(({ command }) => command === String.raw`\x1b[2Jhidden\x0aline 900`);
  assert.partialDeepStrictEqual(disguised, { parentPid: largest.parentPid, state: "sleeping" });
  assert.deepEqual([processes.length, truncated], [3, false]);

  const { stdout } = await server.cli("ps", sandbox.name);
  assert.deepEqual([stdout.trimEnd().split("\n").length, stdout.includes("\x1b")], [4, false], stdout);
  await sandbox.stop();
  assert.match((await server.cli("ps", sandbox.name)).stderr, /has stopped/);
});

test("a list of very many processes is cut short, and says so", async (context) => {
  const sandbox = await createSandbox(context, server);
  await shell(sandbox, `for i in $(seq 250); do (exec -a ${"x".repeat(300)} sleep 900) & done`);
  const { processes } = await until("the list to be full", async () => {
    const list = await forkyard.listProcesses(sandbox);
    return list.truncated && list;
  });
  assert.ok(processes.length > 100, `${processes.length} processes`);
});

test("usage follows what a session does, and outlasts it and the server for the log retention", async (context) => {
  const sandbox = await createSandbox(context, server);
  const session = sandbox.currentSession();
  const [before] = await forkyard.getUsage(session);
  await assertOutcomes(sandbox, ONLINE);
  await shell(sandbox, `head -c ${16 * MIB} /dev/urandom >data`);
  await untilPrinted(await detach(sandbox, `python3 -c '${HOLD}'`), "holding");
  const busy = Date.now();
  // The last is taken for the request, and not kept.
  await until("a later sample", async () => (await forkyard.getUsage(session)).at(-2)?.at > busy);
  await sandbox.stop();
  await server.restart();

  const after = (await forkyard.getUsage(session)).at(-1);
  const growth = { cpuMs: 1, memoryBytes: 64 * MIB, diskBytes: 16 * MIB, ingressBytes: 7, egressBytes: 4 };
  for (const [field, least] of Object.entries(growth)) {
    assert.ok(after[field] >= least && after[field] > before[field], `${field} is ${after[field]}`);
  }
  assert.match((await server.cli("usage", sandbox.name)).stdout, /^TIME +CPU.*\n\d{4}-/);
  const brief = await createSandbox(context, server);
  await brief.stop();
  assert.notDeepEqual(await forkyard.getUsage(brief), []);
  await forkyard.updateProject({ logRetention: 0 });
  const expired = await server.request("GET", `/forkyard/v1/sessions/${session.sessionId}/usage`);
  assertRefusal(expired, 404, "not_found", "retention");
});

test("metrics count requests, sessions, commands and connections, and name nothing of a caller's", async (context) => {
  await server.restart();
  const sandbox = await createSandbox(context, server, { name: "planted", networkPolicy: "deny-all" });
  await attempt(sandbox, "getent hosts planted.example");
  await createSandbox(context, server);
  await sandbox.stop();
  await server.request("GET", "/planted");
  await server.request("PROPFIND", "/v2/sandboxes/planted");

  const response = await fetch(`http://${METRICS}/metrics`);
  assert.match(response.headers.get("content-type"), /^application\/openmetrics-text/);
  const text = await response.text();
  for (const line of [
    /^forkyard_requests_total{route="\/v2\/sandboxes\/sessions\/{sessionId}\/stop",method="POST",status="200"} 1$/m,
    /^forkyard_requests_total{route="other",method="GET",status="404"} 1$/m,
    /^forkyard_session_start_seconds_count{engine="container"} 2$/m,
    /^forkyard_sessions_running{engine="container"} 1$/m,
    /^forkyard_sessions_stopped_total{reason="requested"} 1$/m,
    /^forkyard_commands_ended_total{reason="exit"} 1$/m,
    /^forkyard_connections_total{protocol="dns",verdict="denied"} [1-9]/m,
    /^forkyard_free_bytes{place="pool"} [1-9]/m,
  ]) {
    assert.match(text, line);
  }
  assert.doesNotMatch(text, /planted|PROPFIND|sbx_/);
  assert.equal((await server.request("GET", "/metrics")).status, 404);
  assert.equal((await fetch(`http://${METRICS}/healthz`)).status, 404);
});

test("every reply has an id of its own, which what its request logs has too", async (context) => {
  const headers = { "x-request-id": "forged" };
  const replies = await Promise.all([
    server.request("GET", "/healthz", { headers }),
    server.request("GET", "/missing"),
    server.request("GET", "/api/v2/sandboxes", { token: null }),
  ]);
  const ids = new Set(replies.map(({ headers }) => headers.get("x-request-id")));
  assert.equal([...ids].filter((id) => /^req_\w+$/.test(id)).length, 3);

  // The record of connections cannot be read while a directory stands in its place.
  const { sessionId } = (await createSandbox(context, server)).currentSession();
  fs.mkdirSync(join(server.dataDir, "server/output", sessionId, "connections"), { recursive: true });
  context.after(() =>
    fs.rmSync(join(server.dataDir, "server/output", sessionId), { recursive: true, force: true }),
  );
  const fault = await server.request("GET", `/forkyard/v1/sessions/${sessionId}/connections`);
  assertRefusal(fault, 500, "internal_error");
  assert.match(server.log, new RegExp(`ERROR .*${fault.headers.get("x-request-id")}.*Is a directory`));
});

test("traces reach a collector, and one that is down costs only the traces", async (context) => {
  await server.restart({
    flags: ["--otlp-endpoint", "http://127.0.0.1:4318/", "--prepared", "0", "--standbys", "0"],
  });
  await createSandbox(context, server);
  await until("the complaint", () => server.log.includes("traces are being lost"));

  const spans = [];
  const collector = http.createServer(async (request, response) => {
    const { resourceSpans } = await json(request);
    if (request.url === "/v1/traces") spans.push(...resourceSpans[0].scopeSpans[0].spans);
    response.end("{}");
  });
  await once(collector.listen(4318, "127.0.0.1"), "listening");
  context.after(() => collector.close());
  const created = await server.request("POST", "/v3/sandboxes", {
    json: { name: "planted", env: { A: "planted" } },
  });
  const id = { key: "id", value: { stringValue: created.headers.get("x-request-id") } };
  const root = await until("the request's span", () =>
    spans.find(({ attributes }) => isDeepStrictEqual(attributes[0], id)),
  );

  const childOf = (parent, name) =>
    spans.find((span) => span.parentSpanId === parent.spanId && span.name === name);
  const launch = childOf(childOf(root, "start"), "start the sandbox");
  assert.match(
    `${launch.traceId} ${launch.spanId}`,
    new RegExp(`^(?=[0-9a-f]{32} )${root.traceId} [0-9a-f]{16}$`),
  );
  assert.ok(BigInt(root.startTimeUnixNano) < BigInt(launch.startTimeUnixNano));
  assert.doesNotMatch(JSON.stringify(spans), /planted/);
});
