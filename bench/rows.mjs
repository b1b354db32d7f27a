/** What is measured. To add a row, name it here. */

import { egressRows } from "./egress.mjs";
import { timed } from "./measure.mjs";
import { prepareRunc } from "./runc.mjs";
import { treeRows } from "./tree.mjs";

/** @import { Forkyard } from "./forkyard.mjs" */
/** @import { Trial } from "./measure.mjs" */

/**
 * @typedef {object} Row
 * @property {string} name
 * @property {string} work What both sides do.
 * @property {string} peer
 * @property {number} [target] The most that our median time may be, as a share of the peer's.
 * @property {number} [bytes] What a trial moves, for a row that is shown as throughput.
 * @property {number} [rounds] The most rounds for a slow row.
 * @property {number} [peerRounds] The most rounds for a slow peer.
 * @property {Trial} ours
 * @property {Trial} theirs
 */

/**
 * Rows that share their preparation. `work` is a directory for the peers' files.
 *
 * @type {{ names: string[], prepare: (forkyard: Forkyard, work: string, image: string) => AsyncGenerator<Row> }[]}
 */
const GROUPS = [
  { names: ["start"], prepare: startRows },
  { names: ["fork", "diff"], prepare: treeRows },
  { names: ["passthrough", "https", "intercepted"], prepare: egressRows },
];

export const ROW_NAMES = GROUPS.flatMap(({ names }) => names);

/**
 * @param {string[]} wanted
 * @param {Forkyard} forkyard
 * @param {string} work
 * @param {string} image The path of an OCI archive.
 * @returns {AsyncGenerator<Row>} Each is prepared only once those before it are measured.
 */
export async function* rows(wanted, forkyard, work, image) {
  for (const { names, prepare } of GROUPS) {
    if (!names.some((name) => wanted.includes(name))) continue;
    for await (const row of prepare(forkyard, work, image)) if (wanted.includes(row.name)) yield row;
  }
}

/**
 * @param {Forkyard} forkyard
 * @param {string} work
 * @param {string} image
 * @returns {AsyncGenerator<Row>}
 */
async function* startRows(forkyard, work, image) {
  const runc = await prepareRunc(image, work);
  console.log(`\nUnpacked the image for ${runc.version}`);
  yield {
    name: "start",
    work: "Create a sandbox with its network, and run `true`",
    peer: "runc run",
    target: 0.5,
    ours: () => forkyard.timeToFirstCommand(() => forkyard.create()),
    theirs: () => timed(runc.runTrue),
  };
}
