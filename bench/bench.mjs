/** What every row is given: both sides, and the means to start from a quiet machine. */

import fs from "node:fs";
import { join } from "node:path";

import { until } from "./measure.mjs";
import { Forkyard } from "./ours/forkyard.mjs";
import { Server } from "./ours/server.mjs";
import { Shell } from "./peers/shell.mjs";
import { certifyUpstream } from "./upstream.mjs";

/** @import { Sizes } from "./sizes.mjs" */

export class Bench {
  /** @type {(() => Promise<void>)[]} */
  #deferred = [];

  /**
   * @param {string} binary
   * @param {string} work
   * @param {Sizes} sizes
   */
  static async open(binary, work, sizes) {
    const server = new Server(binary, work, await certifyUpstream(work));
    await server.open();
    const bench = new Bench(server, work, sizes);
    await bench.clear();
    return bench;
  }

  /**
   * @param {Server} server
   * @param {string} work
   * @param {Sizes} sizes
   */
  constructor(server, work, sizes) {
    this.server = server;
    this.forkyard = new Forkyard(server.token);
    this.shell = new Shell(work);
    this.work = work;
    /** For the host's side of a group of rows. */
    this.scratch = join(work, "scratch");
    this.sizes = sizes;
  }

  /** Writes out what either side has left in memory. */
  async flush() {
    await this.shell.run(["sync", "--file-system", this.server.pool, this.work]);
  }

  /** Also waits until the pool has freed what was deleted, which it does in the background. */
  async settle() {
    const { pool } = this.server;
    await until("the pool to free what was deleted", async () => {
      // This wakes its cleaner, which otherwise sleeps for 30 s.
      await this.shell.run(["btrfs", "filesystem", "sync", pool]);
      return (await this.shell.output(["btrfs", "subvolume", "list", "-d", pool])) === "";
    });
    await this.flush();
  }

  /** @param {() => Promise<void>} work For the end of the group. */
  defer(work) {
    this.#deferred.push(work);
  }

  /** Removes what a group of rows has left. */
  async clear() {
    for (const work of this.#deferred.splice(0)) await work();
    await this.server.keepPrepared(0);
    await this.forkyard.removeAll();
    // Its contents only, since it may be mounted elsewhere.
    fs.mkdirSync(this.scratch, { recursive: true });
    await this.shell.run(["find", this.scratch, "-xdev", "-mindepth", "1", "-delete"]);
  }

  async close() {
    await this.server.stop();
    await this.shell.close();
  }
}

/**
 * A set-up that rows share, and that only the first of them to run pays for.
 *
 * @template T
 * @param {(bench: Bench) => Promise<T>} prepare
 * @returns {(bench: Bench) => Promise<T>}
 */
export function shared(prepare) {
  /** @type {Promise<T> | undefined} */
  let prepared;
  return (bench) => (prepared ??= prepare(bench));
}
