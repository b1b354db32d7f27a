/** What a run records, and how that is judged. */

/**
 * @typedef {object} Comparison Our times beside a peer's, in milliseconds.
 * @property {string} [part] Tells apart the figures of one row.
 * @property {string} work
 * @property {string} peer
 * @property {number[]} ours
 * @property {number[]} theirs
 * @property {number[]} [crun] Beside runc's, on a host where it runs.
 * @property {number} [target] How many times faster we must be. Below 1, it allows us to be slower.
 * @property {"median" | "p99"} [statistic] What is compared, if not the median.
 * @property {number} [bytes] What a trial moves, for a row that is also shown as throughput.
 */

/**
 * @typedef {object} Amount A figure that stands alone.
 * @property {string} [part]
 * @property {string} work
 * @property {number} value
 * @property {string} unit
 * @property {number} [most]
 * @property {string} [note]
 */

/**
 * @typedef {Comparison | Amount} Figure
 * @typedef {Figure & { name: string }} Result
 * @typedef {{ machine: string, sizes: import("./sizes.mjs").Sizes, results: Result[] }} Run
 */

/**
 * Percentiles by nearest rank.
 *
 * @param {number[]} times
 */
export function summarise(times) {
  const sorted = times.toSorted((left, right) => left - right);
  const percentile = (/** @type {number} */ share) => sorted[Math.ceil(share * sorted.length) - 1];
  return { median: percentile(0.5), p99: percentile(0.99) };
}

/** @param {Comparison} comparison */
export function timesFaster({ ours, theirs, statistic = "median" }) {
  return summarise(theirs)[statistic] / summarise(ours)[statistic];
}

/**
 * @param {Figure} figure
 * @returns {boolean | undefined} Nothing if it has no target.
 */
export function isMet(figure) {
  if ("value" in figure) return figure.most === undefined ? undefined : figure.value <= figure.most;
  return figure.target === undefined ? undefined : timesFaster(figure) >= figure.target;
}
