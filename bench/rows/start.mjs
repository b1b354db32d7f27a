/** One sandbox or one command at a time. */

import { compare, timed } from "../measure.mjs";
import { fromPrepared } from "../ours/prepared.mjs";
import { bwrapTrial } from "../peers/bwrap.mjs";
import { podman } from "../peers/podman.mjs";
import { prepareRunc } from "../peers/runc.mjs";
import { runscTrial } from "../peers/runsc.mjs";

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
      ours: () => bench.forkyard.timeToFirstCommand(),
      theirs: (await prepareRunc(bench)).run,
    });
    return [{ work: "Create and first command", peer: "`runc run`", target: 5, ...times }];
  },

  async podman(bench) {
    const { image, run, removeAll } = await podman(bench);
    const times = await compare(bench.sizes, {
      rounds: 11,
      ours: () => bench.forkyard.timeToFirstCommand(),
      theirs: () => run(image, "true").finally(removeAll),
    });
    return [{ work: "Create and first command", peer: "`podman run`", ...times }];
  },

  async node(bench) {
    const times = await compare(bench.sizes, {
      rounds: 20,
      ours: () => bench.forkyard.timeToFirstCommand(undefined, NODE_VERSION),
      theirs: (await prepareRunc(bench, NODE_VERSION)).run,
    });
    return [{ work: "Create and `node -v`", peer: "`runc run`", ...times }];
  },

  async command(bench) {
    const runc = await prepareRunc(bench, ["sleep", "infinity"]);
    await runc.start();
    const sandbox = await bench.forkyard.create();
    const times = await compare(bench.sizes, {
      rounds: 50,
      ours: () => timed(() => bench.forkyard.run(sandbox, ["true"])),
      theirs: () => runc.exec(["true"]),
    }).finally(runc.deleteAll);
    return [{ work: "A command in a running sandbox", peer: "`runc exec`", target: 10, ...times }];
  },

  async prepared(bench) {
    const times = await compare(bench.sizes, {
      rounds: 100,
      theirs: await bwrapTrial(bench, ["true"]),
      ours: await fromPrepared(bench, () => bench.forkyard.timeToFirstCommand()),
    });
    return [{ work: "Create and first command, prepared", peer: "`bwrap`", target: 2, ...times }];
  },

  async "node-prepared"(bench) {
    const times = await compare(bench.sizes, {
      rounds: 20,
      theirs: await bwrapTrial(bench, NODE_VERSION),
      ours: await fromPrepared(bench, () => bench.forkyard.timeToFirstCommand(undefined, NODE_VERSION)),
    });
    return [{ work: "Create and `node -v`, prepared", peer: "`bwrap`", ...times }];
  },

  async gvisor(bench) {
    const create = () => bench.forkyard.create({ __engine: "gvisor" });
    const times = await compare(bench.sizes, {
      rounds: 20,
      theirs: await runscTrial(bench, ["echo"]),
      ours: await fromPrepared(bench, () => bench.forkyard.timeToFirstCommand(create, ["echo"])),
    });
    return [
      { work: "`gvisor` create and first command, prepared", peer: "`runsc run`", target: 10, ...times },
    ];
  },
};
