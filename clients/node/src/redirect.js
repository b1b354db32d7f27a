/**
 * Sends this process's connections to Vercel's API, previews and token issuer to a Forkyard server instead.
 *
 * No SDK reads an address from the environment, and the newest brings its own `fetch`. What they
 * all share is `tls.connect`, so that is the one thing replaced.
 */

import { syncBuiltinESMExports } from "node:module";
import net from "node:net";
import tls from "node:tls";

/** @import { Server } from "./settings.js" */

export const VERCEL_HOST = /^((api\.|oidc\.)?vercel\.com|[^.]+\.vercel\.run)\.?$/i;

/** @param {Server} server */
export function redirect(server) {
  const connect = tls.connect;
  /** @param {any[]} args */
  tls.connect = (...args) => {
    const options = readOptions(args);
    if (![options.host, options.servername].some((name) => VERCEL_HOST.test(name ?? ""))) {
      return Reflect.apply(connect, tls, args);
    }
    const socket = server.secure ? connect(secureOptions(server, options)) : connectPlainly(server);
    const listener = args.find((arg) => typeof arg === "function");
    return listener ? socket.once("secureConnect", listener) : socket;
  };
  syncBuiltinESMExports();
}

/**
 * Reads both `(options)` and `(port, host, options)`.
 *
 * @param {any[]} args
 * @returns {tls.ConnectionOptions}
 */
function readOptions(args) {
  const host = typeof args[1] === "string" ? args[1] : undefined;
  return { host, ...args.find((arg) => typeof arg === "object") };
}

/**
 * The caller's names, sessions and trust settings were meant for Vercel, so none is passed on, and
 * the certificate is checked against the server's own name.
 *
 * @param {Server} server
 * @param {tls.ConnectionOptions} options
 * @returns {tls.ConnectionOptions}
 */
function secureOptions({ host, port }, { ALPNProtocols }) {
  return { host, port, servername: net.isIP(host) ? undefined : host, ALPNProtocols };
}

/**
 * HTTP clients need nothing of a TLS socket but the event that says it is ready.
 *
 * @param {Server} server
 */
function connectPlainly({ host, port }) {
  const socket = net.connect({ host, port, noDelay: true });
  return socket.once("connect", () => socket.emit("secureConnect"));
}
