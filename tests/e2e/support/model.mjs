// What each lifecycle call does to one name, if calls run one at a time.
//
// A state is `{sandbox, snapshots, ending}`. A sandbox has `disk`, the text of its note, only while it runs.
// `ending` has the sessions that this round's calls have ended.
// A stop's snapshot is known by its session's id, since not every reply names it; a checkpoint by its own.

/** Ends the running session, if there is one. */
function halt({ sandbox, snapshots, ending }, keep = sandbox.persistent) {
  if (sandbox.disk === undefined) return;
  ending.push(sandbox.sessions.at(-1));
  if (keep) {
    sandbox.current = sandbox.sessions.at(-1);
    snapshots[sandbox.current] = sandbox.disk;
    sandbox.owned.push(sandbox.current);
  }
  sandbox.disk = undefined;
  sandbox.paused = false;
}

function boot({ sandbox, snapshots }, reply) {
  sandbox.sessions.push(reply.json.session?.id);
  sandbox.disk = snapshots[sandbox.current];
}

/** Each changes the state and gives the status that is due. From the real reply it takes only new ids. */
const CALLS = {
  create(state, { persistent }, reply) {
    if (state.sandbox) return 400;
    state.sandbox = {
      persistent,
      held: false,
      paused: false,
      disk: "",
      sessions: [reply.json.session?.id],
      owned: [],
    };
    return 200;
  },

  stop(state, { session }) {
    if (!state.sandbox.sessions.includes(session)) return 404;
    if (state.sandbox.sessions.at(-1) === session) halt(state);
    return 200;
  },

  snapshot(state, { session }) {
    if (!state.sandbox.sessions.includes(session)) return 404;
    if (state.sandbox.sessions.at(-1) !== session || state.sandbox.disk === undefined) return 410;
    halt(state, true);
    return 201;
  },

  resume(state, _, reply) {
    const { held, disk, current } = state.sandbox;
    if (held) return 409;
    state.sandbox.paused = false;
    if (disk !== undefined) return 200;
    if (current === undefined) return 400;
    if (!(current in state.snapshots)) return 410;
    boot(state, reply);
    return 200;
  },

  pause({ sandbox }) {
    if (sandbox.disk === undefined) return 410;
    sandbox.paused = true;
    return 200;
  },

  /** It wakes the sandbox. It does not wait for a stop or a deletion, and so can find one under way. */
  read({ sandbox, ending }, { session }, reply) {
    if (ending.includes(session) && reply.status === 422) return 422;
    if (!sandbox?.sessions.includes(session)) return 404;
    if (sandbox.sessions.at(-1) !== session || sandbox.disk === undefined) return 410;
    sandbox.paused = false;
    return 200;
  },

  update({ sandbox }, { persistent }) {
    if (sandbox.held) return 409;
    sandbox.persistent = persistent;
    return 200;
  },

  checkpoint({ sandbox, snapshots }, _, reply) {
    if (sandbox.disk === undefined) return 410;
    if (reply.json.snapshot?.sourceSessionId !== sandbox.sessions.at(-1)) return "another session";
    snapshots[reply.json.snapshot?.id] = sandbox.disk;
    sandbox.owned.push(reply.json.snapshot?.id);
    return 201;
  },

  rollback(state, { key }, reply) {
    if (state.sandbox.held) return 409;
    if (!(key in state.snapshots)) return 400;
    const wasRunning = state.sandbox.disk !== undefined;
    halt(state);
    state.sandbox.current = key;
    if (wasRunning) boot(state, reply);
    return 200;
  },

  hold(state) {
    halt(state, true);
    state.sandbox.held = true;
    return 200;
  },

  release({ sandbox }) {
    sandbox.held = false;
    return 200;
  },

  /** A fork also has to have the right note. */
  fork({ sandbox, snapshots }, { live }, reply) {
    if (live && sandbox.disk === undefined && sandbox.current === undefined) return 400;
    const saved = sandbox.current === undefined ? "" : snapshots[sandbox.current];
    const note = live ? (sandbox.disk ?? saved) : saved;
    if (note === undefined) return 410;
    return note === reply.note ? 200 : "another note";
  },

  delete(state) {
    if (state.sandbox.held) return 409;
    halt(state, false);
    state.sandbox = undefined;
    return 200;
  },

  deleteSnapshot({ sandbox, snapshots }, { key }) {
    if (key in snapshots && sandbox?.held && [sandbox.current, ...sandbox.owned].includes(key)) return 409;
    delete snapshots[key];
    return 200;
  },
};

function apply(state, { call, reply }) {
  if (!state.sandbox && !["create", "deleteSnapshot", "read"].includes(call.kind)) return 404;
  return CALLS[call.kind](state, call, reply);
}

/** Each state that some order of these `{call, reply}` events leads to, with every reply as it was. */
export function* outcomes(state, events) {
  if (events.length === 0) yield state;
  for (const [place, event] of events.entries()) {
    const next = structuredClone(state);
    if (apply(next, event) === event.reply.status) yield* outcomes(next, events.toSpliced(place, 1));
  }
}

/** What a caller can see of a state. */
export function visible({ sandbox, snapshots }) {
  if (!sandbox) return undefined;
  const { persistent, held, paused, disk, current, sessions, owned } = sandbox;
  return { persistent, held, paused, disk, current, sessions, kept: owned.filter((key) => key in snapshots) };
}
