/** What a cluster adds to a start, a call and a resume, and what it asks of its database. */

import fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { shared } from "../bench.mjs";
import { compare, timed, until } from "../measure.mjs";
import { Cluster } from "../ours/cluster.mjs";
import { count } from "../report/format.mjs";
import { TREE, writeTree } from "../trees.mjs";

const running = shared(async (bench) => {
  const cluster = new Cluster(bench.server.binary, bench.work);
  bench.defer(() => cluster.close());
  return { cluster, ...(await cluster.open()) };
});

/** @type {import("../rows.mjs").Group} */
export const clusterRows = {
  async "node-start"(bench) {
    const { large } = await running(bench);
    const times = await compare(bench.sizes, {
      rounds: 50,
      ours: () => large.timeToFirstCommand(),
      theirs: () => bench.forkyard.timeToFirstCommand(),
    });
    return [
      { work: "Create and first command, on a cluster's node", peer: "ours as a single server", ...times },
    ];
  },

  async forwarded(bench) {
    const { small, large } = await running(bench);
    const sandbox = await large.create();
    const times = await compare(bench.sizes, {
      rounds: 100,
      ours: () => timed(() => small.run(sandbox, ["true"])),
      theirs: () => timed(() => large.run(sandbox, ["true"])),
    });
    await large.remove(sandbox);
    return [{ work: "A command, through another node", peer: "ours through its own", ...times }];
  },

  async moved(bench) {
    const { shell, scratch, sizes } = bench;
    const { small } = await running(bench);
    const archive = join(scratch, "tree.tar");
    await shell.run(writeTree(sizes.archiveFiles, join(scratch, "tree")));
    await shell.run(["tar", "--create", "--file", archive, "--directory", scratch, "tree"]);
    await bench.flush();
    const times = await compare(sizes, {
      rounds: 5,
      async ours() {
        const sandbox = await small.create();
        await small.run(sandbox, writeTree(sizes.archiveFiles));
        const { snapshot, session: first } = await small.stop(sandbox);
        await until("the snapshot to be safe", () => small.isSafe(snapshot.id));
        // This fills the node.
        await small.create();
        let resumed = sandbox;
        const elapsed = await timed(async () => {
          resumed = await small.resume(sandbox);
          await small.run(resumed, ["test", "-s", `${TREE}/0/0`]);
        });
        const { session: second } = await small.stop(resumed);
        if (first.nodeId === second.nodeId) throw new Error("it resumed on the same node");
        await small.removeAll();
        await bench.flush();
        return elapsed;
      },
      theirs() {
        const directory = fs.mkdtempSync(join(scratch, "unpacked-"));
        return shell
          .run(["tar", "--extract", "--file", archive, "--directory", directory])
          .finally(() => bench.flush());
      },
    });
    const work = `Resume on another node and first command, ${count(sizes.archiveFiles)} files`;
    return [{ work, peer: "`tar x` on the host", target: 1 / 1.5, ...times }];
  },

  async database(bench) {
    const { cluster, large } = await running(bench);
    const { atOnce, idleSeconds } = bench.sizes;
    /** @type {(part: string, what: string, share: number, work: () => Promise<unknown>) => Promise<import("../results.mjs").Amount[]>} */
    const figures = async (part, what, share, work) => {
      const before = await cluster.databaseWork();
      await work();
      const after = await cluster.databaseWork();
      return /** @type {const} */ ([
        ["transactions", "writing transactions", "", 1],
        ["logBytes", "its log", "kB", 1000],
        ["cpu", "its CPU time", "ms", 1],
      ]).map(([key, name, unit, scale]) => {
        const value = (after[key] - before[key]) / share / scale;
        return { part: `${part}-${key}`, work: `PostgreSQL, for ${what}: ${name}`, value, unit };
      });
    };
    /** @type {(work: () => Promise<unknown>) => () => Promise<void>} */
    const repeated = (work) => async () => {
      for (let done = 0; done < atOnce; done++) await work();
    };

    const lives = await figures(
      "life",
      "a sandbox's create, command, stop and deletion",
      atOnce,
      repeated(async () => {
        const sandbox = await large.create();
        await large.run(sandbox, ["true"]);
        const { snapshot } = await large.stop(sandbox);
        await until("the snapshot to be safe", () => large.isSafe(snapshot.id));
        await large.remove(sandbox);
      }),
    );
    const sandbox = await large.create();
    const commands = await figures(
      "command",
      "a command",
      atOnce,
      repeated(() => large.run(sandbox, ["true"])),
    );
    await repeated(() => large.create())();
    await sleep(idleSeconds * 100);
    const idle = await figures(
      "idle",
      `a node's second, with ${atOnce} idle sandboxes on two nodes`,
      2 * idleSeconds,
      () => sleep(idleSeconds * 1000),
    );
    return [...lives, ...commands, ...idle];
  },
};
