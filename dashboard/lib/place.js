// Where the user is. It is all in the address, so that a view can be bookmarked, shared and gone back to.
// Any site can send a browser to such an address, so arriving at one only ever reads.

import { queryOf } from "./api.js";
import { h } from "./dom.js";

/** @import { Child, Place } from "./types.js" */

/** @returns {Place} */
export const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Place} place */
export const hrefOf = (place) => `#${queryOf(place)}`;

/** @param {Place} place */
export function go(place) {
  location.hash = hrefOf(place);
}

/**
 * @param {Place} place
 * @param {Child[]} children
 */
export const link = (place, ...children) => h("a", { href: hrefOf(place) }, children);

/**
 * A row of links, of which one may be current.
 *
 * @param {"tabs" | "filter"} style
 * @param {string} label
 * @param {{ text: string, place: Place, current: boolean }[]} choices
 */
export function choiceLinks(style, label, choices) {
  const links = choices.map(({ text, place, current }) =>
    h("a", { href: hrefOf(place), "aria-current": current && "page" }, text),
  );
  return h("nav", { class: style, "aria-label": label }, links);
}

/**
 * @param {Place} place
 * @param {string | null} next The cursor of the following page.
 */
export function pager(place, next) {
  const first = place.cursor && link({ ...place, cursor: undefined }, "First page");
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    first,
    next && link({ ...place, cursor: next }, "Next page"),
  );
}

/**
 * A box whose text, on Enter, becomes a field of the address.
 *
 * @param {Place} place
 * @param {string} field
 * @param {string} label
 */
export function searchBox(place, field, label) {
  const input = h("input", {
    type: "search",
    id: field,
    value: place[field],
    placeholder: label,
    "aria-label": label,
  });
  const form = h("form", { role: "search" }, input);
  form.onsubmit = (event) => {
    event.preventDefault();
    go({ ...place, [field]: input.value.trim() });
  };
  input.oninput = () => input.value === "" && form.requestSubmit();
  return form;
}

/**
 * A menu whose choice becomes a field of the address.
 *
 * @param {Place} place
 * @param {string} field
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 */
export function menu(place, field, label, choices) {
  const options = choices.map(([value, text]) =>
    h("option", { value, selected: value === place[field] }, text),
  );
  const select = h("select", { id: field }, options);
  select.onchange = () => go({ ...place, [field]: select.value, cursor: undefined });
  return h("label", {}, label, select);
}
