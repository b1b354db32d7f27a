/** A cluster of two nodes, PostgreSQL and S3, all on this machine's loopback. */

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import { Postgres } from "../../tests/cluster/services/postgres.mjs";
import { S3 } from "../../tests/cluster/services/s3.mjs";
import { IMAGE } from "../paths.mjs";
import { Forkyard } from "./forkyard.mjs";

const LOOPBACK = "127.0.0.1";
const run = promisify(execFile);

export class Cluster {
  #binary;
  #home;
  #key;
  #s3;
  /** @type {string[]} */
  #dataDirs = [];

  /**
   * @param {string} binary
   * @param {string} work
   */
  constructor(binary, work) {
    this.#binary = binary;
    this.#home = join(work, "cluster");
    this.#key = join(this.#home, "key");
    this.#s3 = new S3(join(this.#home, "s3"), LOOPBACK);
    this.postgres = new Postgres(join(this.#home, "postgres"), LOOPBACK);
  }

  /** Gives a client of each node. One sandbox fills `small`, which then sends further ones to `large`. */
  async open() {
    fs.rmSync(this.#home, { recursive: true, force: true });
    fs.mkdirSync(this.#home, { mode: 0o755 });
    fs.writeFileSync(this.#key, crypto.randomUUID());
    await Promise.all([this.postgres.create(), this.#s3.start()]);
    const [token] = await Promise.all([this.#startNode(7450, 1), this.#startNode(7451, 1000)]);
    const env = { FORKYARD_URL: `http://${LOOPBACK}:7450`, FORKYARD_TOKEN: token };
    await run(this.#binary, ["image", "import", "default", IMAGE], { env });
    const nodes = { small: new Forkyard(token, 7450), large: new Forkyard(token, 7451) };
    // Both then have the image.
    await nodes.large.timeToFirstCommand();
    return nodes;
  }

  async close() {
    for (const dataDir of this.#dataDirs)
      await run(this.#binary, ["down", "--abandon", "--data-dir", dataDir]);
    await Promise.all([this.postgres.crash(), this.#s3.crash()]);
    fs.rmSync(this.#home, { recursive: true });
  }

  /** What PostgreSQL has done so far. Its CPU time is in milliseconds, and of the processes that are still there. */
  async databaseWork() {
    const [counts] = await this.postgres.query(
      "SELECT pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_lsn() - '0/0'",
    );
    const [transactions, logBytes] = counts.split("|").map(Number);
    const pids = await this.postgres.query(
      "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type <> 'autovacuum worker'",
    );
    const cpu = pids.reduce(
      (sum, pid) => sum + parseInt(fs.readFileSync(`/proc/${pid}/schedstat`, "utf8")),
      0,
    );
    return { transactions, logBytes, cpu: cpu / 1e6 };
  }

  /**
   * Gives the first key.
   *
   * @param {number} port
   * @param {number} capacity
   */
  async #startNode(port, capacity) {
    const dataDir = join(this.#home, `${port}`);
    const flags = [
      ...["--data-dir", dataDir, "--prepared", "0", "--node-capacity", `${capacity}`],
      ...["--listen", `${LOOPBACK}:${port}`, "--cluster-listen", `${LOOPBACK}:0`, "--cluster-key", this.#key],
      ...[
        "--database-url",
        this.postgres.url,
        "--bucket",
        this.#s3.bucket,
        "--s3-endpoint",
        this.#s3.endpoint,
      ],
    ];
    const env = { ...process.env, ...this.#s3.env };
    const node = spawn(this.#binary, ["serve", ...flags], { env, stdio: ["ignore", "pipe", "pipe"] });
    createInterface(node.stderr).on("line", (line) => line.includes(" INFO ") || console.error(line));
    await Promise.race([once(node.stdout, "data"), once(node, "exit")]);
    if (node.exitCode !== null) throw new Error("a node did not start");
    this.#dataDirs.push(dataDir);
    return fs.readFileSync(join(dataDir, "admin-token"), "utf8").trim();
  }
}
