// A plot of one quantity over time.

import { h, svg } from "../lib/dom.js";
import { time } from "../lib/format.js";

/** @typedef {{ name?: string, points: { at: number, value: number }[] }} Series */

const [WIDTH, HEIGHT] = [400, 100];

/**
 * @param {string} title
 * @param {Series[]} series Each has a point, and all have the same times.
 * @param {(value: number) => string} format
 * @param {number} [limit] The most that the sandbox may use.
 */
export function plot(title, series, format, limit) {
  const times = series[0].points.map(({ at }) => at);
  const [start, end] = [Math.min(...times), Math.max(...times)];
  const peak = Math.max(...series.flatMap(({ points }) => points.map(({ value }) => value)));
  const x = (/** @type {number} */ at) => ((at - start) / (end - start || 1)) * WIDTH;
  const y = (/** @type {number} */ value) => HEIGHT - (value / (peak || 1)) * HEIGHT;

  const lines = series.map(({ points }, index) => {
    const line = points.map(({ at, value }) => `${x(at)},${y(value)}`).join(" ");
    const area = svg("polygon", { points: `0,${HEIGHT} ${line} ${x(end)},${HEIGHT}` });
    return svg("g", { class: `series-${index}` }, area, svg("polyline", { points: line }));
  });
  const latest = series.map(({ name = "", points }, index) =>
    h("strong", { class: `series-${index}` }, `${format(points[points.length - 1].value)} ${name}`),
  );
  const scale = `peak ${format(peak)}${limit ? ` of ${format(limit)}` : ""}`;
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h(
    "figure",
    { class: "card plot" },
    h("figcaption", { class: "bar" }, h("h3", {}, title), latest),
    h("div", { class: "axis" }, scale),
    svg("svg", { ...frame, role: "img", "aria-label": `${title} over time, ${scale}` }, lines),
    h("div", { class: "axis" }, h("span", {}, time(start)), h("span", {}, time(end))),
  );
}
