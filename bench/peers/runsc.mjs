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

/** For each line that it reads, this runs a program and prints the microseconds that took. */
const STOPWATCH = `while read -r program; do
  start=$EPOCHREALTIME; "$program" || exit; end=$EPOCHREALTIME; echo $((\${end/./} - \${start/./}))
done`;

/**
 * Starts a container, in which a trial is a shell's `fork` and `exec` of `program`.
 *
 * @param {Bench} bench
 * @param {string} program
 */
export async function startRunsc(bench, program) {
  const { shell } = bench;
  const bundle = await makeBundle(bench, ["bash", "-c", STOPWATCH]);
  const run = quote([RUNSC, ...FLAGS, "run", "--bundle", bundle, `runsc-bench-${process.pid}`]);
  await shell.run(`coproc guest { ${run}; }; guest_pid=$!`);
  const ask = `echo ${quote([program])} >&"\${guest[1]}" && read -r -u "\${guest[0]}" && echo "$REPLY"`;
  return {
    run: async () => Number(await shell.output(ask)) / 1000,
    stop: () => shell.run(`input=\${guest[1]}; exec {input}>&-; wait "$guest_pid"`),
  };
}
