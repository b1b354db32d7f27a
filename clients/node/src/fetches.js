/** Puts a wrapper around every `fetch` that an SDK may use: the global one, and that of any copy of undici. */

import { createRequire } from "node:module";

/** @typedef {(send: typeof fetch) => typeof fetch} Wrapper */

const SDK_USER_AGENT = /^vercel\/sandbox\//;
const UNDICI = /[\\/]node_modules[\\/]undici[\\/]index\.js$/;

/** @param {Wrapper} wrap */
export function wrapFetches(wrap) {
  globalThis.fetch = wrap(globalThis.fetch);

  // SDK 5 imports the `fetch` of its own copy of undici. That is a CommonJS package, so it passes
  // through here whether it is imported or required.
  const { extensions } = createRequire(import.meta.url);
  const load = extensions[".js"];
  extensions[".js"] = (module, filename) => {
    load(module, filename);
    if (UNDICI.test(filename) && module.exports.fetch) module.exports.fetch = wrap(module.exports.fetch);
  };
}

/**
 * The very object that holds a request's headers, if the SDK made the request.
 *
 * @param {RequestInit} [options]
 */
export function sdkHeaders(options) {
  const headers = /** @type {Record<string, string> | undefined} */ (options?.headers);
  return headers && SDK_USER_AGENT.test(headers["user-agent"]) ? headers : undefined;
}
