import ms from "ms";

/**
 * Adds up durations such as "90s" and "2 hours", in milliseconds.
 *
 * @param {string[]} durations
 */
export function total(durations) {
  return durations.reduce((sum, duration) => sum + ms(duration), 0);
}
