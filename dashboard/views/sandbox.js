// One sandbox: its state and actions, its fork tree, and a tab.

import { ApiError, get, route } from "../lib/api.js";
import { badge, fill, h } from "../lib/dom.js";
import { bytes, duration, imageOf, sizeOf, stateOf, tagsOf, time } from "../lib/format.js";
import { later, watch } from "../lib/live.js";
import { choiceLinks, link, menu } from "../lib/place.js";
import { actions } from "./actions.js";
import { diffTab } from "./diff.js";
import { filesTab } from "./files.js";
import { networkTab } from "./network.js";
import { servicesTab } from "./services.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";
import { forkTree } from "./tree.js";
import { usageTab } from "./usage.js";

/** @import { Child, SandboxReply, Session, SnapshotRecord, View } from "../lib/types.js" */

const TABS = [
  { text: "Timeline", draw: timelineTab, ofSession: true },
  { text: "Services", draw: servicesTab },
  { text: "Usage", draw: usageTab, ofSession: true },
  { text: "Network", draw: networkTab, ofSession: true },
  { text: "Files", draw: filesTab },
  { text: "Diff", draw: diffTab },
  { text: "Terminal", draw: terminalTab },
];
const SESSIONS_OFFERED = "50";
/** A tab that loads within this appears with its page, which then does not flicker or lose the focus. */
const TAB_WAIT_MS = 500;

/** @param {View} view */
export async function sandboxView(view) {
  const { place, signal } = view;
  const { sandbox: name = "", session } = place;
  const tab = TABS.find(({ text }) => text.toLowerCase() === place.tab) ?? TABS[0];
  const [heading, panel] = [h("div"), h("div")];

  /** The tab starts again when the sandbox resumes. */
  let shown = { session: "", lifetime: new AbortController() };
  /** @type {Promise<Child>} */
  let opened = Promise.resolve(null);
  const update = (/** @type {Awaited<ReturnType<typeof load>>} */ reply) => {
    fill(heading, describe(view, reply));
    if (shown.session === reply.session.id) return;
    shown.lifetime.abort();
    shown = { session: reply.session.id, lifetime: new AbortController() };
    const inner = { ...view, signal: AbortSignal.any([signal, shown.lifetime.signal]) };
    opened = openTab(tab, inner, reply);
    fill(
      panel,
      later(() => opened),
    );
  };
  const [trouble, tree] = await Promise.all([
    watch(signal, () => load(name, signal), update),
    forkTree(name, view),
  ]);
  await Promise.race([
    Promise.allSettled([opened]),
    new Promise((resolve) => setTimeout(resolve, TAB_WAIT_MS)),
  ]);
  const tabs = TABS.map((each) => ({
    text: each.text,
    place: { sandbox: name, tab: each.text.toLowerCase(), session },
    current: each === tab,
  }));
  const body = h("section", {}, choiceLinks("tabs", "Views", tabs), panel);
  return [trouble, heading, h("div", { class: "columns" }, tree, body)];
}

/**
 * The sandbox, and the size of the memory that it would resume with.
 *
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<SandboxReply & { memoryBytes?: number }>}
 */
async function load(name, signal) {
  /** @type {SandboxReply} */
  const reply = await get(route`v2/sandboxes/${name}`, {}, signal);
  const { status, engine, currentSnapshotId: id } = reply.sandbox;
  if (status !== "stopped" || engine !== "gvisor" || !id) return reply;
  try {
    /** @type {{ snapshot: SnapshotRecord }} */
    const { snapshot } = await get(route`v2/sandboxes/snapshots/${id}`, {}, signal);
    return snapshot.status === "created" ? { ...reply, memoryBytes: snapshot.memoryBytes } : reply;
  } catch (error) {
    if (error instanceof ApiError && error.code === "not_found") return reply;
    throw error;
  }
}

/**
 * @param {View} view
 * @param {Awaited<ReturnType<typeof load>>} reply
 */
function describe({ user }, { sandbox, routes, memoryBytes }) {
  const running = sandbox.status === "running";
  const facts = [
    imageOf(sandbox),
    sandbox.engine,
    sizeOf(sandbox),
    sandbox.persistent ? "persistent" : "not persistent",
    running && sandbox.expiresAt !== undefined && `stops at ${time(sandbox.expiresAt)}`,
    sandbox.idlePause !== undefined && `pauses after ${duration(sandbox.idlePause)} idle`,
    sandbox.wake && "resumes on a visit",
    memoryBytes !== undefined && `${bytes(memoryBytes)} of memory saved`,
    ...routes
      .filter((preview) => (running || (sandbox.wake && !sandbox.held)) && !preview.private)
      .map(({ url, port }) => h("a", { href: url, target: "_blank", rel: "noreferrer" }, `port ${port}`)),
    ...tagsOf(sandbox).map((tag) => badge("tag", tag)),
  ];
  const title = h(
    "h1",
    {},
    link({}, "Sandboxes"),
    h("span", { class: "muted" }, "/"),
    sandbox.name,
    badge(stateOf(sandbox)),
  );
  return [
    h("div", { class: "bar" }, title, actions(sandbox, user, memoryBytes !== undefined)),
    h(
      "ul",
      { class: "facts" },
      facts.map((fact) => fact && h("li", {}, fact)),
    ),
  ];
}

/**
 * @param {(typeof TABS)[number]} tab
 * @param {View} view
 * @param {SandboxReply} reply
 */
async function openTab({ draw, ofSession }, view, { sandbox, session: latest }) {
  if (!ofSession) return draw({ ...view, sandbox, session: latest });
  const { place, signal } = view;
  /** @type {{ sessions: Session[] }} */
  const { sessions } = await get(
    "v2/sandboxes/sessions",
    { name: sandbox.name, limit: SESSIONS_OFFERED },
    signal,
  );
  const session = sessions.find(({ id }) => id === place.session) ?? latest;
  const choices = sessions.map(
    ({ id, startedAt }) =>
      /** @type {[string, string]} */ (
        id === latest.id ? ["", "Latest"] : [id, `Started ${time(startedAt)}`]
      ),
  );
  return [
    sessions.length > 1 && h("div", { class: "bar" }, menu(place, "session", "Session", choices)),
    await draw({ ...view, sandbox, session }),
  ];
}
