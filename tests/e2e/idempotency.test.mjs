// A request that is repeated with its Idempotency-Key happens once.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, idsOf, keptSnapshots, times } from "./support/api.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { gate, openGate, sessionPath, shell } from "./support/sandboxes.mjs";
import { startClearedServer } from "./support/state.mjs";
import { records, textOf } from "./support/streams.mjs";

const server = await startClearedServer();
const api = apiOf(server);

function keyed(key = randomUUID()) {
  return apiOf(server, { "idempotency-key": key });
}

function post(key, path, json) {
  return server.call("POST", path, { json, headers: { "idempotency-key": key } });
}

const countSandboxes = async () => (await server.listSandboxes()).length - 1;
const countCommands = async (id) =>
  (await server.call("GET", `/v2/sandboxes/sessions/${id}/cmd`)).commands.length;
const countMinutes = async (id) => (await api.session(id)).session.timeout / 60_000 - 5;
const TRUE = { command: "true" };
const MINUTE = { duration: 60_000 };

/** Each call is given its key and the session of the sandbox "source", and gives what it made. */
const CALLS = {
  "a v1 create": [countSandboxes, async (key) => (await keyed(key).create({}, "v1")).sandbox.id],
  "a named create": [countSandboxes, async (key) => (await keyed(key).create({ name: "once" })).session.id],
  "a v3 create": [countSandboxes, async (key) => (await keyed(key).create({}, "v3")).session.id],
  "a v4 create": [countSandboxes, async (key) => (await keyed(key).create({}, "v4")).session.id],
  "a fork": [countSandboxes, async (key) => (await keyed(key).fork("source")).session.id],
  "a live fork": [
    async () => (await keptSnapshots(server)).length,
    async (key) => (await keyed(key).fork("source", { __live: true })).session.id,
  ],
  "a call for three forks": [
    async () => (await countSandboxes()) / 3,
    async (key) =>
      `${idsOf((await keyed(key).forks("source", { count: 3 })).forks.map((fork) => fork.session))}`,
  ],
  "a command": [countCommands, async (key, id) => (await keyed(key).run(id, TRUE)).command.id],
  "a v1 command": [
    countCommands,
    async (key, id) => (await post(key, `/v1/sandboxes/${id}/cmd`, TRUE)).command.id,
  ],
  "an extension": [countMinutes, async (key, id) => (await keyed(key).extend(id, 60_000)).session.timeout],
  "a v1 extension": [
    countMinutes,
    async (key, id) => (await post(key, `/v1/sandboxes/${id}/extend-timeout`, MINUTE)).sandbox.timeout,
  ],
};

for (const [what, [count, call]] of Object.entries(CALLS)) {
  test(`${what} happens once: sent five times at once, again, and after a crash`, async () => {
    const { id } = (await api.create({ name: "source" })).session;
    const key = randomUUID();
    const made = await times(5, () => call(key, id));
    made.push(await call(key, id));
    await server.restart({ signal: "SIGKILL" });
    made.push(await call(key, id));
    assert.equal(new Set(made).size, 1, `${made}`);
    assert.equal(await count(id), 1);
  });
}

test("a repeated waited command joins the first, and gets all of its output and its status", async () => {
  const sandbox = await Sandbox.create();
  const script = `echo >>runs; echo before; ${gate()}; echo after; exit 7`;
  const options = {
    json: { command: "bash", args: ["-c", script], wait: true, logs: true },
    headers: { "idempotency-key": randomUUID() },
  };
  const send = () => server.fetch("POST", `${sessionPath(sandbox)}/cmd`, options);
  await (await send()).body.cancel();
  const during = await send();
  await openGate(sandbox);
  for (const response of [() => during, send]) {
    const stream = await Array.fromAsync(records(await response()));
    assert.deepEqual([textOf(stream, "stdout"), stream.at(-1).command.exitCode], ["before\nafter\n", 7]);
  }
  assert.equal(await shell(sandbox, "wc -l <runs"), "1");
});

test("a repeated command gets no 410 after its session's end, on which a client would run it anew", async () => {
  const { id } = (await api.create()).session;
  const once = keyed();
  const { command } = await once.run(id, TRUE);
  await api.stop(id);
  assert.equal((await once.run(id, TRUE)).command.id, command.id);
});

test("a key with another body, target or route is a conflict, and does nothing", async () => {
  const [first, second] = await times(2, async () => (await api.create()).session.id);
  const once = keyed();
  await once.extend(first, 60_000);
  for (const reply of [
    await once.attempt.extend(first, 120_000),
    await once.attempt.extend(second, 60_000),
    await once.attempt.run(first, TRUE),
    await once.attempt.create(),
  ]) {
    assertRefusal(reply, 409, "idempotency_conflict");
  }
  const counts = [countMinutes(first), countMinutes(second), countCommands(first), countSandboxes()];
  assert.deepEqual(await Promise.all(counts), [1, 0, 0, 1]);
});

test("a request that was refused has not used its key up", async () => {
  const once = keyed();
  await api.create({ name: "wanted" });
  assertRefusal(await once.attempt.create({ name: "wanted" }), 400, "bad_request", "already exists");
  await api.delete("wanted");
  assert.equal((await once.create({ name: "wanted" })).sandbox.status, "running");
});

test("a repeated create neither revives a deleted sandbox nor gives a later one of its name", async () => {
  const once = keyed();
  await once.create({ name: "brief" });
  await api.delete("brief");
  assertRefusal(await once.attempt.create({ name: "brief" }), 404, "not_found");
  await api.create({ name: "brief" });
  assertRefusal(await once.attempt.create({ name: "brief" }), 404, "not_found");
});

test("a key has 1 to 255 ASCII characters", async () => {
  for (const key of ["", "é", "k".repeat(256)]) {
    assertRefusal(await keyed(key).attempt.create(), 400, "bad_request", /Idempotency-Key/i);
  }
  assert.deepEqual(await server.listSandboxes(), []);
  await keyed(randomUUID().padEnd(255, "~")).create();
});
