/**
 * Gives this thread the key under Vercel's names, and no other thread or process.
 *
 * One that has the preload sets its own from `FORKYARD_TOKEN`. Any other would send an inherited key to Vercel.
 *
 * The key shows in `process.env` and its copies, since Jest gives its tests a copy. So it is kept out of the
 * real environment, and is taken out of each copy that a child is given.
 */

import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import threads from "node:worker_threads";

import { keepCloneable } from "./cloning.js";
import { changeArguments, patchModules } from "./intercept.js";

const KEY_VARIABLES = ["VERCEL_OIDC_TOKEN", "VERCEL_TOKEN"];
const PTY_ADDON = /pty[^\\/]*\.node$/;

/** @param {string} token */
export function setKeyForThisThread(token) {
  const real = process.env;
  overlayEnvironment(token);
  keepCloneable(process.env, real);
  withholdFromChildren(token);
  syncBuiltinESMExports();
}

/** @param {string} token */
function overlayEnvironment(token) {
  /** @type {Set<string | symbol>} */
  const overlaid = new Set(KEY_VARIABLES);
  for (const name of KEY_VARIABLES) delete process.env[name];
  const descriptor = { value: token, writable: true, enumerable: true, configurable: true };
  /** @type {NodeJS.ProcessEnv} */
  const env = new Proxy(process.env, {
    get: (real, name) => (overlaid.has(name) ? token : Reflect.get(real, name)),
    has: (real, name) => overlaid.has(name) || Reflect.has(real, name),
    ownKeys: (real) => [...new Set([...Reflect.ownKeys(real), ...overlaid])],
    getOwnPropertyDescriptor: (real, name) =>
      overlaid.has(name) ? descriptor : Reflect.getOwnPropertyDescriptor(real, name),
    set(real, name, value, receiver) {
      // An object that only inherits from the environment keeps its own values.
      if (receiver !== env) return Reflect.defineProperty(receiver, name, { ...descriptor, value });
      if (value === token && KEY_VARIABLES.includes(String(name))) {
        overlaid.add(name);
        return Reflect.deleteProperty(real, name);
      }
      overlaid.delete(name);
      return Reflect.set(real, name, value);
    },
    deleteProperty(real, name) {
      overlaid.delete(name);
      return Reflect.deleteProperty(real, name);
    },
  });
  process.env = env;
}

/**
 * A token of Vercel's own that the program gives a child, say for `vercel deploy`, passes.
 *
 * @param {string} token
 */
function withholdFromChildren(token) {
  const isKey = (/** @type {unknown} */ pair) => /^VERCEL_\w+=(.*)/.exec(String(pair))?.[1] === token;
  const filterPairs = (/** @type {unknown[]} */ pairs) => pairs.filter((pair) => !isKey(pair));
  const filterEnv = (/** @type {any} */ env) => {
    const kept = Object.create(null);
    // Node also passes on what the object inherits.
    for (const name in env) if (!isKey(`${name}=${env[name]}`)) kept[name] = env[name];
    return kept;
  };

  // Every asynchronous way to start a child ends here.
  const withoutKey = (/** @type {any[]} */ [options]) => [
    { ...options, envPairs: options.envPairs && filterPairs(options.envPairs) },
  ];
  changeArguments(childProcess.ChildProcess.prototype, "spawn", withoutKey);
  for (const name of ["execFileSync", "execSync", "spawnSync"]) {
    changeArguments(childProcess, name, ([program, ...rest]) => {
      const options = rest.find((given) => given && !Array.isArray(given));
      const env = filterEnv(options?.env ?? process.env);
      return [program, ...rest.filter(Array.isArray), { ...options, env }];
    });
  }
  // A module that was loaded earlier may hold the originals, which end here. The permission model hides this.
  if (!process.permission)
    changeArguments(/** @type {any} */ (process).binding("spawn_sync"), "spawn", withoutKey);
  changeArguments(process, "execve", ([file, args, env]) => [file, args, filterEnv(env ?? process.env)]);
  changeArguments(threads, "Worker", ([file, options]) => [
    file,
    options?.env && typeof options.env === "object" ? { ...options, env: filterEnv(options.env) } : options,
  ]);

  // node-pty and its forks hand their addon a copy of the environment, as a list.
  patchModules(".node", PTY_ADDON, (addon) => {
    for (const name of ["fork", "connect"]) {
      changeArguments(addon, name, (args) =>
        args.map((given) => (Array.isArray(given) ? filterPairs(given) : given)),
      );
    }
  });
}
