// Every change is told once, in order, to its own project, and a reader can resume from any of them.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf, idsOf, times } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { aSecondPasses, eventsOf, follow } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const server = await startServer();

/** A project with no events yet. */
async function newcomer() {
  const holder = await newHolder(server, "admin", await newProject(server));
  return [holder, apiOf(holder)];
}

function run(api, session, command = "true", args = []) {
  return api.run(session.id, { command, args, wait: true });
}

test("a sandbox's life is told in order, to its own project alone", async () => {
  const [[holder, api], [stranger]] = [await newcomer(), await newcomer()];
  const { session } = await api.create({ name: "a", env: { A: "planted" } });
  await run(api, session, "sh", ["-c", "exit 3", "planted"]);
  const { command } = await api.run(session.id, { command: "sleep", args: ["infinity"] });
  await api.forks("a", { names: ["b"], live: true });
  const { snapshot } = await api.stop(session.id);
  await api.hold("a");
  await api.release("a");
  await api.deleteSnapshot(snapshot.id);
  await api.delete("b");
  assertRefusal(await api.attempt.create({ name: "a" }), 400, "bad_request");

  const events = await eventsOf(await newHolder(holder, "read"));
  const [sandbox, sessionId, snapshotId] = ["a", session.id, snapshot.id];
  const expected = [
    { type: "sandbox.created", sandbox },
    { type: "session.started", sandbox, sessionId, data: { engine: "container" } },
    { type: "command.ended", sandbox, sessionId, data: { exitCode: 3, endReason: "exit" } },
    { type: "snapshot.created", sandbox, data: { origin: "fork" } },
    {
      type: "sandbox.created",
      sandbox: "b",
      data: { forkedFrom: "a", sourceSnapshotId: events[3].snapshotId },
    },
    { type: "session.started", sandbox: "b" },
    { type: "command.ended", commandId: command.id, data: { endReason: "session_stopped" } },
    { type: "snapshot.created", sandbox, snapshotId, data: { origin: "stop" } },
    { type: "session.stopped", sandbox, sessionId, snapshotId, data: { reason: "requested" } },
    { type: "sandbox.held", sandbox },
    { type: "sandbox.released", sandbox },
    { type: "snapshot.deleted", sandbox, snapshotId },
    { type: "session.stopped", sandbox: "b" },
    { type: "sandbox.deleted", sandbox: "b" },
    { type: "snapshot.deleted", snapshotId: events[3].snapshotId },
  ];
  assert.equal(events.length, expected.length, JSON.stringify(events));
  assert.partialDeepStrictEqual(
    events,
    expected.map((event, index) => ({ ...event, id: index + 1 })),
  );
  assert.ok(!JSON.stringify(events).includes("planted"));
  assert.deepEqual(await eventsOf(stranger), []);

  assert.deepEqual(idsOf(await eventsOf(holder, { sandbox: "b", after: 5 })), [6, 13, 14]);
  assert.deepEqual(idsOf(await eventsOf(holder, { type: "Sandbox.Held, sandbox.deleted" })), [10, 14]);
  for (const [sortOrder, pages] of [
    ["asc", [[12, 13, 14], [15]]],
    ["desc", [[15, 14, 13], [12]]],
  ]) {
    const query = { after: 11, limit: 3, sortOrder };
    const first = await holder.call("GET", `${OURS}/events`, { query });
    const second = await holder.call("GET", `${OURS}/events`, {
      query: { ...query, cursor: first.pagination.next },
    });
    assert.deepEqual([idsOf(first.events), idsOf(second.events), second.pagination.next], [...pages, null]);
  }
  const unknown = await holder.request("GET", `${OURS}/events`, { query: { type: "sandbox.made" } });
  assertRefusal(unknown, 400, "bad_request", "sandbox.created");
});

test("a stream resumes with no gap and no repeat, under load and across a crash", async () => {
  const [holder, api] = await newcomer();
  const { session } = await api.create({ name: "busy" });
  let follower = await follow(holder);
  const seen = [];
  const resume = async () => {
    follower.close();
    await follower.ended;
    seen.push(...follower.events);
    follower = await follow(holder, { query: { after: 1 }, headers: { "last-event-id": follower.lastId } });
    await until("the stream's position", () => follower.lastId);
  };
  await until("the stream's position", () => follower.lastId === "2");
  for (let round = 0; round < 4; round++) await Promise.all([times(10, () => run(api, session)), resume()]);
  // It ends while no server runs, or soon after.
  await api.run(session.id, { command: "sleep", args: ["0.2"] });
  await server.restart({ signal: "SIGKILL" });
  await resume();
  await until("the last command's end", () => follower.lastId === "43");
  assert.deepEqual([...seen, ...follower.events], await eventsOf(holder, { after: 2 }));
  follower.close();
  await api.delete("busy");
});

test("a backlog longer than one read comes whole", async () => {
  const [holder, api] = await newcomer();
  const { session } = await api.create({ name: "long" });
  for (let round = 0; round < 21; round++) await times(10, () => run(api, session));
  await api.delete("long");
  const follower = await follow(holder, { query: { after: 0, sandbox: "long" } });
  await untilEqual(() => follower.events, await eventsOf(holder));
  follower.close();
});

test("the command line lists events, and follows them across a restart", async () => {
  const api = apiOf(server);
  const { session } = await api.create({ name: "shown" });
  const following = commandLineOf(server).begin("events", "shown", "--follow", "--after", "0", "--json");
  await following.printed(/session\.started/);
  await server.restart();
  await api.stop(session.id);
  await following.printed(/session\.stopped.*\n/);
  following.child.kill();
  const lines = (await following.ended).stdout.trim().split("\n");
  assert.deepEqual(lines.map(JSON.parse), await eventsOf(server, { sandbox: "shown" }));
  const { stdout } = await server.cli("events", "--type", "session.stopped", "--limit", "1");
  assert.match(stdout, /^ID .*\n\d+ .* session\.stopped +shown .*reason=requested\n$/);
});

test("a position that retention has passed, or that never was, is refused, and numbering goes on", async () => {
  const [holder, api] = await newcomer();
  await api.create({ name: "old" });
  await api.delete("old");
  await aSecondPasses();
  await server.restart({ flags: ["--event-retention", "1s"] });
  await untilEqual(() => eventsOf(holder), []);
  for (const path of ["events", "events/stream"]) {
    const from = (after) => holder.request("GET", `${OURS}/${path}`, { query: { after } });
    assertRefusal(await from(3), 410, "cursor_expired", "up to 4 are no longer kept");
    assertRefusal(await from(5), 410, "cursor_expired", "last is 4");
  }
  const follower = await follow(holder, { query: { after: 4 } });
  await api.create({ name: "new" });
  await untilEqual(() => idsOf(follower.events), [5, 6]);
  follower.close();
});
