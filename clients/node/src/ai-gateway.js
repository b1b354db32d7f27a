/**
 * Keeps the key away from Vercel's AI Gateway, and from its other services that are not redirected.
 *
 * Given no key of its own, the AI SDK takes `VERCEL_OIDC_TOKEN` for one. It then sends it to the gateway, or
 * hands it to an agent inside a sandbox. Ours is worth nothing to the gateway and much to that agent.
 * The clients of Blob and Queues likewise send that variable to hosts of their own.
 */

import { sdkHeaders } from "./fetches.js";
import { VERCEL_HOST as REDIRECTED_HOST } from "./redirect.js";

const SERVICE_HOST = /(^|\.)vercel(-[a-z]+)?\.(com|sh|app)\.?$/;
const GATEWAY_SETTING = /AI_GATEWAY_API_KEY|ai-gateway\.vercel\.sh/;
const REFUSAL =
  "Forkyard's key was about to be used for one of Vercel's services, and was not sent. " +
  "Set AI_GATEWAY_API_KEY, or give the agent, model or client credentials of its own.";

/**
 * @param {string} token
 * @returns {import("./fetches.js").Wrapper}
 */
export function withKeyGuard(token) {
  return (send) =>
    function fetch(input, options) {
      return forVercel(input, options).some((text) => text.includes(token))
        ? Promise.reject(new Error(REFUSAL))
        : send(input, options);
    };
}

/**
 * The parts of a request that go to such a service, or that set a sandbox up for the gateway.
 *
 * @param {string | URL | Request} input
 * @param {RequestInit} [options]
 * @returns {string[]}
 */
function forVercel(input, options) {
  // Each copy of undici has a `Request` of its own.
  const request = typeof input === "object" && "url" in input ? input : undefined;
  const url = request?.url ?? String(input);
  const host = URL.canParse(url) ? new URL(url).hostname : "";
  if (SERVICE_HOST.test(host) && !REDIRECTED_HOST.test(host)) {
    return [...new Headers(options?.headers ?? request?.headers).values()];
  }
  const body = options?.body;
  return sdkHeaders(options) && typeof body === "string" && GATEWAY_SETTING.test(body) ? [body] : [];
}
