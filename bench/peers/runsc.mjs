/** gVisor on its own: the program of our kit, on the same platform. */

import { join } from "node:path";

import { ENGINES } from "../paths.mjs";
import { makeBundle } from "./bundle.mjs";
import { quote } from "./shell.mjs";

/** @import { Bench } from "../bench.mjs" */

const RUNSC = join(ENGINES, "gvisor/usr/bin/runsc");
const FLAGS = [
  "--root=/run/runsc",
  "--platform=systrap",
  "--network=none",
  "--ignore-cgroups",
  "--overlay2=none",
];

/**
 * `runsc run` cannot leave its clean-up for later, so the trial ends at the command's first line.
 *
 * @param {Bench} bench
 * @param {string[]} command
 */
export async function runscTrial(bench, command) {
  const bundle = await makeBundle(bench, command, { seccomp: false });
  const run = quote([RUNSC, ...FLAGS, "run", "--bundle", bundle, `runsc-bench-${process.pid}`]);
  return async () => {
    const elapsed = await bench.shell.run(`exec {lines}< <(${run}) && read -r -u "$lines"`);
    await bench.shell.run("wait $! && exec {lines}<&-");
    return elapsed;
  };
}
