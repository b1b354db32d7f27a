/**
 * Gives a terminal the server's own address.
 *
 * The server answers under the name by which it was asked, which is Vercel's. A program that passed that
 * address on, say to a browser, would have it send the terminal's token to Vercel.
 *
 * The `sandbox` command keeps Vercel's name, since it probes a terminal's host by HTTPS on the usual port.
 */

import { subscribe } from "node:diagnostics_channel";

import { sdkHeaders, wrapFetches } from "./fetches.js";
import { VERCEL_HOST } from "./redirect.js";

const TERMINAL_ROUTE = /^[^?]*\/sessions\/[^/?]+\/interactive(\?|$)/;
const CLI_USER_AGENT = "vercel/sandbox-cli/";

/** @param {import("./settings.js").Server} server */
export function redirectTerminals({ secure, host, port }) {
  const authority = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  setRequestHost(authority);
  wrapFetches(withTerminalOrigin(`${secure ? "wss" : "ws"}://${authority}`));
}

/**
 * Has the request bear the server's name. Every copy of undici reports here, a bundled one too.
 *
 * @param {string} authority
 */
function setRequestHost(authority) {
  subscribe("undici:request:create", (/** @type {any} */ { request }) => {
    const isOurs = TERMINAL_ROUTE.test(request.path) && VERCEL_HOST.test(new URL(request.origin).hostname);
    if (isOurs && !String(request.headers).includes(CLI_USER_AGENT)) request.host = authority;
  });
}

/**
 * The server cannot tell by itself that it is behind a proxy with TLS.
 *
 * @param {string} origin
 * @returns {import("./fetches.js").Wrapper}
 */
function withTerminalOrigin(origin) {
  return (send) =>
    function fetch(input, options) {
      const reply = send(input, options);
      if (!sdkHeaders(options) || !TERMINAL_ROUTE.test(String(input))) return reply;
      return reply.then(async (response) => {
        if (!response.ok) return response;
        const terminal = /** @type {{ url: string }} */ (await response.json());
        return Response.json({ ...terminal, url: terminal.url.replace(/^wss?:\/\/[^/]+/, origin) });
      });
    };
}
