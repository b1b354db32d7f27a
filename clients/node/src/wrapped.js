/**
 * The preload for `forkyard wrap`: `register.js`, with a key that child processes do not inherit.
 *
 * A child that is redirected sets its own. One whose `NODE_OPTIONS` was replaced, as npm scripts often do,
 * would send an inherited key to Vercel.
 */

import { syncBuiltinESMExports } from "node:module";

import "./register.js";

const { env } = process;

/** Variables that can be read by name, but are left out when the environment is listed or copied. */
const unlisted = Object.create(null);
for (const name of ["VERCEL_OIDC_TOKEN", "VERCEL_TOKEN"]) {
  Object.defineProperty(unlisted, name, { value: env[name], writable: true, configurable: true });
  delete env[name];
}

/** @param {string | symbol} name */
const holder = (name) => (name in unlisted ? unlisted : env);

process.env = new Proxy(env, {
  get: (_, name) => Reflect.get(holder(name), name),
  set: (_, name, value) => Reflect.set(holder(name), name, value),
  has: (_, name) => Reflect.has(holder(name), name),
  deleteProperty: (_, name) => Reflect.deleteProperty(holder(name), name),
  getOwnPropertyDescriptor: (_, name) => Reflect.getOwnPropertyDescriptor(holder(name), name),
});
syncBuiltinESMExports();
