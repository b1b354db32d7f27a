/** A server program that ends with this process at the latest. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const TIMEOUT_MS = 180_000;

export class Daemon {
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #child;
  /** @type {Promise<unknown> | undefined} */
  #exit;
  #command;
  #log;
  #probe;

  /**
   * @param {string[]} command As `setpriv` takes it.
   * @param {string} log The file for its output.
   * @param {() => Promise<unknown>} probe Succeeds once it is serving.
   */
  constructor(command, log, probe) {
    this.#command = command;
    this.#log = log;
    this.#probe = probe;
  }

  async start() {
    const output = fs.openSync(this.#log, "a");
    const child = spawn("setpriv", ["--pdeathsig=KILL", ...this.#command], {
      cwd: "/",
      stdio: ["ignore", output, output],
    });
    fs.closeSync(output);
    this.#child = child;
    this.#exit = once(child, "exit");
    for (const deadline = Date.now() + TIMEOUT_MS; ; await sleep(100)) {
      try {
        return void (await this.#probe());
      } catch (cause) {
        if (child.exitCode === null && Date.now() < deadline) continue;
        throw new Error(`a service did not start:\n${fs.readFileSync(this.#log, "utf8")}`, { cause });
      }
    }
  }

  /** @param {NodeJS.Signals} signal */
  async stop(signal) {
    this.#child?.kill(signal);
    await this.#exit;
  }
}
