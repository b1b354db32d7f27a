// Building elements. Every string becomes a text node or an attribute's value, and never markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** What could hide or reorder text: the characters that the command line escapes too. */
const CONTROL_CHARACTERS = /[^\P{Cc}\n\t]|[\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
const FOCUSABLE = "a, button, input, select";

/** @param {string} text */
function escapeControls(text) {
  const escape = (/** @type {number} */ byte) => `\\x${byte.toString(16).padStart(2, "0")}`;
  return text.replace(CONTROL_CHARACTERS, (character) =>
    Array.from(new TextEncoder().encode(character), escape).join(""),
  );
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (!child) return [];
  return [typeof child === "string" ? escapeControls(child) : child];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, escapeControls(String(value)));
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Name
 * @param {Name} name
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (name, attributes = {}, ...children) =>
  build(document.createElement(name), attributes, children);

/**
 * @param {keyof SVGElementTagNameMap} name
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (name, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

/**
 * Replaces an element's children. If one had the keyboard's focus, its successor gets it.
 *
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const identity = (/** @type {Element} */ element) =>
    element.id || element.getAttribute("href") || element.textContent;
  const focused = document.activeElement;
  const wanted = focused && parent.contains(focused) && identity(focused);
  parent.replaceChildren(...nodesOf(children));
  if (!wanted) return;
  const candidates = /** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll(FOCUSABLE));
  [...candidates].find((element) => identity(element) === wanted)?.focus({ preventScroll: true });
}

/**
 * @param {string} text
 * @param {() => unknown} action
 * @param {Attributes} attributes
 */
export function button(text, action, attributes = {}) {
  return Object.assign(h("button", { type: "button", ...attributes }, text), {
    onclick: () => void action(),
  });
}

/**
 * @param {string} tone A class that gives it its colour.
 * @param {string} text
 */
export const badge = (tone, text = tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} children */
export const note = (...children) => h("p", { class: "muted" }, children);

/** @param {unknown} error */
export const problem = (error) =>
  h("p", { class: "problem", role: "alert" }, error instanceof Error ? error.message : String(error));

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("h2", {}, title), note(advice));

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = h(
    "tr",
    {},
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("div", { class: "card scrolls" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * Draws a long list one part at a time, so that its length costs the page nothing.
 *
 * @template T
 * @param {T[]} items
 * @param {number} size
 * @param {(part: T[]) => Child} draw
 */
export function inParts(items, size, draw) {
  const element = h("div");
  const show = (/** @type {number} */ start) => {
    const end = Math.min(start + size, items.length);
    const controls = [
      h("span", { class: "muted" }, `${start + 1} to ${end} of ${items.length}`),
      button("Previous", () => show(start - size), { disabled: start === 0 }),
      button("Next", () => show(end), { disabled: end === items.length }),
    ];
    fill(
      element,
      draw(items.slice(start, end)),
      items.length > size && h("div", { class: "pager" }, controls),
    );
  };
  show(0);
  return element;
}
