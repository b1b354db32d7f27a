// Random lifecycle calls, several at once, have the replies and the effect of some one-at-a-time order.
//
// E2E_SEED picks other calls. It does not fix how they interleave.

import assert from "node:assert/strict";
import test from "node:test";
import { inspect, isDeepStrictEqual } from "node:util";

import { apiOf, idsOf, keptSnapshots, listAll, times } from "./support/api.mjs";
import { sha256 } from "./support/archives.mjs";
import { outcomes, visible } from "./support/model.mjs";
import {
  TINY,
  TINY_FILE,
  assertVolumesMatchRecords,
  clear,
  noteIdle,
  startTinyServer,
} from "./support/state.mjs";
import "./support/unprepared.mjs";

const SEED = process.env.E2E_SEED ?? "1";
const NAMES = 4;
const ROUNDS = 70;
const MOST_AT_ONCE = 4;
/** Those that revive a sandbox come more often, or it would seldom run. */
const KINDS = [
  ...["create", "create", "resume", "resume", "resume", "release", "release", "stop", "snapshot"],
  ...["update", "checkpoint", "rollback", "hold", "fork", "fork", "delete", "deleteSnapshot"],
  ...["pause", "pause", "pause", "read"],
];

const server = await startTinyServer();
const api = apiOf(server);

/** Gives a function that picks one of its choices, the same for the same seed. */
function picker(seed) {
  let draws = 0;
  return (choices) => choices[parseInt(sha256(`${seed} ${draws++}`).slice(0, 8), 16) % choices.length];
}

function keyOf({ id, origin, sourceSessionId }) {
  return origin === "checkpoint" ? id : sourceSessionId;
}

async function noteOf(session) {
  const { status, text } = await api.attempt.read(session.id, "/note");
  assert.ok(status === 200 || status === 404, text);
  return status === 200 ? text : "";
}

async function fork(name, __live) {
  const reply = await api.attempt.fork(name, { __live });
  if (reply.status !== 200) return reply;
  const note = await noteOf(reply.json.session);
  await api.delete(reply.json.sandbox.name);
  return { ...reply, note };
}

function send(name, { kind, persistent, session, snapshot, live }) {
  if (kind === "create") return api.attempt.create({ ...TINY, name, persistent });
  if (kind === "update") return api.attempt.update(name, { persistent });
  if (kind === "rollback") return api.attempt.rollback(name, snapshot);
  if (kind === "deleteSnapshot") return api.attempt.deleteSnapshot(snapshot);
  if (kind === "read") return api.attempt.read(session, TINY_FILE.path);
  if (kind === "fork") return fork(name, live);
  return api.attempt[kind](["stop", "snapshot"].includes(kind) ? session : name);
}

async function ownSnapshots(name) {
  return (await keptSnapshots(server, name)).filter(({ origin }) => origin !== "fork").toReversed();
}

/** What the server shows of a name, in the shape of the model's `visible`. */
async function observe(name, snapshots) {
  const { status, json } = await api.attempt.get(name);
  if (status === 404) return undefined;
  const { persistent, held = false, pausedAt, currentSnapshotId } = json.sandbox;
  return {
    persistent,
    held,
    paused: pausedAt !== undefined,
    disk: json.sandbox.status === "running" ? await noteOf(json.session) : undefined,
    current: currentSnapshotId && keyOf((await api.getSnapshot(currentSnapshotId)).snapshot),
    sessions: idsOf(await listAll(server, "sessions", { name, sortOrder: "asc" })),
    kept: snapshots.map(keyOf),
  };
}

function randomCall(pick, session, snapshots) {
  const target = pick(snapshots);
  const needs = { stop: session, read: session, snapshot: session, rollback: target, deleteSnapshot: target };
  const kind = pick(KINDS.filter((each) => !(each in needs) || needs[each]));
  const [persistent, live] = [pick([true, true, false]), pick([true, false])];
  return { kind, persistent, live, session, snapshot: target?.id, key: target && keyOf(target) };
}

/** The different states that explain a round. They look alike, and differ in what their snapshots hold. */
function explanations(states, events, seen) {
  const all = states.flatMap((state) => [...outcomes({ ...state, ending: [] }, events)]);
  const fitting = all.filter((outcome) => isDeepStrictEqual(visible(outcome), seen));
  return fitting.filter(
    (one, place) => fitting.findIndex((other) => isDeepStrictEqual(one, other)) === place,
  );
}

/** Plays one name's rounds, and adds the kinds of call that succeeded to `succeeded`. */
async function play(name, succeeded) {
  const pick = picker(`${SEED} ${name}`);
  let [states, snapshots, seen] = [[{ snapshots: {} }], [], undefined];
  for (let round = 0; round < ROUNDS; round++) {
    const count = 1 + pick([...Array(MOST_AT_ONCE).keys()]);
    const calls = Array.from({ length: count }, () => randomCall(pick, seen?.sessions.at(-1), snapshots));
    const events = await Promise.all(calls.map(async (call) => ({ call, reply: await send(name, call) })));
    snapshots = await ownSnapshots(name);
    seen = await observe(name, snapshots);

    const next = explanations(states, events, seen);
    if (next.length === 0) {
      const replies = events.map(({ call, reply }) => [call, reply.status, reply.json?.error, reply.note]);
      assert.fail(
        `no order explains round ${round} of ${name}: ${inspect({ states, replies, seen }, { depth: 5 })}`,
      );
    }
    states = next;
    for (const { call, reply } of events) if (reply.status < 300) succeeded.add(call.kind);
    if (seen?.disk !== undefined) {
      const note = `${name} in round ${round}`;
      for (const { sandbox } of states) sandbox.disk = note;
      await api.write(seen.sessions.at(-1), "/note", note);
      // That has woken it.
      if (seen.paused) await api.pause(name);
    }
  }
}

test(`concurrent lifecycle calls agree with the model, and leak nothing (E2E_SEED=${SEED})`, async () => {
  const untilIdle = await noteIdle(server);
  const succeeded = new Set();
  await times(NAMES, (number) => play(`name-${number}`, succeeded));
  assert.deepEqual(succeeded, new Set(KINDS));
  await assertVolumesMatchRecords(server);
  await clear(server);
  await untilIdle();
});
