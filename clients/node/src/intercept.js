/** Hooks into Node's own functions and classes, and into its loading of CommonJS modules. */

import { createRequire } from "node:module";

/**
 * Calls `patch` with the exports of each CommonJS module or addon whose path matches, once it has loaded.
 *
 * @param {".js" | ".node"} extension
 * @param {RegExp} path
 * @param {(exports: any) => void} patch
 */
export function patchModules(extension, path, patch) {
  const { extensions } = createRequire(import.meta.url);
  const load = extensions[extension];
  extensions[extension] = (module, filename) => {
    load(module, filename);
    if (path.test(filename)) patch(module.exports);
  };
}

/**
 * Has the function or class `owner[name]`, if there is one, called with other arguments.
 *
 * @param {any} owner
 * @param {string} name
 * @param {(args: any[]) => any[]} change
 */
export function changeArguments(owner, name, change) {
  intercept(owner, name, (call, args) => call(change(args)));
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(call: (args: any[]) => any, args: any[]) => any} around
 */
export function intercept(owner, name, around) {
  if (typeof owner[name] !== "function") return;
  owner[name] = new Proxy(owner[name], {
    apply: (target, self, args) => around((given) => Reflect.apply(target, self, given), args),
    construct: (target, args, kind) => around((given) => Reflect.construct(target, given, kind), args),
  });
}
