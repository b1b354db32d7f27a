/**
 * Gives a terminal the server's own address.
 *
 * The server answers under the name by which it was asked, which is Vercel's. A program that passed that
 * address on, say to a browser, would have it send the terminal's token to Vercel.
 *
 * The `sandbox` command keeps Vercel's name, since its `fetch` rebuilds the headers. It needs that name: it
 * probes a terminal's host by HTTPS on the usual port.
 */

import { sdkHeaders } from "./fetches.js";

const ASKS_FOR_TERMINAL = /\/sessions\/[^/]+\/interactive$/;
const VERCEL_ORIGIN = /^wss:\/\/(api\.)?vercel\.com(?=\/)/;

/**
 * @param {import("./settings.js").Server} server
 * @returns {import("./fetches.js").Wrapper}
 */
export function withServersTerminals({ secure, host, port }) {
  const origin = `ws${secure ? "s" : ""}://${host.includes(":") ? `[${host}]` : host}:${port}`;
  return (send) =>
    function fetch(input, options) {
      const reply = send(input, options);
      if (!sdkHeaders(options) || !ASKS_FOR_TERMINAL.test(String(input).split("?")[0])) return reply;
      return reply.then(async (response) => {
        if (!response.ok) return response;
        const terminal = /** @type {{ url: string }} */ (await response.json());
        return Response.json({ ...terminal, url: terminal.url.replace(VERCEL_ORIGIN, origin) });
      });
    };
}
