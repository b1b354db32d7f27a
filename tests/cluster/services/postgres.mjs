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

  /**
   * Restarts it with these files in its directory, as the values of the settings that they are keyed by.
   *
   * @param {Record<string, string>} files
   * @param {string} rule Its one line in pg_hba.conf for TCP.
   */
  async useTls(files, rule = "hostssl all all all scram-sha-256") {
    await this.#daemon.stop("SIGINT");
    const data = join(this.#directory, "data");
    for (const [setting, file] of Object.entries(files)) {
      await run("install", ["--owner=postgres", "--mode=600", file, join(data, setting)]);
    }
    const settings = Object.keys(files).map((setting) => `${setting} = '${setting}'\n`);
    fs.writeFileSync(join(data, "postgresql.auto.conf"), `ssl = on\n${settings.join("")}`);
    fs.writeFileSync(join(data, "pg_hba.conf"), `local all all trust\n${rule}\n`);
    await this.start();
  }

  /** Copies its files, as a disk's snapshot would. Gives a function that puts them back. */
  async backUp() {
    const [data, copy] = ["data", "backup"].map((name) => join(this.#directory, name));
    await this.#daemon.stop("SIGINT");
    await run("cp", ["--archive", data, copy]);
    await this.start();
    return async () => {
      await this.crash();
      fs.rmSync(data, { recursive: true });
      fs.renameSync(copy, data);
      await this.start();
    };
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
