/** Lets `process.env` be cloned although it has become a proxy. */

import threads from "node:worker_threads";

import { changeArguments, intercept } from "./intercept.js";

/**
 * A copy that leaves the thread is of the real environment, which has no key.
 *
 * @param {NodeJS.ProcessEnv} overlay
 * @param {NodeJS.ProcessEnv} real
 */
export function keepCloneable(overlay, real) {
  /** @type {(owner: any, name: string, replace: (args: any[]) => any[]) => void} */
  const retry = (owner, name, replace) =>
    intercept(owner, name, (call, args) => {
      try {
        return call(args);
      } catch (error) {
        if (/** @type {Error} */ (error).name !== "DataCloneError") throw error;
        return call(replace(args));
      }
    });
  retry(globalThis, "structuredClone", ([value, ...rest]) => [
    replacing(value, overlay, { ...overlay }),
    ...rest,
  ]);
  retry(threads.MessagePort.prototype, "postMessage", ([value, ...rest]) => [
    replacing(value, overlay, real),
    ...rest,
  ]);
  // A worker whose constructor has failed keeps the process alive, so there is no second try.
  changeArguments(threads, "Worker", ([file, options]) => [
    file,
    options?.workerData ? { ...options, workerData: replacing(options.workerData, overlay, real) } : options,
  ]);
}

/**
 * Copies plain objects and arrays, with `by` in the place of `unwanted`.
 *
 * @param {any} value
 * @param {object} unwanted
 * @param {object} by
 * @param {Map<unknown, any>} copies
 */
function replacing(value, unwanted, by, copies = new Map([[unwanted, by]])) {
  if (copies.has(value)) return copies.get(value);
  const isPlain = typeof value === "object" && value && Object.getPrototypeOf(value) === Object.prototype;
  if (!isPlain && !Array.isArray(value)) return value;
  /** @type {any} */
  const copy = isPlain ? { ...value } : value.slice();
  copies.set(value, copy);
  for (const key of Object.keys(copy)) copy[key] = replacing(copy[key], unwanted, by, copies);
  return copy;
}
