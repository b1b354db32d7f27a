/** What is measured. To add a row, add an entry here. */

import { timed } from "./measure.mjs";

/** @import { Forkyard } from "./forkyard.mjs" */
/** @import { Trial } from "./measure.mjs" */
/** @import { Runc } from "./runc.mjs" */

/**
 * @typedef {object} Row
 * @property {string} work What both sides do.
 * @property {string} peer
 * @property {number} target The most that our median may be, as a share of the peer's.
 * @property {Trial} ours
 * @property {Trial} theirs
 */

/**
 * @param {Forkyard} forkyard
 * @param {Runc} runc
 * @returns {Row[]}
 */
export function rows(forkyard, runc) {
  return [
    {
      work: "Create a sandbox with its network, and run `true`",
      peer: "runc run",
      target: 0.5,
      async ours() {
        const start = performance.now();
        const sandbox = await forkyard.create();
        await forkyard.run(sandbox, "true");
        const elapsed = performance.now() - start;
        await forkyard.remove(sandbox);
        return elapsed;
      },
      theirs: () => timed(runc.runTrue),
    },
  ];
}
