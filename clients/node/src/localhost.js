/**
 * Resolves previews under `localhost`, where they are by default, to the server.
 *
 * Browsers resolve such names themselves. Node asks the system, which often does not know them.
 */

import dns from "node:dns";
import { syncBuiltinESMExports } from "node:module";

const PREVIEW_HOST = /^sb-[a-z\d]+\.localhost\.?$/i;

/** @param {import("./settings.js").Server} server */
export function resolvePreviews({ host }) {
  // A proxy keeps the property by which `promisify` knows this function's results.
  dns.lookup = new Proxy(dns.lookup, {
    apply: (lookup, self, [name, ...rest]) =>
      Reflect.apply(lookup, self, [PREVIEW_HOST.test(name) ? host : name, ...rest]),
  });
  syncBuiltinESMExports();
}
