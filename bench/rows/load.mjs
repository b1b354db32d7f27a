/** Many sandboxes: all at once, and one after another. */

import { compare, repeat, timed } from "../measure.mjs";
import { footprint } from "../ours/footprint.mjs";
import { DEFAULT_PREPARED } from "../ours/server.mjs";
import { containerStarts, prepareRunc } from "../peers/runc.mjs";
import { count } from "../report/format.mjs";
import { summarise } from "../results.mjs";

const BLOCKS = 10;
/** Medians of the same work differ by this much on a shared machine. */
const MAX_SLOWDOWN = 1.2;
/** The database's caches are still filling after the first tenth. */
const MAX_MEGABYTES = 8;

/** @type {import("../rows.mjs").Group} */
export const loadRows = {
  async burst(bench) {
    const { forkyard, sizes } = bench;
    await bench.server.keepPrepared(DEFAULT_PREPARED);
    const start = async () => forkyard.run(await forkyard.create(), ["true"]);
    const times = await compare(sizes, {
      rounds: 3,
      peerRounds: 3,
      async ours() {
        const elapsed = await timed(() => Promise.all(Array.from({ length: sizes.atOnce }, start)));
        await forkyard.removeAll();
        await bench.settle();
        return elapsed;
      },
      ...(await containerStarts(bench, { count: sizes.atOnce })),
    });
    const work = `${sizes.atOnce} creates at once, each to its first command`;
    return [{ work, peer: `${sizes.atOnce} \`runc run\``, target: 4, ...times }];
  },

  async cycles(bench) {
    const { forkyard, sizes } = bench;
    const runc = await prepareRunc(bench);
    const each = sizes.cycles / BLOCKS;
    const blocks = [];
    const theirs = [];
    const footprints = [];
    for (let block = 1; block <= BLOCKS; block++) {
      blocks.push(await repeat(each, () => timed(() => forkyard.timeToFirstCommand()), 0));
      if (block === 1 || block === BLOCKS) footprints.push(await footprint(bench));
      theirs.push(...(await repeat(Math.ceil(each / 10), runc.run, 0)));
    }

    const [first, last] = [blocks[0], blocks[BLOCKS - 1]].map((times) => summarise(times).median);
    const [before, after] = footprints;
    /** @type {(part: keyof typeof before, what: string, unit: string, most: number) => import("../results.mjs").Amount} */
    const growth = (part, what, unit, most) => ({
      part,
      work: `Cycles: growth in ${what}`,
      value: after[part] - before[part],
      unit,
      most,
    });
    return [
      {
        work: `Create, run and delete, ${count(sizes.cycles)} times over`,
        peer: "`runc run`",
        ours: blocks.flat(),
        theirs,
      },
      {
        part: "slowing",
        work: "Cycles: the last tenth's median over the first's",
        value: last / first,
        unit: "times",
        most: MAX_SLOWDOWN,
      },
      growth("server", "the server's memory", "MB", MAX_MEGABYTES),
      growth("keeper", "the keeper's memory", "MB", 1),
      growth("descriptors", "their descriptors", "", 0),
      growth("cgroups", "cgroups", "", 0),
      growth("volumes", "volumes", "", 0),
    ];
  },
};
