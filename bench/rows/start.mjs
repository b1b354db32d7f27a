/** One sandbox or one command at a time. */

import { compare, timed } from "../measure.mjs";
import { fromPrepared, fromStandby } from "../ours/prepared.mjs";
import { DEFAULT_PREPARED } from "../ours/server.mjs";
import { bwrapTrial } from "../peers/bwrap.mjs";
import { podman } from "../peers/podman.mjs";
import { containerStarts, prepareRunc } from "../peers/runc.mjs";
import { startRunsc } from "../peers/runsc.mjs";
import { sandboxWithTree, writeTree } from "../trees.mjs";

const NODE_VERSION = ["node", "-v"];

/** @type {import("../rows.mjs").Group} */
export const startRows = {
  async floor({ forkyard, shell, sizes }) {
    const times = await compare(sizes, {
      rounds: 20,
      ours: () => timed(() => forkyard.ping()),
      theirs: () => shell.run("/bin/true"),
    });
    return [{ work: "The floor: one request that does nothing", peer: "`/bin/true`", ...times }];
  },

  async start(bench) {
    const times = await compare(bench.sizes, {
      rounds: 100,
      ours: await fromStandby(bench, () => bench.forkyard.timeToFirstCommand()),
      ...(await containerStarts(bench)),
    });
    return [
      { work: "Create and first command, with `--prepared 0`", peer: "`runc run`", target: 4, ...times },
    ];
  },

  async cold(bench) {
    await bench.server.keepPrepared(0, 0);
    const times = await compare(bench.sizes, {
      rounds: 50,
      ours: () => bench.forkyard.timeToFirstCommand(),
      ...(await containerStarts(bench)),
    });
    return [{ work: "The same, with `--standbys 0` too", peer: "`runc run`", ...times }];
  },

  async template(bench) {
    const { forkyard } = bench;
    await bench.server.keepPrepared(DEFAULT_PREPARED);
    const [command, ...args] = writeTree(bench.sizes.smallTreeFiles);
    const source = {
      type: "snapshot",
      snapshotId: await forkyard.buildTemplate("bench", [{ command, args }]),
    };
    return fromSnapshot(bench, "Create from a template and first command", () =>
      forkyard.timeToFirstCommand(() => forkyard.create({ source })),
    );
  },

  async "resume-start"(bench) {
    const { forkyard } = bench;
    await bench.server.keepPrepared(DEFAULT_PREPARED);
    let sandbox = await sandboxWithTree(bench, bench.sizes.smallTreeFiles);
    await forkyard.stop(sandbox);
    return fromSnapshot(bench, "Resume and first command", async () => {
      const elapsed = await timed(async () =>
        forkyard.run((sandbox = await forkyard.resume(sandbox)), ["true"]),
      );
      await forkyard.stop(sandbox);
      return elapsed;
    });
  },

  async "fork-start"(bench) {
    const { forkyard } = bench;
    await bench.server.keepPrepared(DEFAULT_PREPARED);
    const source = await sandboxWithTree(bench, bench.sizes.smallTreeFiles);
    return fromSnapshot(bench, "Live fork and first command", () =>
      forkyard.timeToFirstCommand(async () => (await forkyard.forkLive(source, 1))[0]),
    );
  },

  async podman(bench) {
    const { image, run, removeAll } = await podman(bench);
    const times = await compare(bench.sizes, {
      rounds: 11,
      ours: await fromStandby(bench, () => bench.forkyard.timeToFirstCommand()),
      theirs: () => run(image, "true").finally(removeAll),
    });
    return [{ work: "Create and first command, with `--prepared 0`", peer: "`podman run`", ...times }];
  },

  async node(bench) {
    const times = await compare(bench.sizes, {
      rounds: 20,
      ours: await fromStandby(bench, () => bench.forkyard.timeToFirstCommand(undefined, NODE_VERSION)),
      ...(await containerStarts(bench, { command: NODE_VERSION })),
    });
    return [{ work: "Create and `node -v`, with `--prepared 0`", peer: "`runc run`", ...times }];
  },

  async command(bench) {
    await bench.server.keepPrepared(DEFAULT_PREPARED);
    const runc = await prepareRunc(bench, ["sleep", "infinity"]);
    await runc.start();
    const sandbox = await bench.forkyard.create();
    const times = await compare(bench.sizes, {
      rounds: 50,
      ours: () => timed(() => bench.forkyard.run(sandbox, ["true"])),
      theirs: () => runc.exec(["true"]),
    }).finally(runc.deleteAll);
    return [{ work: "A command in a running sandbox", peer: "`runc exec`", target: 12, ...times }];
  },

  async prepared(bench) {
    const times = await compare(bench.sizes, {
      rounds: 100,
      theirs: await bwrapTrial(bench, ["true"]),
      ours: await fromPrepared(bench, () => bench.forkyard.timeToFirstCommand()),
    });
    return [{ work: "Create and first command", peer: "`bwrap`", target: 1.5, ...times }];
  },

  async "node-prepared"(bench) {
    const times = await compare(bench.sizes, {
      rounds: 20,
      theirs: await bwrapTrial(bench, NODE_VERSION),
      ours: await fromPrepared(bench, () => bench.forkyard.timeToFirstCommand(undefined, NODE_VERSION)),
    });
    return [{ work: "Create and `node -v`", peer: "`bwrap`", ...times }];
  },

  async gvisor(bench) {
    const runsc = await startRunsc(bench, "/usr/bin/true");
    const sandbox = await bench.forkyard.create({ __engine: "gvisor" });
    const times = await compare(bench.sizes, {
      rounds: 50,
      ours: () => timed(() => bench.forkyard.run(sandbox, ["true"])),
      theirs: runsc.run,
    }).finally(runsc.stop);
    return [
      { work: "A command under `gvisor`", peer: "`fork` and `exec` in `runsc`", target: 1 / 1.5, ...times },
    ];
  },
};

/**
 * A row whose trial starts one sandbox from a snapshot.
 *
 * @param {import("../bench.mjs").Bench} bench
 * @param {string} work
 * @param {import("../measure.mjs").Trial} trial
 */
async function fromSnapshot(bench, work, trial) {
  const times = await compare(bench.sizes, {
    rounds: 50,
    ours: await fromStandby(bench, trial),
    ...(await containerStarts(bench)),
  });
  return [{ work, peer: "`runc run`", target: 3, ...times }];
}
