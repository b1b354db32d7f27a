/**
 * Gives each call of the SDK that must happen only once an `Idempotency-Key`.
 *
 * The SDK makes a new object of headers for every call, and hands that same object to `fetch` on each
 * of the call's attempts. A key written into it is therefore there again on a retry, and on nothing
 * else. Requests are never compared, since a program may well mean to do the same thing twice.
 */

import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

const HEADER = "idempotency-key";
const SDK_USER_AGENT = /^vercel\/sandbox\//;
const HAPPENS_ONCE = /\/v\d+\/sandboxes(\/[^/]+\/fork|(\/sessions)?\/[^/]+\/(cmd|extend-timeout))?$/;
const UNDICI = /[\\/]node_modules[\\/]undici[\\/]index\.js$/;

export function addIdempotencyKeys() {
  globalThis.fetch = withKeys(globalThis.fetch);

  // SDK 5 imports the `fetch` of its own copy of undici. That is a CommonJS package, so it passes
  // through here whether it is imported or required.
  const { extensions } = createRequire(import.meta.url);
  const load = extensions[".js"];
  extensions[".js"] = (module, filename) => {
    load(module, filename);
    if (UNDICI.test(filename) && module.exports.fetch) module.exports.fetch = withKeys(module.exports.fetch);
  };
}

/**
 * @param {typeof fetch} send
 * @returns {typeof fetch}
 */
function withKeys(send) {
  return function fetch(url, options) {
    const headers = /** @type {Record<string, string> | undefined} */ (options?.headers);
    const fromSdk = headers && SDK_USER_AGENT.test(headers["user-agent"]);
    if (fromSdk && options?.method === "POST" && HAPPENS_ONCE.test(String(url).split("?")[0])) {
      const hasKey = Object.keys(headers).some((name) => name.toLowerCase() === HEADER);
      if (!hasKey) headers[HEADER] = randomUUID();
    }
    return send(url, options);
  };
}
