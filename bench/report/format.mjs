/** Numbers as people read them. */

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en");
}

/** @param {number} value */
export function figure(value) {
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}

/** @param {number} bytes */
export function size(bytes) {
  return bytes < 1e9 ? `${figure(bytes / 1e6)} MB` : `${figure(bytes / 1e9)} GB`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  return milliseconds < 1000 ? `${figure(milliseconds)} ms` : `${figure(milliseconds / 1000)} s`;
}

/** @param {number} timesFaster */
export function ratio(timesFaster) {
  return timesFaster < 1 ? `${figure(1 / timesFaster)}× slower` : `${figure(timesFaster)}× faster`;
}

/**
 * @param {number} value
 * @param {string} unit
 */
export function amount(value, unit) {
  return `${figure(value)} ${unit}`.trim();
}

/** @param {import("../results.mjs").Figure} result */
export function target(result) {
  if ("value" in result)
    return result.most === undefined ? "" : `at most ${amount(result.most, result.unit)}`;
  if (result.target === undefined) return "";
  if (result.target === 1) return "as fast";
  return `${result.target < 1 ? "at most " : ""}${ratio(result.target)}`;
}
