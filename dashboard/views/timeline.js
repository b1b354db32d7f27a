// What happened in a session, newest first: its start, commands, snapshots, pauses and end.

import { get, route } from "../lib/api.js";
import { badge, button, fill, h, note } from "../lib/dom.js";
import { bytes, commandLine, duration, time, words } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { explanationOf, explanationView } from "./explanation.js";
import { showOutput } from "./output.js";

/** @import { Child, CommandRecord, EventRecord, Session, SnapshotRecord, Tab } from "../lib/types.js" */
/** @typedef {{ id: string, at: number, summary: Child, command?: CommandRecord }} Moment */

const MOMENTS_AT_A_TIME = 100;
const SNAPSHOTS = {
  stop: "Files kept in a snapshot",
  checkpoint: "Checkpoint taken",
  fork: "Forked while running",
};
/** @type {Record<string, string>} */
const PAUSE_EVENTS = { "session.paused": "Paused", "session.woken": "Woken" };
const ENDS = {
  requested: "Stopped on request",
  snapshot: "Stopped for a snapshot",
  timeout: "Stopped at its timeout",
  exited: "Stopped because its processes died",
  memory: "Stopped at its memory limit",
};

/** @param {Tab} tab */
export async function timelineTab(tab) {
  const [verdict, list, footer] = [h("div"), h("ol", { class: "timeline" }), h("div")];
  let shown = MOMENTS_AT_A_TIME;
  const update = (/** @type {Awaited<ReturnType<typeof load>>} */ story) => {
    const moments = momentsOf(tab, story);
    shown = Math.max(shown, moments.findIndex(({ id }) => id === tab.place.command) + 1);
    const showOlder = () => {
      shown += MOMENTS_AT_A_TIME;
      update(story);
    };
    place(tab, list, moments.slice(0, shown));
    fill(verdict, story.explanation && explanationView(story.explanation));
    fill(
      footer,
      story.commands.length === 0 && note("No command has run in this session."),
      moments.length > shown && button("Show older", showOlder),
    );
  };
  /** @type {{ answer: Awaited<ReturnType<typeof explanationOf>> } | undefined} */
  let explained;
  // Asked for once, since each time is an entry in the audit log.
  const explain = async () =>
    (explained ??= { answer: await explanationOf(tab.sandbox.name, undefined, tab.signal) }).answer;
  const pausesOf = pauseEvents(tab);
  const trouble = await watch(tab.signal, () => load(tab, explain, pausesOf), update);
  const linked = [...list.children].find(({ id }) => id === tab.place.command)?.querySelector("details");
  (linked ?? list.querySelector("details:has(.failed)"))?.setAttribute("open", "");
  if (linked) focusOnceShown(linked);
  return [trouble, verdict, list, footer];
}

/** @param {HTMLElement} details It is not in the page yet. */
function focusOnceShown(details) {
  const observer = new ResizeObserver(() => {
    if (!details.isConnected) return;
    observer.disconnect();
    details.querySelector("summary")?.focus();
  });
  observer.observe(details);
}

/**
 * Gives a function that gives the sandbox's pauses and wakes. It asks for them only when the session has changed.
 *
 * @param {Tab} tab
 */
function pauseEvents({ sandbox, signal }) {
  const query = {
    sandbox: sandbox.name,
    type: Object.keys(PAUSE_EVENTS).join(),
    sortOrder: "desc",
    limit: "50",
  };
  /** @type {{ updatedAt: number, events: EventRecord[] } | undefined} */
  let known;
  return async (/** @type {Session} */ { updatedAt }) => {
    if (known?.updatedAt === updatedAt) return known.events;
    known = { updatedAt, events: (await get("forkyard/v1/events", query, signal)).events };
    return known.events;
  };
}

/**
 * @param {Tab} tab
 * @param {() => ReturnType<typeof explanationOf>} explain
 * @param {ReturnType<typeof pauseEvents>} pausesOf
 */
