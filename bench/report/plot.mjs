/** Each comparison that has a target, as a bar on a logarithmic scale, in SVG. */

import { isMet, timesFaster } from "../results.mjs";
import { count, ratio } from "./format.mjs";

/** @import { Comparison, Result } from "../results.mjs" */

const WIDTH = 940;
const MARGIN = 16;
const [LEFT, RIGHT] = [460, 810];
const TOP = 64;
const ROW = 34;
const BAR = 14;
const COLOURS = { met: "#0969da", missed: "#d9730d", ink: "#1f2328", faint: "#59636e", grid: "#e3e7eb" };

/** @param {Result[]} results */
export function plot(results) {
  const rows = results.flatMap((result) => ("ours" in result && result.target ? [result] : []));
  const powers = rows.flatMap((row) => [timesFaster(row), row.target ?? 1]).map(Math.log10);
  const [least, most] = [Math.floor(Math.min(-1, ...powers)), Math.ceil(Math.max(1, ...powers))];
  const x = (/** @type {number} */ times) =>
    Math.round(LEFT + ((Math.log10(times) - least) / (most - least)) * (RIGHT - LEFT));
  const bottom = TOP + rows.length * ROW;

  const grid = Array.from({ length: most - least + 1 }, (_, index) => least + index).flatMap((power) => {
    // Only the two beside the middle have room for a word.
    const word = { [-1]: " slower", 1: " faster" }[power] ?? "";
    const label = power === 0 ? "as fast" : `${count(10 ** Math.abs(power))}×${word}`;
    return [
      box(x(10 ** power), TOP, 1, bottom - TOP, power === 0 ? COLOURS.faint : COLOURS.grid),
      text(x(10 ** power), TOP - 8, label, { fill: COLOURS.faint, "text-anchor": "middle", "font-size": 11 }),
    ];
  });
  const height = bottom + MARGIN;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" width="${WIDTH}" height="${height}"`,
    `font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="${COLOURS.ink}">`,
    box(0, 0, WIDTH, height, "#fff"),
    ...heading(),
    ...grid,
    ...rows.flatMap((row, index) => bar(row, x, TOP + (index + 0.5) * ROW)),
    "</svg>\n",
  ].join("\n");
}

function heading() {
  return [
    text(MARGIN, 28, "Forkyard beside its peers", { "font-size": 16, "font-weight": 600 }),
    ...[box(LEFT, 17, 12, 12, COLOURS.met), text(LEFT + 18, 28, "met")],
    ...[box(LEFT + 64, 17, 12, 12, COLOURS.missed), text(LEFT + 82, 28, "missed")],
    ...[box(LEFT + 150, 13, 2, 20, COLOURS.ink), text(LEFT + 158, 28, "target")],
  ];
}

/**
 * @param {Comparison} row
 * @param {(times: number) => number} x
 * @param {number} y Its middle.
 */
function bar(row, x, y) {
  const times = timesFaster(row);
  const [from, to] = [x(Math.min(1, times)), x(Math.max(1, times))];
  const peer = `against ${row.peer}${row.statistic === "p99" ? ", at p99" : ""}`;
  return [
    text(MARGIN, y - 2, row.work, { "font-size": 12 }),
    text(MARGIN, y + 11, peer, { fill: COLOURS.faint, "font-size": 11 }),
    box(from, y - BAR / 2, Math.max(2, to - from), BAR, isMet(row) ? COLOURS.met : COLOURS.missed),
    box(x(row.target ?? 1) - 1, y - BAR / 2 - 4, 2, BAR + 8, COLOURS.ink),
    text(WIDTH - MARGIN, y + 4, ratio(times), { "text-anchor": "end" }),
  ];
}

/** @type {(x: number, y: number, width: number, height: number, fill: string) => string} */
const box = (x, y, width, height, fill) => `<rect ${attributes({ x, y, width, height, fill })}/>`;

/** @type {(x: number, y: number, markdown: string, style?: object) => string} */
const text = (x, y, markdown, style) => {
  const content = markdown.replaceAll("`", "").replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text ${attributes({ x, y, ...style })}>${content}</text>`;
};

/** @param {object} values */
function attributes(values) {
  return Object.entries(values)
    .map(([name, value]) => `${name}="${value}"`)
    .join(" ");
}
