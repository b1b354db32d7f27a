/** Keeping a large tree, and starting again from it. */

import { compare } from "../measure.mjs";
import { podman } from "../peers/podman.mjs";
import { count } from "../report/format.mjs";
import { TREE, sandboxWithTree, writeTree } from "../trees.mjs";

const CHECK = ["test", "-s", `${TREE}/0/0`];
const COMMITTED = "localhost/committed";

/** @type {import("../rows.mjs").Group} */
export const resumeRows = {
  /** Either side would have less to do a second time, so every round keeps a tree that was never kept. */
  async resume(bench) {
    const { forkyard, shell, sizes } = bench;
    const peer = await podman(bench);
    await peer.run("--name=tree", peer.image, ...writeTree(sizes.treeFiles));

    const times = await compare(sizes, {
      rounds: 3,
      warmUps: 0,
      peerRounds: 1,
      async ours() {
        const sandbox = await sandboxWithTree(bench, sizes.treeFiles);
        const restart = () => forkyard.stop(sandbox).then(() => forkyard.resume(sandbox));
        return forkyard.timeToFirstCommand(restart, CHECK).finally(() => bench.settle());
      },
      async theirs() {
        const committing = await shell.run(peer.script("commit", "--quiet", "tree", COMMITTED));
        const running = await peer.run(COMMITTED, ...CHECK);
        await shell.run(peer.script("rmi", "--force", COMMITTED));
        return committing + running;
      },
    }).finally(peer.removeAll);
    const work = `Stop, resume and first command, ${count(sizes.treeFiles)} files`;
    return [{ work, peer: "`podman commit`, `run`", target: 100, ...times }];
  },
};
