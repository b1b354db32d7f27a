// The server's account of a failure.

import { get, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";

/** @import { Explanation } from "../lib/types.js" */

/**
 * Gives nothing if nothing went wrong.
 *
 * @param {string} name
 * @param {string | undefined} commandId
 * @param {AbortSignal} signal
 */
export async function explanationOf(name, commandId, signal) {
  /** @type {Explanation} */
  const explanation = await get(route`forkyard/v1/sandboxes/${name}/explanation`, { commandId }, signal);
  return explanation.class === "none" ? undefined : explanation;
}

/** @param {Explanation} explanation */
export function explanationView({ inference, class: kind, confidence, facts, missing, nextStep }) {
  const evidence = facts.map(({ source, text }) =>
    h("dd", {}, text, source === "guest" && h("span", { class: "muted" }, " (reported by the guest)")),
  );
  return h(
    "section",
    { class: "explanation", "aria-label": "Explanation" },
    h("h3", {}, inference),
    h(
      "dl",
      {},
      [h("dt", {}, "Class"), h("dd", {}, `${words(kind)} (${confidence})`)],
      [h("dt", {}, "Facts"), evidence],
      missing.length > 0 && [h("dt", {}, "Not known"), missing.map((text) => h("dd", {}, text))],
      [h("dt", {}, "Next"), h("dd", {}, nextStep)],
    ),
  );
}
