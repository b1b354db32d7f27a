// One sandbox: its state and actions, its fork tree, and a tab.

import { get, route } from "../lib/api.js";
import { badge, fill, h } from "../lib/dom.js";
import { imageOf, sizeOf, stateOf, tagsOf, time } from "../lib/format.js";
import { later, watch } from "../lib/live.js";
import { choiceLinks, link, menu } from "../lib/place.js";
import { actions } from "./actions.js";
import { diffTab } from "./diff.js";
import { filesTab } from "./files.js";
import { networkTab } from "./network.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";
import { forkTree } from "./tree.js";
import { usageTab } from "./usage.js";

/** @import { Child, SandboxReply, Session, View } from "../lib/types.js" */

const TABS = [
  { text: "Timeline", draw: timelineTab, ofSession: true },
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
  const update = (/** @type {SandboxReply} */ reply) => {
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
    watch(signal, () => get(route`v2/sandboxes/${name}`, {}, signal), update),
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
 * @param {View} view
 * @param {SandboxReply} reply
 */
function describe({ user }, { sandbox, routes }) {
  const running = sandbox.status === "running";
  const facts = [
    imageOf(sandbox),
    sandbox.engine,
    sizeOf(sandbox),
    sandbox.persistent ? "persistent" : "not persistent",
    running && sandbox.expiresAt !== undefined && `stops at ${time(sandbox.expiresAt)}`,
    ...routes
      .filter((preview) => running && !preview.private)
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
    h("div", { class: "bar" }, title, actions(sandbox, user)),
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
