/**
 * The preload for `forkyard wrap`: `register.js`, with a key that child processes do not inherit.
 *
 * A child that is redirected sets its own. One whose `NODE_OPTIONS` was replaced, as npm scripts often do,
 * would send an inherited key to Vercel.
 *
 * The key stays in `process.env`, since Jest gives its tests a copy of that.
 */

import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";

import "./register.js";

const WITHHELD = /^VERCEL_(OIDC_)?TOKEN=/;

// Every asynchronous way to start a child ends here.
const child = /** @type {any} */ (childProcess.ChildProcess.prototype);
const { spawn } = child;
child.spawn = function (/** @type {{ envPairs?: string[] }} */ options) {
  return spawn.call(this, { ...options, envPairs: options.envPairs?.filter((pair) => !WITHHELD.test(pair)) });
};

for (const name of /** @type {const} */ (["execFileSync", "execSync", "spawnSync"])) {
  const run = childProcess[name];
  childProcess[name] = (/** @type {string} */ program, /** @type {any[]} */ ...rest) => {
    const options = rest.find((given) => given && !Array.isArray(given));
    const env = { ...(options?.env ?? process.env), VERCEL_OIDC_TOKEN: undefined, VERCEL_TOKEN: undefined };
    return Reflect.apply(run, childProcess, [program, ...rest.filter(Array.isArray), { ...options, env }]);
  };
}
syncBuiltinESMExports();
