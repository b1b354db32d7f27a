/**
 * Makes `sandbox.domain(port)` give the address that the server sent, rather than one under `vercel.run`.
 *
 * A program may hold several copies of the SDK, none of them within reach of this package, so each is changed
 * as it loads.
 */

import Module, { createRequire } from "node:module";

import { SDK_FILE, rewrite, rewriteModule } from "./domain-hooks.js";

/** Before this version, hooks in the program's own thread break other loaders' hooks, such as those of tsx. */
const MIN_VERSION_FOR_SYNC_HOOKS = "24.12";

export function redirectDomains() {
  rewriteCommonJs();
  if (process.versions.node.localeCompare(MIN_VERSION_FOR_SYNC_HOOKS, "en", { numeric: true }) >= 0) {
    Module.registerHooks({ load: (url, context, next) => rewriteModule(url, next(url, context)) });
  } else {
    Module.register("./domain-hooks.js", import.meta.url);
  }
}

function rewriteCommonJs() {
  const { extensions } = createRequire(import.meta.url);
  const load = extensions[".js"];
  extensions[".js"] = (/** @type {any} */ module, filename) => {
    if (SDK_FILE.test(filename)) {
      const compile = module._compile;
      module._compile = (/** @type {string} */ source, /** @type {unknown[]} */ ...rest) =>
        compile.call(module, rewrite(source), ...rest);
    }
    load(module, filename);
  };
}
