/**
 * Rewrites the one expression in which the SDK makes a port's address. This is also a module of loader hooks.
 *
 * Files are known by their name and that expression, not by their package, which may have any alias.
 */

/** @import { LoadFnOutput, LoadHook } from "node:module" */

export const SDK_FILE = /[\\/]dist[\\/](sandbox|session)\.c?js$/;

/** @param {string} source */
export function rewrite(source) {
  return source.replace("`https://${route.subdomain}.vercel.run`", "route.url");
}

/**
 * @param {string} url
 * @param {LoadFnOutput} loaded
 * @returns {LoadFnOutput}
 */
export function rewriteModule(url, loaded) {
  const { format, source } = loaded;
  if (format !== "module" || !SDK_FILE.test(url)) return loaded;
  const text = typeof source === "string" ? source : new TextDecoder().decode(source);
  return { ...loaded, source: rewrite(text) };
}

/** @type {LoadHook} */
export async function load(url, context, next) {
  return rewriteModule(url, await next(url, context));
}
