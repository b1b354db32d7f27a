// Parts of a page that are loaded after it, or kept up to date.

import { fill, h, note, problem } from "./dom.js";

/** @import { Child } from "./types.js" */

const INTERVAL_MS = 2000;

/**
 * An element that shows what `load` gives, or why it failed.
 *
 * @param {() => Promise<Child>} load
 */
export function later(load) {
  const element = h("div", {}, h("div", { class: "loading" }, note("Loading…")));
  load().then(
    (content) => fill(element, content),
    (error) => fill(element, problem(error)),
  );
  return element;
}

/**
 * Calls `load` now and then until `signal` aborts, and `update` whenever its answer has changed. Only the first
 * failure is thrown; a later one shows in the element that this gives, until the next success.
 *
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(answer: T) => void} update
 */
export async function watch(signal, load, update) {
  const trouble = h("div");
  let last = "";
  const refresh = async () => {
    const answer = await load();
    const text = JSON.stringify(answer);
    if (text !== last) update(answer);
    last = text;
    fill(trouble);
  };
  // The next wait begins when an answer is in, so a slow server is not asked more.
  const poll = async () => {
    if (signal.aborted) return;
    if (!document.hidden) await refresh().catch((error) => fill(trouble, problem(error)));
    setTimeout(poll, INTERVAL_MS);
  };
  await refresh();
  setTimeout(poll, INTERVAL_MS);
  return trouble;
}

/**
 * An element that is drawn again whenever the answer of `load` has changed.
 *
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(answer: T) => Child} draw
 */
export async function live(signal, load, draw) {
  const content = h("div");
  return h("div", {}, await watch(signal, load, (answer) => fill(content, draw(answer))), content);
}
