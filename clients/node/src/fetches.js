/** Puts a wrapper around every `fetch` that an SDK may use: the global one, and that of any copy of undici. */

import { patchModules } from "./intercept.js";

/** @typedef {(send: typeof fetch) => typeof fetch} Wrapper */

const SDK_USER_AGENT = /^vercel\/sandbox\//;
const UNDICI = /[\\/]node_modules[\\/]undici[\\/]index\.js$/;

/** @param {Wrapper} wrap */
export function wrapFetches(wrap) {
  globalThis.fetch = wrap(globalThis.fetch);

  // SDK 5 imports the `fetch` of its own copy of undici. That is a CommonJS package, so it passes
  // through here whether it is imported or required.
  patchModules(".js", UNDICI, (undici) => {
    if (undici.fetch) undici.fetch = wrap(undici.fetch);
  });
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
