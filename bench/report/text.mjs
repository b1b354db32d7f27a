/** A result as a run prints it. */

import { isMet, summarise, timesFaster } from "../results.mjs";
import { amount, duration, ratio, size, target } from "./format.mjs";

/**
 * @param {import("../results.mjs").Figure} result
 * @param {boolean} judged
 */
export function describe(result, judged) {
  const met = judged ? isMet(result) : undefined;
  const verdict = met === undefined ? "" : `; the target, ${target(result)}, is ${met ? "met" : "MISSED"}`;
  if ("value" in result) {
    const note = result.note ? `\n    ${result.note}` : "";
    return `  ${result.work}: ${amount(result.value, result.unit)}${verdict}${note}`;
  }

  const side = (/** @type {string} */ name, /** @type {number[]} */ times) => {
    const { median, p99 } = summarise(times);
    const speed = result.bytes ? `   ${size((result.bytes / median) * 1000)}/s` : "";
    const figures = `median ${duration(median).padStart(8)}   p99 ${duration(p99).padStart(8)}`;
    return `    ${name.padEnd(24)} ${figures}   of ${times.length}${speed}`;
  };
  return [
    `  ${result.work}`,
    side("Forkyard", result.ours),
    side(result.peer.replaceAll("`", ""), result.theirs),
    ...(result.crun?.length ? [side("crun", result.crun)] : []),
    `    ${ratio(timesFaster(result))} by ${result.statistic ?? "median"}${verdict}`,
  ].join("\n");
}
