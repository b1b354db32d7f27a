/**
 * Gives each call of the SDK that must happen only once an `Idempotency-Key`.
 *
 * The SDK makes a new object of headers for every call, and hands that same object to `fetch` on each
 * of the call's attempts. A key written into it is therefore there again on a retry, and on nothing
 * else. Requests are never compared, since a program may well mean to do the same thing twice.
 */

import { randomUUID } from "node:crypto";

import { sdkHeaders } from "./fetches.js";

const HEADER = "idempotency-key";
const NON_IDEMPOTENT_ROUTE = /\/v\d+\/sandboxes(\/[^/]+\/fork|(\/sessions)?\/[^/]+\/(cmd|extend-timeout))?$/;

/** @type {import("./fetches.js").Wrapper} */
export function withIdempotencyKeys(send) {
  return function fetch(url, options) {
    const headers = sdkHeaders(options);
    if (headers && options?.method === "POST" && NON_IDEMPOTENT_ROUTE.test(String(url).split("?")[0])) {
      const hasKey = Object.keys(headers).some((name) => name.toLowerCase() === HEADER);
      if (!hasKey) headers[HEADER] = randomUUID();
    }
    return send(url, options);
  };
}
