/** runc, with the usual seccomp profile. */

import { shared } from "../bench.mjs";
import { makeBundle } from "./bundle.mjs";
import { quote } from "./shell.mjs";

/** @import { Bench } from "../bench.mjs" */

/** It also names the cgroup, which other runs on this host would share. */
const NAME = `runc-bench-${process.pid}`;
/** The shell has its own /run, so runc lists only ours. */
const DELETE_ALL = `runc list --quiet | xargs --no-run-if-empty --max-args 1 --max-procs 8 runc delete --force`;

const deleteAllAtExit = shared(({ shell }) => shell.atExit(DELETE_ALL));

/**
 * @param {Bench} bench
 * @param {string[]} command What its containers run.
 */
export async function prepareRunc(bench, command = ["true"]) {
  const { shell } = bench;
  const run = `runc run --bundle ${quote([await makeBundle(bench, command, { seccomp: true })])}`;
  await deleteAllAtExit(bench);
  return {
    /** Times a container until its command has ended. As with ours, its removal does not count. */
    async run() {
      const elapsed = await shell.run(`${run} --keep ${NAME}`);
      await shell.run(`runc delete ${NAME}`);
      return elapsed;
    },

    /** @param {number} count */
    async runAtOnce(count) {
      const elapsed = await shell.run(`pids=() failed=0
        for index in {1..${count}}; do ${run} --keep ${NAME}-$index & pids+=($!); done
        for pid in "\${pids[@]}"; do wait "$pid" || failed=1; done
        ((!failed))`);
      await shell.run(DELETE_ALL);
      return elapsed;
    },

    runAndDelete: () => shell.run(`${run} ${NAME}`),
    start: () => shell.run(`${run} --detach ${NAME}`),
    exec: (/** @type {string[]} */ words) => shell.run(["runc", "exec", NAME, ...words]),
    deleteAll: () => shell.run(DELETE_ALL),
  };
}
