/**
 * Gives a terminal the server's own address.
 *
 * The server answers under the name by which it was asked, which is Vercel's. A program that passed that
 * address on, say to a browser, would have it send the terminal's token to Vercel.
 *
 * The `sandbox` command keeps Vercel's name, since it probes a terminal's host by HTTPS on the usual port.
 */

import { subscribe } from "node:diagnostics_channel";

import { sdkHeaders } from "./fetches.js";
import { VERCEL_HOST } from "./redirect.js";

const ASKS_FOR_TERMINAL = /\/sessions\/[^/]+\/interactive$/;
const SANDBOX_COMMAND = "vercel/sandbox-cli/";

/**
 * Has the request bear the server's name. Every copy of undici reports here, a bundled one too.
 *
 * @param {import("./settings.js").Server} server
 */
export function askForTerminalsByServersName(server) {
  subscribe("undici:request:create", (/** @type {any} */ { request }) => {
    const isOurs =
      ASKS_FOR_TERMINAL.test(request.path.split("?")[0]) &&
      VERCEL_HOST.test(new URL(request.origin).hostname);
    if (isOurs && !String(request.headers).includes(SANDBOX_COMMAND)) request.host = authority(server);
  });
}

/** @param {import("./settings.js").Server} server */
function authority({ host, port }) {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`;
}

/**
 * The server cannot tell by itself that it is behind a proxy with TLS.
 *
 * @param {import("./settings.js").Server} server
 * @returns {import("./fetches.js").Wrapper}
 */
export function withServersTerminals(server) {
  const origin = `ws${server.secure ? "s" : ""}://${authority(server)}`;
  return (send) =>
    function fetch(input, options) {
      const reply = send(input, options);
      if (!sdkHeaders(options) || !ASKS_FOR_TERMINAL.test(String(input).split("?")[0])) return reply;
      return reply.then(async (response) => {
        if (!response.ok) return response;
        const terminal = /** @type {{ url: string }} */ (await response.json());
        return Response.json({ ...terminal, url: terminal.url.replace(/^wss?:\/\/[^/]+/, origin) });
      });
    };
}
