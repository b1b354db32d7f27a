// A browser of a sandbox's files, running or not. A file is only ever shown as text or saved, never opened.

import { chunksOf, get, ApiError, request, route } from "../lib/api.js";
import { button, empty, fill, h, inParts, note, problem, table } from "../lib/dom.js";
import { bytes, octal, time } from "../lib/format.js";
import { later } from "../lib/live.js";
import { link } from "../lib/place.js";

/** @import { Listing, Place, Tab } from "../lib/types.js" */

const ENTRIES_AT_A_TIME = 200;
const BYTES_SHOWN = 256 * 1024;

/** @param {Tab} tab */
export async function filesTab({ place, sandbox, signal }) {
  const path = place.path ?? sandbox.cwd;
  const parts = path.split("/").filter(Boolean);
  const base = route`forkyard/v1/sandboxes/${sandbox.name}`;
  const [saving, outcome] = [h("span"), h("div")];
  const offer = (/** @type {string} */ text, /** @type {string} */ kind, /** @type {string} */ suffix) => {
    const download = () =>
      request(`${base}/${kind}`, { path }, { signal })
        .then((response) => save(response, (parts.at(-1) ?? sandbox.name) + suffix))
        .catch((error) => fill(outcome, problem(error)));
    fill(saving, button(text, download));
  };
  const load = async () => {
    // Only the server can tell what a link leads to.
    const listing = await get(`${base}/files`, { path }, signal).catch((error) => {
      if (!(error instanceof ApiError && error.code === "file_error")) throw error;
    });
    if (!listing) {
      const content = await preview(await request(`${base}/file`, { path }, { signal }));
      offer("Download", "file", "");
      return content;
    }
    offer("Download as .tar.gz", "archive", ".tar.gz");
    return directory(place, parts, listing);
  };
  return [h("div", { class: "bar" }, breadcrumbs(place, parts), saving), outcome, later(load)];
}

/**
 * @param {Place} place
 * @param {string[]} parts
 */
const at = (place, parts) => ({ ...place, path: `/${parts.join("/")}` });

/**
 * @param {Place} place
 * @param {string[]} parts
 */
function breadcrumbs(place, parts) {
  const steps = parts.map((part, index) => ["/", link(at(place, parts.slice(0, index + 1)), part)]);
  return h("nav", { class: "path", "aria-label": "Path" }, link(at(place, []), "Disk"), steps);
}

/**
 * @param {Place} place
 * @param {string[]} parts
 * @param {Listing} listing
 */
function directory(place, parts, { entries, truncated }) {
  if (entries.length === 0) return empty("This directory is empty");
  const row = (
    /** @type {Listing["entries"][number]} */ { name, type, target, size, mode, uid, gid, modifiedAt },
  ) => [
    [
      link(at(place, [...parts, name]), h("code", {}, name, type === "directory" && "/")),
      target && h("code", { class: "muted" }, ` → ${target}`),
    ],
    type === "file" && bytes(size),
    octal(mode),
    `${uid}:${gid}`,
    time(modifiedAt),
  ];
  const sorted = entries.toSorted(
    (one, other) => Number(other.type === "directory") - Number(one.type === "directory"),
  );
  return [
    inParts(sorted, ENTRIES_AT_A_TIME, (part) =>
      table(["Name", "Size", "Mode", "Owner", "Modified"], part.map(row)),
    ),
    truncated && note("The directory has more entries than the server lists."),
  ];
}

/** @param {Response} response */
async function preview(response) {
  const chunks = [];
  let size = 0;
  for await (const chunk of chunksOf(response)) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > BYTES_SHOWN) break;
  }
  const text = await new Blob(chunks).slice(0, BYTES_SHOWN).text();
  if (size === 0) return empty("This file is empty");
  if (text.includes("\0")) return empty("This file is not text", "Download it to look inside.");
  return [
    h("pre", { class: "card file", tabindex: 0, "aria-label": "Content" }, text.replaceAll("\r\n", "\n")),
    size > BYTES_SHOWN && note(`This is the first ${bytes(BYTES_SHOWN)}. Download the file for the rest.`),
  ];
}

/**
 * @param {Response} response
 * @param {string} name
 */
async function save(response, name) {
  // A blob has this page's origin, so its type must be one that no browser would run.
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
