/**
 * The rows that work on a large tree, which both sides have written out before the timing starts.
 *
 * The peers work on the host's file system with a warm cache, and `cp` does not wait for its writes.
 */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

import { timed } from "./measure.mjs";

/** @import { Forkyard } from "./forkyard.mjs" */
/** @import { Row } from "./rows.mjs" */

const execute = promisify(execFile);

const FILES = Number(process.env.BENCH_FILES || 100_000);
/** Each takes seconds. */
const PEER_ROUNDS = 3;
const WRITE_TREE = readFileSync(new URL("write-tree.cjs", import.meta.url), "utf8");
const TREE = "/vercel/sandbox/tree";
const CHANGED_FILE = "0/0";
const DAY_MS = 24 * 60 * 60 * 1000;

/**
 * @param {Forkyard} forkyard
 * @param {string} work A directory for the peers' trees.
 * @returns {AsyncGenerator<Row>}
 */
export async function* treeRows(forkyard, work) {
  console.log(`\nWriting ${FILES} files of 10 kB on both sides`);
  const [tree, copy] = [join(work, "tree"), join(work, "copy")];
  const sync = () => execute("sync", ["--file-system", work]);
  const source = await forkyard.create({ timeout: DAY_MS });
  await forkyard.run(source, "node", "--eval", WRITE_TREE, TREE, `${FILES}`);
  const before = await forkyard.client.checkpoint(source);
  await execute(process.execPath, ["--eval", WRITE_TREE, tree, `${FILES}`]);
  await sync();

  yield {
    name: "fork",
    work: "Fork a running sandbox that has the tree, and run `true` in the fork",
    peer: "cp -a",
    target: 1 / 100,
    peerRounds: PEER_ROUNDS,
    ours: () => forkyard.timeToFirstCommand(() => forkyard.client.fork(source, { live: true })),
    async theirs() {
      const elapsed = await timed(() => execute("cp", ["-a", tree, copy]));
      await execute("rm", ["-r", copy]);
      await sync();
      return elapsed;
    },
  };

  await forkyard.run(source, "sh", "-c", `echo changed > ${TREE}/${CHANGED_FILE}`);
  const after = await forkyard.client.checkpoint(source);
  await execute("cp", ["-a", tree, copy]);
  writeFileSync(join(copy, CHANGED_FILE), "changed\n");
  await sync();

  yield {
    name: "diff",
    work: "Find the one file that differs between two snapshots of the tree",
    peer: "diff -rq",
    target: 1 / 200,
    peerRounds: PEER_ROUNDS,
    ours: () =>
      timed(async () => {
        const { changes } = await forkyard.client.diff({ from: before, to: after, patch: false });
        assert.equal(changes.map(({ path }) => path).join(), `${TREE}/${CHANGED_FILE}`);
      }),
    theirs: () =>
      timed(() => {
        const stdout = `Files ${tree}/${CHANGED_FILE} and ${copy}/${CHANGED_FILE} differ\n`;
        return assert.rejects(execute("diff", ["-rq", tree, copy], { env: { LC_ALL: "C" } }), {
          code: 1,
          stdout,
        });
      }),
  };
  await forkyard.remove(source);
}
