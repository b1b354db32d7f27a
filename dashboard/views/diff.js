// A sandbox's files beside those of a relative, a snapshot or its image.

import { get } from "../lib/api.js";
import { badge, empty, fill, h, inParts, note } from "../lib/dom.js";
import { bytes, counted, octal, time } from "../lib/format.js";
import { later } from "../lib/live.js";
import { sideBySide } from "../lib/patch.js";
import { menu, searchBox } from "../lib/place.js";
import { familyOf } from "./tree.js";

/** @import { Change, Diff, Entry, SandboxRecord, SnapshotRecord, Tab } from "../lib/types.js" */
/** @import { Line, Row } from "../lib/patch.js" */

const [CHANGES_AT_A_TIME, ROWS_AT_A_TIME, OPEN_AT_FIRST] = [100, 500, 5];
const IMAGE = "image";
const OMISSIONS = { binary: "It is not text.", too_large: "It is too large to compare line by line." };

/** @param {Tab} tab */
export async function diffTab({ place, sandbox, signal }) {
  const choices = await subjects(sandbox, signal);
  const parent = `sandbox:${sandbox.forkedFrom}`;
  const from = place.from ?? (choices.has(parent) ? parent : IMAGE);
  if (!choices.has(from)) choices.set(from, from);
  const query = { from: from === IMAGE ? undefined : from, to: `sandbox:${sandbox.name}`, path: place.path };
  const sides = [choices.get(from) ?? from, sandbox.name];
  return [
    h(
      "div",
      { class: "bar" },
      menu({ ...place, from }, "from", "Compare with", [...choices]),
      searchBox(place, "path", "Only beneath this path"),
    ),
    later(async () => listing(await get("forkyard/v1/diff", query, signal), sandbox.cwd, sides)),
  ];
}

/**
 * @param {SandboxRecord} sandbox
 * @param {AbortSignal} signal
 */
async function subjects({ name }, signal) {
  /** @type {[{ sandboxes: SandboxRecord[] }, { snapshots: SnapshotRecord[] }]} */
  const [{ sandboxes }, { snapshots }] = await Promise.all([
    familyOf(name, signal),
    get("v2/sandboxes/snapshots", { name, limit: "50" }, signal),
  ]);
  const choices = new Map([[IMAGE, "Its image"]]);
  for (const other of sandboxes) if (other.name !== name) choices.set(`sandbox:${other.name}`, other.name);
  for (const { id, status, origin, createdAt } of snapshots) {
    if (status === "created") choices.set(`snapshot:${id}`, `Its ${origin} at ${time(createdAt)}`);
  }
  return choices;
}

/**
 * @param {Diff} diff
 * @param {string} cwd What is beneath it comes first, being the likeliest to matter.
 * @param {string[]} sides
 */
function listing({ changes, truncated }, cwd, sides) {
  if (changes.length === 0) return empty("No differences", "The two have the same files here.");
  const rank = (/** @type {Change} */ { path }) => Number(!path.startsWith(cwd));
  const sorted = changes.toSorted((one, other) => rank(one) - rank(other));
  const opened = sorted.filter(({ patch }) => patch).slice(0, OPEN_AT_FIRST);
  return [
    note(counted(changes.length, "difference"), truncated && ", and more that the server left out"),
    inParts(sorted, CHANGES_AT_A_TIME, (part) =>
      part.map((change) => details(change, sides, opened.includes(change))),
    ),
  ];
}

/**
 * @param {Change} change
 * @param {string[]} sides
 * @param {boolean} open
 */
function details({ path, change, before, after, patch, patchOmitted }, sides, open) {
  const summary = h(
    "summary",
    { class: "summary" },
    h("code", {}, path),
    h("span", { class: "muted" }, differences(before, after)),
    badge(change),
  );
  const body = h("div");
  const element = h("details", { class: "card", open }, summary, body);
  const content = () =>
    patch
      ? inParts(sideBySide(patch), ROWS_AT_A_TIME, (rows) => patchTable(rows, sides))
      : note(patchOmitted ? OMISSIONS[patchOmitted] : "There are no lines to compare.");
  element.ontoggle = () => fill(body, element.open && content());
  return element;
}

/**
 * What there is to say of an entry, leaving out what both sides share.
 *
 * @param {Entry | undefined} before
 * @param {Entry | undefined} after
 */
function differences(before, after) {
  const [first, second] = [before, after].flatMap((entry) => (entry ? [describe(entry)] : []));
  if (!second) return first[0];
  return first.flatMap((was, index) => (was === second[index] ? [] : `${was} → ${second[index]}`)).join(", ");
}

/** @param {Entry} entry */
function describe({ type, size, mode, uid, gid, target }) {
  const kind = type === "file" ? bytes(size) : target ? `link to ${target}` : type;
  return [kind, `mode ${octal(mode)}`, `owner ${uid}:${gid}`];
}

/**
 * @param {Row[]} rows
 * @param {string[]} sides
 */
function patchTable(rows, sides) {
  const cell = (/** @type {Line | undefined} */ line, /** @type {string} */ kind) =>
    h("td", { class: line ? kind : "absent", "data-line": line?.number }, line?.text);
  const body = rows.map(({ left, right, kind }) =>
    h(
      "tr",
      { class: kind },
      cell(left, kind === "changed" ? "removed" : ""),
      cell(right, kind === "changed" ? "added" : ""),
    ),
  );
  const head = h(
    "tr",
    {},
    sides.map((side) => h("th", { scope: "col" }, side)),
  );
  return h("table", { class: "patch" }, h("thead", {}, head), h("tbody", {}, body));
}
