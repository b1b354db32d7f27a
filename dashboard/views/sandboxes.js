// The project's sandboxes, a page at a time. The server filters, so the number on record costs nothing here.

import { get } from "../lib/api.js";
import { badge, empty, h, note, table } from "../lib/dom.js";
import { counted, imageOf, sizeOf, stateOf, tagsOf, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { choiceLinks, link, pager, searchBox } from "../lib/place.js";

/** @import { Place, Project, SandboxPage, SandboxRecord, View } from "../lib/types.js" */

const PAGE_SIZE = "50";
const STATUSES = { All: undefined, Running: "running", Stopped: "stopped" };
const HEADINGS = ["Name", "State", "Forked from", "Image", "Engine", "Size", "Tags", "Created"];

/** @param {View} view */
export async function sandboxesView({ place, signal }) {
  const { prefix, status, cursor } = place;
  // The API filters by one or the other.
  const filter = prefix ? { namePrefix: prefix, sortBy: "name", sortOrder: "asc" } : { status };
  const load = () =>
    Promise.all([
      get("forkyard/v1/project", {}, signal),
      get("v2/sandboxes", { ...filter, cursor, limit: PAGE_SIZE }, signal),
    ]);
  const statuses = Object.entries(STATUSES).map(([text, value]) => ({
    text,
    place: { status: value },
    current: !prefix && value === status,
  }));
  return [
    h(
      "div",
      { class: "bar" },
      h("h1", {}, "Sandboxes"),
      searchBox({ prefix }, "prefix", "Name starts with"),
      choiceLinks("filter", "State", statuses),
    ),
    await live(signal, load, ([{ project }, page]) => [summary(project), listing(place, page)]),
  ];
}

/** @param {Project} project */
function summary({ usage, quotas }) {
  const quota = (/** @type {number | undefined} */ limit) => limit !== undefined && ` of ${limit} allowed`;
  return note(
    `${usage.runningSandboxes} running`,
    quota(quotas.runningSandboxes),
    `, with ${counted(usage.vcpus, "vCPU")}`,
    quota(quotas.vcpus),
  );
}

/**
 * @param {Place} place
 * @param {SandboxPage} page
 */
function listing(place, { sandboxes, pagination }) {
  if (sandboxes.length > 0) return [table(HEADINGS, sandboxes.map(row)), pager(place, pagination.next)];
  if (place.prefix || place.status || place.cursor) {
    const hint = place.prefix && "Names are matched from their start, and letter case counts. ";
    return empty("No sandbox matches", hint, link({}, "Show all"));
  }
  return empty(
    "No sandboxes yet",
    "Make one with an SDK or ",
    h("code", {}, "forkyard create box"),
    ", and it appears here.",
  );
}

/** @param {SandboxRecord} sandbox */
function row(sandbox) {
  const { name, forkedFrom, engine, createdAt } = sandbox;
  return [
    link({ sandbox: name }, h("strong", {}, name)),
    badge(stateOf(sandbox)),
    forkedFrom,
    imageOf(sandbox),
    engine,
    sizeOf(sandbox),
    tagsOf(sandbox).map((tag) => badge("tag", tag)),
    time(createdAt),
  ];
}
