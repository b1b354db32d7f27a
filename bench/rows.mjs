/** What is measured. To add a row, add an entry here. */

import { timed } from "./measure.mjs";
import { treeRows } from "./tree.mjs";

/** @import { Forkyard } from "./forkyard.mjs" */
/** @import { Trial } from "./measure.mjs" */
/** @import { Runc } from "./runc.mjs" */

/**
 * @typedef {object} Row
 * @property {string} work What both sides do.
 * @property {string} peer
 * @property {number} target The most that our median may be, as a share of the peer's.
 * @property {number} [peerRounds] The most rounds for a slow peer.
 * @property {Trial} ours
 * @property {Trial} theirs
 */

/**
 * @param {Forkyard} forkyard
 * @param {Runc} runc
 * @param {string} work A directory for the peers' files.
 * @returns {AsyncGenerator<Row>} Each is prepared only once those before it are measured.
 */
export async function* rows(forkyard, runc, work) {
  yield {
    work: "Create a sandbox with its network, and run `true`",
    peer: "runc run",
    target: 0.5,
    ours: () => forkyard.timeToFirstCommand(() => forkyard.create()),
    theirs: () => timed(runc.runTrue),
  };
  yield* treeRows(forkyard, work);
}
