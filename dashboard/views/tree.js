// The fork tree: a sandbox's family as a picture, in which each member is a link.

import { get } from "../lib/api.js";
import { h, note, svg } from "../lib/dom.js";
import { stateOf, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { hrefOf } from "../lib/place.js";

/** @import { SandboxPage, SandboxRecord, View } from "../lib/types.js" */
/** @typedef {{ sandbox: SandboxRecord, x: number, y: number, parent?: Member }} Member */

const MEMBERS_SHOWN = "100";
const [ROW, INDENT, MARGIN, LABEL_WIDTH, NAME_LENGTH] = [46, 22, 18, 190, 22];

/**
 * The oldest members, so that no fork is given without the sandbox that it came from.
 *
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<SandboxPage>}
 */
export const familyOf = (name, signal) =>
  get("v2/sandboxes", { familyOf: name, sortOrder: "asc", limit: MEMBERS_SHOWN }, signal);

/**
 * @param {string} name
 * @param {View} view
 */
export async function forkTree(name, { place, signal }) {
  const draw = (/** @type {SandboxPage} */ { sandboxes, pagination }) => [
    picture(layOut(sandboxes), name, place.tab),
    sandboxes.length === 1 && !sandboxes[0].forkedFrom && note("Its forks will branch from here."),
    pagination.next && note(`These are the first ${MEMBERS_SHOWN} of a larger family.`),
  ];
  const tree = await live(signal, () => familyOf(name, signal), draw);
  return h("aside", { class: "card tree", "aria-label": "Fork tree" }, h("h2", {}, "Fork tree"), tree);
}

/**
 * Gives each sandbox a row, beneath its parent and one step to the right.
 *
 * @param {SandboxRecord[]} sandboxes
 */
function layOut(sandboxes) {
  // A newer sandbox may have taken the name of a deleted parent.
  const children = Map.groupBy(sandboxes, ({ forkedFrom, createdAt }) =>
    sandboxes.find((other) => other.name === forkedFrom && other.createdAt < createdAt),
  );
  /** @type {Member[]} */
  const members = [];
  const addChildren = (/** @type {Member | undefined} */ parent) => {
    for (const sandbox of children.get(parent?.sandbox) ?? []) {
      const member = {
        sandbox,
        parent,
        x: parent ? parent.x + INDENT : MARGIN,
        y: (members.length + 0.5) * ROW,
      };
      members.push(member);
      addChildren(member);
    }
  };
  addChildren(undefined);
  return members;
}

/**
 * @param {Member[]} members
 * @param {string} current
 * @param {string | undefined} tab
 */
function picture(members, current, tab) {
  const width = Math.max(0, ...members.map(({ x }) => x)) + LABEL_WIDTH;
  const edges = members.map(
    ({ x, y, parent }) =>
      parent && svg("path", { d: `M${parent.x} ${parent.y + 6}V${y - 14}q0 14 14 14H${x - 6}` }),
  );
  const nodes = members.map((member) => node(member, member.sandbox.name === current, tab));
  return svg("svg", { width, height: members.length * ROW }, nodes, edges);
}

/**
 * @param {Member} member
 * @param {boolean} current
 * @param {string | undefined} tab
 */
function node({ sandbox, x, y, parent }, current, tab) {
  const { name, forkedFrom, createdAt } = sandbox;
  const label = forkedFrom ? `${name}, a fork of ${forkedFrom}` : name;
  const detail = forkedFrom && !parent ? "its parent is gone" : `made ${time(createdAt)}`;
  return svg(
    "a",
    { href: hrefOf({ sandbox: name, tab }), "aria-current": current && "page", "aria-label": label },
    svg("title", {}, label),
    svg("rect", { y: y - ROW / 2 + 2, width: "100%", height: ROW - 4, rx: 6 }),
    svg("circle", { class: stateOf(sandbox), cx: x, cy: y, r: 6 }),
    svg(
      "text",
      { x: x + 14, y: y - 2 },
      name.length > NAME_LENGTH ? `${name.slice(0, NAME_LENGTH - 1)}…` : name,
    ),
    svg("text", { class: "muted", x: x + 14, y: y + 13 }, `${stateOf(sandbox)} · ${detail}`),
  );
}