async function load({ sandbox, session: { id }, signal }, explain, pausesOf) {
  /** @type {[{ session: Session }, { commands: CommandRecord[] }, { snapshots: SnapshotRecord[] }]} */
  const [{ session }, { commands }, { snapshots }] = await Promise.all([
    get(route`v2/sandboxes/sessions/${id}`, {}, signal),
    get(route`v2/sandboxes/sessions/${id}/cmd`, {}, signal),
    get("v2/sandboxes/snapshots", { name: sandbox.name, limit: "50" }, signal),
  ]);
  const events = await pausesOf(session);
  const ended = session.status === "stopped" ? await explain() : undefined;
  // A stop that someone asked for needs no explaining, and a command's failure is shown with the command.
  const unexpected = ended?.sessionId === id && !ended.commandId && ended.cause !== "session_stopped";
  return { session, commands, snapshots, events, explanation: unexpected ? ended : undefined };
}

/**
 * @param {Tab} tab
 * @param {Awaited<ReturnType<typeof load>>} story
 * @returns {Moment[]}
 */
function momentsOf({ sandbox }, { session, commands, snapshots, events }) {
  const { startedAt, sourceSnapshotId, restored, stoppedAt, stopReason } = session;
  const origin = sourceSnapshotId ? ["a snapshot ", h("code", {}, sourceSnapshotId)] : "its image";
  return [
    {
      id: "start",
      at: startedAt,
      summary: [`${sandbox.name} started from `, origin, restored && ", with its memory"],
    },
    ...commands.map((command) => ({
      id: command.id,
      at: command.startedAt,
      summary: summarise(command, session),
      command,
    })),
    ...snapshots
      .filter(({ sourceSessionId }) => sourceSessionId === session.id)
      .map(({ id, createdAt, origin, memoryBytes }) => ({
        id,
        at: createdAt,
        summary: [
          `${SNAPSHOTS[origin]} `,
          h("code", {}, id),
          memoryBytes !== undefined && [" ", badge("tag", `with ${bytes(memoryBytes)} of memory`)],
        ],
      })),
    ...events
      .filter(({ sessionId }) => sessionId === session.id)
      .map(({ id, at, type }) => ({ id: `event-${id}`, at, summary: PAUSE_EVENTS[type] })),
    ...(stoppedAt ? [{ id: "stop", at: stoppedAt, summary: ENDS[stopReason ?? "requested"] }] : []),
  ].sort((one, other) => other.at - one.at);
}

/**
 * @param {CommandRecord} command
 * @param {Session} session
 */
function summarise(
  { name, args, service, continues, exitCode, endReason = "exit", durationMs },
  { pausedAt },
) {
  const ending = endReason === "exit" ? `exit ${exitCode}` : words(endReason);
  return [
    h("code", {}, commandLine(name, args)),
    service && h("span", { class: "muted" }, `service ${service}`),
    continues && h("span", { class: "muted" }, "carried on from memory"),
    durationMs !== undefined && h("span", { class: "muted" }, duration(durationMs)),
    exitCode === null
      ? badge(pausedAt ? "paused" : "running")
      : badge(ending === "exit 0" ? "passed" : "failed", ending),
  ];
}

/**
 * Rows that are there already stay in place, so that open output keeps its stream, scrolling and selection.
 *
 * @param {Tab} tab
 * @param {HTMLElement} list
 * @param {Moment[]} moments
 */
function place(tab, list, moments) {
  const rows = new Map(Array.from(list.children, (row) => [row.id, row]));
  let next = list.firstElementChild;
  for (const moment of moments) {
    const row = rows.get(moment.id) ?? newRow(tab, moment);
    rows.delete(moment.id);
    fill(/** @type {Element} */ (row.querySelector(".summary")), moment.summary);
    if (row === next) next = row.nextElementSibling;
    else list.insertBefore(row, next);
  }
  for (const row of rows.values()) row.remove();
}

/**
 * @param {Tab} tab
 * @param {Moment} moment
 */
function newRow(tab, { id, at, command }) {
  const content = command ? commandDetails(tab, command) : h("div", { class: "summary muted" });
  return h("li", { id }, h("time", { class: "muted" }, time(at)), content);
}

/**
 * @param {Tab} tab
 * @param {CommandRecord} command
 */
function commandDetails({ sandbox, user, signal }, command) {
  const body = h("div");
  // The name keeps only one open, since a browser has few connections to follow output with.
  const details = h("details", { class: "card", name: "command" }, h("summary", { class: "summary" }), body);
  let opening = new AbortController();
  details.ontoggle = () => {
    opening.abort();
    opening = new AbortController();
    fill(
      body,
      details.open && showOutput(sandbox.name, command, user, AbortSignal.any([signal, opening.signal])),
    );
  };
  return details;
}
