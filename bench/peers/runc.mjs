/** runc and crun, with the configuration that `runc spec` writes. */

import { shared } from "../bench.mjs";
import { makeBundle } from "./bundle.mjs";
import { quote } from "./shell.mjs";

/** @import { Bench } from "../bench.mjs" */

/** It also names the cgroup, which other runs on this host would share. */
const NAME = `runc-bench-${process.pid}`;

/** The shell has its own /run, so a runtime lists only ours. */
const deleteAll = (/** @type {string} */ runtime) =>
  `${runtime} list --quiet | xargs --no-run-if-empty --max-args 1 --max-procs 8 ${runtime} delete --force`;

const deleteAllAtExit = shared(({ shell }) => shell.atExit(`${deleteAll("runc")}; ${deleteAll("crun")}`));

/** crun refuses a host that has controllers in both versions of cgroups. */
const doesCrunRun = shared(async (bench) => {
  const { run } = await prepare(bench, "crun", ["true"]);
  return run().then(
    () => true,
    (error) => {
      if (!error.message.includes("hybrid mode")) throw error;
      console.log("  crun is left out, since it refuses this host's cgroups");
      return false;
    },
  );
});

/**
 * @param {Bench} bench
 * @param {string[]} command What its containers run.
 */
export const prepareRunc = (bench, command = ["true"]) => prepare(bench, "runc", command);

/**
 * The peers' trials of a row that starts `count` containers at once. Each includes their deletion.
 *
 * @param {Bench} bench
 */
export async function containerStarts(bench, { command = ["true"], count = 1 } = {}) {
  const trial = async (/** @type {string} */ runtime) => {
    const { run, runAtOnce } = await prepare(bench, runtime, command);
    return count === 1 ? run : () => runAtOnce(count);
  };
  return { theirs: await trial("runc"), crun: (await doesCrunRun(bench)) ? await trial("crun") : undefined };
}

/**
 * @param {Bench} bench
 * @param {string} runtime
 * @param {string[]} command
 */
async function prepare(bench, runtime, command) {
  const { shell } = bench;
  const run = `${runtime} run --bundle ${quote([await makeBundle(bench, command)])}`;
  await deleteAllAtExit(bench);
  return {
    run: () => shell.run(`${run} ${NAME}`),
    runAtOnce: (/** @type {number} */ count) =>
      shell.run(`pids=() failed=0
        for index in {1..${count}}; do ${run} ${NAME}-$index & pids+=($!); done
        for pid in "\${pids[@]}"; do wait "$pid" || failed=1; done
        ((!failed))`),
    start: () => shell.run(`${run} --detach ${NAME}`),
    exec: (/** @type {string[]} */ words) => shell.run([runtime, "exec", NAME, ...words]),
    deleteAll: () => shell.run(deleteAll(runtime)),
  };
}
