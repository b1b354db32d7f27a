/** Results as the Markdown tables of docs/performance.md. */

import { isMet, summarise, timesFaster } from "../results.mjs";
import { amount, duration, ratio, target } from "./format.mjs";

/** @import { Result } from "../results.mjs" */

/** @param {Result[]} results */
export function tables(results) {
  const comparisons = results.flatMap((result) => {
    if ("value" in result) return [];
    const times = (/** @type {number[]} */ side) => Object.values(summarise(side)).map(duration);
    const outcome = ratio(timesFaster(result)) + (result.statistic === "p99" ? " at p99" : "");
    const crun = result.crun?.length ? ` (\`crun\`: ${times(result.crun)[0]})` : "";
    return [row(result, [...times(result.ours), result.peer + crun, ...times(result.theirs), outcome])];
  });
  const amounts = results.flatMap((result) =>
    "value" in result ? [row(result, [amount(result.value, result.unit)])] : [],
  );
  return [
    table(["Row", "Work", "Median", "p99", "Peer", "Median", "p99", "Ratio", "Target", "Met"], comparisons),
    table(["Row", "Figure", "Measured", "Target", "Met"], amounts),
  ].join("\n\n");
}

/**
 * @param {Result} result
 * @param {string[]} cells
 */
function row(result, cells) {
  const met = isMet(result);
  const verdict = met === undefined ? "" : met ? "yes" : "**no**";
  return [`\`${result.name.split("/")[0]}\``, result.work, ...cells, target(result), verdict];
}

/**
 * @param {string[]} heads
 * @param {string[][]} rows
 */
function table(heads, rows) {
  if (rows.length === 0) return "";
  const line = (/** @type {string[]} */ cells) => `| ${cells.join(" | ")} |`;
  return [line(heads), `${"|---".repeat(heads.length)}|`, ...rows.map(line)].join("\n");
}
