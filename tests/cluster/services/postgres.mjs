/** Debian's PostgreSQL, with its usual durability. Start it as root, in a network namespace of your own. */

import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

import { Daemon } from "./daemon.mjs";

export const POSTGRES_PORT = 5432;

const PASSWORD = "for-tests";
const AS_POSTGRES = ["--reuid=postgres", "--regid=postgres", "--clear-groups"];
const run = promisify(execFile);

/** @param {string} name */
function program(name) {
  const [path] = fs.globSync(`/usr/lib/postgresql/*/bin/${name}`);
  if (!path) throw new Error("PostgreSQL is missing; run make setup");
  return path;
}

export class Postgres {
  #directory;
  #daemon;

  /**
   * @param {string} directory
   * @param {string} address
   */
  constructor(directory, address) {
    this.#directory = directory;
    this.url = `postgres://forkyard:${PASSWORD}@${address}:${POSTGRES_PORT}/forkyard?sslmode=disable`;
    const command = [program("postgres"), "-D", join(directory, "data"), "-k", directory, "-h", address];
    this.#daemon = new Daemon([...AS_POSTGRES, ...command], join(directory, "log"), () =>
      this.query("SELECT", "postgres"),
    );
  }

  /** The cluster's role owns its database, and has no other privilege. */
  async create() {
    const data = join(this.#directory, "data");
    await run("install", ["--directory", "--owner=postgres", this.#directory]);
    await run("setpriv", [...AS_POSTGRES, program("initdb"), "--no-sync", "-EUTF8", data], { cwd: "/" });
    fs.writeFileSync(join(data, "pg_hba.conf"), "local all all trust\nhost all all all scram-sha-256\n");
    await this.start();
    await this.query(`CREATE ROLE forkyard LOGIN PASSWORD '${PASSWORD}'`, "postgres");
    await this.query("CREATE DATABASE forkyard OWNER forkyard", "postgres");
  }

  start() {
    return this.#daemon.start();
  }

  /** With no checkpoint, so that the next start is a recovery. */
  crash() {
    return this.#daemon.stop("SIGQUIT");
  }

  /**
   * Gives the rows, a line each.
   *
   * @param {string} sql
   */
  async query(sql, database = "forkyard") {
    const login = ["--host", this.#directory, "--username=postgres", "--dbname", database];
    const { stdout } = await run(program("psql"), [...login, "-XAt", "--command", sql]);
    return stdout.split("\n").filter(Boolean);
  }
}
