/** The server's process. It has its default settings, but for how many sandboxes it prepares. */

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import { until } from "../measure.mjs";
import { ENGINES, IMAGE } from "../paths.mjs";
import { HttpClient } from "./http.mjs";
import { childrenOf, isAlive } from "./processes.mjs";

/** The benchmark has a network namespace to itself. */
export const API_PORT = 7440;
export const API_URL = `http://127.0.0.1:${API_PORT}`;
/** The server's own defaults. */
export const DEFAULT_PREPARED = 4;
export const DEFAULT_STANDBYS = 8;
const METRICS_PORT = 9464;

export class Server {
  token = "";
  pid = 0;
  keeperPid = 0;
  #prepared = 0;
  #standbys = 0;
  #dataDir;
  #authority;
  /** The records as they were when the image had just been imported. */
  #firstRecords;
  /** @type {Promise<unknown> | undefined} */
  #exit;
  #metrics = new HttpClient(METRICS_PORT);

  /**
   * @param {string} binary
   * @param {string} work
   * @param {string} authority The file of a CA for the gateway to trust.
   */
  constructor(binary, work, authority) {
    this.binary = binary;
    this.#dataDir = join(work, "data");
    this.#firstRecords = join(work, "first-records");
    this.#authority = authority;
    this.records = join(this.#dataDir, "server/records.db");
  }

  /** The pool of disks, by a path that leads into the keeper's mount namespace. */
  get pool() {
    const mounts = fs.readFileSync(`/proc/${this.keeperPid}/mounts`, "utf8").split("\n");
    const paths = mounts.map((mount) => mount.split(" ")[1] ?? "");
    const pool = paths.find((path) => path.startsWith(`${this.#dataDir}/`) && path.endsWith("/pool"));
    if (!pool) throw new Error("the keeper has no pool mounted");
    return `/proc/${this.keeperPid}/root${pool}`;
  }

  /** Starts it with the image and nothing else on record. */
  async open() {
    if (!fs.existsSync(this.#firstRecords)) {
      await this.start();
      const env = { FORKYARD_URL: API_URL, FORKYARD_TOKEN: this.token };
      await promisify(execFile)(this.binary, ["image", "import", "default", IMAGE], { env });
      await this.stop();
      copyDatabase(this.records, this.#firstRecords);
    }
    await this.reset();
  }

  /** Forgets everything since the import, and deletes whatever no record then names. */
  async reset() {
    await this.stop();
    copyDatabase(this.#firstRecords, this.records);
    await promisify(execFile)(this.binary, ["repair", "--delete-unknown", "--data-dir", this.#dataDir]);
    await this.start();
  }

  /**
   * Restarts it if need be. Sandboxes outlive that.
   *
   * @param {number} count
   */
  async keepPrepared(count, standbys = DEFAULT_STANDBYS) {
    if (this.#exit && count === this.#prepared && standbys === this.#standbys) return;
    await this.stop();
    await this.start(count, standbys);
  }

  async start(prepared = 0, standbys = DEFAULT_STANDBYS) {
    const flags = [
      ...["--data-dir", this.#dataDir, "--engines-dir", ENGINES],
      ...["--prepared", `${prepared}`, "--standbys", `${standbys}`],
      ...["--listen", `127.0.0.1:${API_PORT}`, "--metrics-listen", `127.0.0.1:${METRICS_PORT}`],
    ];
    // Not --extra-ca, which would add to what every start writes.
    const env = { ...process.env, SSL_CERT_FILE: this.#authority };
    const server = spawn(this.binary, ["serve", ...flags], { env, stdio: ["ignore", "pipe", "pipe"] });
    createInterface(server.stderr).on("line", (line) => line.includes(" INFO ") || console.error(line));
    const exit = once(server, "exit");
    const { done } = await createInterface(server.stdout)[Symbol.asyncIterator]().next();
    if (done || !server.pid) throw new Error("the server did not start");
    this.#exit = exit.then(() => (this.#exit = undefined));
    [this.#prepared, this.#standbys] = [prepared, standbys];
    this.pid = server.pid;
    [this.keeperPid] = childrenOf(server.pid);
    this.token = fs.readFileSync(join(this.#dataDir, "admin-token"), "utf8").trim();
  }

  async stop() {
    if (!this.#exit) return;
    process.kill(this.pid);
    await this.#exit;
    await until("the keeper to end", () => !isAlive(this.keeperPid));
  }

  /**
   * The sum of a metric over its labels.
   *
   * @param {string} name
   * @param {string} [labels] A pattern for those that count.
   */
  async metric(name, labels = ".*") {
    const text = await this.#metrics.request("GET", "/metrics");
    const samples = text.matchAll(new RegExp(`^forkyard_${name}(?:\\{${labels}\\})? (\\S+)$`, "gm"));
    return [...samples].reduce((sum, [, value]) => sum + Number(value), 0);
  }
}

/**
 * Copies a closed database with its log. A file that is there keeps its owner.
 *
 * @param {string} from
 * @param {string} to
 */
function copyDatabase(from, to) {
  fs.rmSync(`${to}-shm`, { force: true });
  for (const suffix of ["-wal", ""]) {
    if (!fs.existsSync(from + suffix)) {
      fs.rmSync(to + suffix, { force: true });
      continue;
    }
    const { uid, gid } = fs.statSync(fs.existsSync(to) ? to : from);
    fs.copyFileSync(from + suffix, to + suffix);
    fs.chownSync(to + suffix, uid, gid);
  }
}
