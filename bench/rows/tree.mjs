/** Forks and diffs of a large tree, which both sides have written out before the timing starts. */

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";

import { shared } from "../bench.mjs";
import { compare, timed } from "../measure.mjs";
import { DEFAULT_PREPARED } from "../ours/server.mjs";
import { containerStarts } from "../peers/runc.mjs";
import { quote } from "../peers/shell.mjs";
import { count } from "../report/format.mjs";
import { TREE, sandboxWithTree, writeTree } from "../trees.mjs";

/** @import { Bench } from "../bench.mjs" */
/** @import { Sandbox } from "../ours/forkyard.mjs" */

const ROUNDS = 20;
const CHANGED_FILE = "0/0";

const source = shared((bench) => sandboxWithTree(bench, bench.sizes.treeFiles));

/** The host's tree, and a trial that leaves a new copy of it. */
const hostTree = shared(async (bench) => {
  const tree = join(bench.scratch, "tree");
  await bench.shell.run(writeTree(bench.sizes.treeFiles, tree));
  await bench.flush();
  /** @type {string[]} */
  const copies = [];
  const copy = async () => {
    copies.unshift(join(bench.scratch, `copy-${copies.length}`));
    return bench.shell.run(["cp", "-a", tree, copies[0]]).finally(() => bench.flush());
  };
  return { tree, copies, copy };
});

/** @type {import("../rows.mjs").Group} */
export const treeRows = {
  async "fork-size"(bench) {
    const { treeFiles, smallTreeFiles } = bench.sizes;
    const times = await compare(bench.sizes, {
      rounds: ROUNDS,
      ours: forkTrial(bench, await source(bench)),
      theirs: forkTrial(bench, await sandboxWithTree(bench, smallTreeFiles)),
    });
    const work = `Live fork and first command, ${count(treeFiles)} files`;
    return [{ work, peer: `ours with ${smallTreeFiles}`, target: 1 / 3, ...times }];
  },

  async forks(bench) {
    const { forkyard, sizes } = bench;
    await bench.server.keepPrepared(DEFAULT_PREPARED);
    const sandbox = await source(bench);
    const times = await compare(sizes, {
      rounds: 3,
      peerRounds: 3,
      async ours() {
        const start = performance.now();
        const forks = await forkyard.forkLive(sandbox, sizes.atOnce);
        await Promise.all(forks.map((fork) => forkyard.run(fork, ["true"])));
        const elapsed = performance.now() - start;
        await Promise.all(forks.map((fork) => forkyard.remove(fork)));
        await bench.settle();
        return elapsed;
      },
      ...(await containerStarts(bench, { count: sizes.atOnce })),
    });
    const work = `${sizes.atOnce} live forks, each to its first command`;
    return [{ work, peer: `${sizes.atOnce} \`runc run\``, target: 4, ...times }];
  },

  async fork(bench) {
    const times = await compare(bench.sizes, {
      rounds: ROUNDS,
      peerRounds: 1,
      ours: forkTrial(bench, await source(bench)),
      theirs: (await hostTree(bench)).copy,
    });
    const work = `Live fork and first command, ${count(bench.sizes.treeFiles)} files`;
    return [{ work, peer: "`cp -a`", target: 100, ...times }];
  },

  async diff(bench) {
    const { forkyard, shell, sizes } = bench;
    const sandbox = await source(bench);
    const before = await forkyard.checkpoint(sandbox);
    await forkyard.run(sandbox, ["sh", "-c", `echo changed > ${TREE}/${CHANGED_FILE}`]);
    const after = await forkyard.checkpoint(sandbox);

    const { tree, copies, copy } = await hostTree(bench);
    if (copies.length === 0) await copy();
    fs.writeFileSync(join(copies[0], CHANGED_FILE), "changed\n");
    await bench.flush();
    const found = `Files ${tree}/${CHANGED_FILE} and ${copies[0]}/${CHANGED_FILE} differ`;

    const times = await compare(sizes, {
      rounds: ROUNDS,
      peerRounds: 3,
      ours: () =>
        timed(async () =>
          assert.deepEqual(await forkyard.changedPaths(before, after), [`${TREE}/${CHANGED_FILE}`]),
        ),
      theirs: () => shell.run(`[[ $(${quote(["diff", "-rq", tree, copies[0]])}) == ${quote([found])} ]]`),
    });
    const work = `Find the one changed file among ${count(sizes.treeFiles)}`;
    return [{ work, peer: "`diff -rq`", target: 200, ...times }];
  },
};

/**
 * @param {Bench} bench
 * @param {Sandbox} sandbox
 */
function forkTrial({ forkyard }, sandbox) {
  return () => forkyard.timeToFirstCommand(async () => (await forkyard.forkLive(sandbox, 1))[0]);
}
