/**
 * Keeps the key away from Vercel's AI Gateway.
 *
 * Given no key of its own, the AI SDK takes `VERCEL_OIDC_TOKEN` for one. It then sends it to the gateway, or
 * hands it to an agent inside a sandbox. Ours is worth nothing to the gateway and much to that agent.
 */

import { sdkHeaders } from "./fetches.js";

const GATEWAY_URL = /^https:\/\/ai-gateway\.vercel\.sh\//i;
const GATEWAY_SETTING = /AI_GATEWAY_API_KEY|ai-gateway\.vercel\.sh/;
const REFUSAL =
  "Forkyard's key was about to be used for Vercel's AI Gateway, and was not sent. " +
  "Set AI_GATEWAY_API_KEY, or give the agent or the model credentials of its own.";

/**
 * @param {string} token
 * @returns {import("./fetches.js").Wrapper}
 */
export function withholding(token) {
  return (send) =>
    function fetch(input, options) {
      return forGateway(input, options).some((text) => text.includes(token))
        ? Promise.reject(new Error(REFUSAL))
        : send(input, options);
    };
}

/**
 * The parts of a request that go to the gateway, or that set a sandbox up for it.
 *
 * @param {string | URL | Request} input
 * @param {RequestInit} [options]
 * @returns {string[]}
 */
function forGateway(input, options) {
  const request = input instanceof Request ? input : undefined;
  if (GATEWAY_URL.test(request?.url ?? String(input))) {
    return [...new Headers(options?.headers ?? request?.headers).values()];
  }
  const body = options?.body;
  return sdkHeaders(options) && typeof body === "string" && GATEWAY_SETTING.test(body) ? [body] : [];
}
