/** Drives the script `shell`, one request at a time. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";

/** @typedef {string | string[]} Script Bash, or the words of one command. */

export class Shell {
  #process;
  #replies;

  /** @param {string} work Its working directory. */
  constructor(work) {
    const shell = ["unshare", "--mount", join(import.meta.dirname, "shell"), work];
    // Detached, so that Ctrl-C leaves it to clean up when its input ends.
    this.#process = spawn("flock", ["--close", join(work, "peers.lock"), ...shell], {
      detached: true,
      stdio: ["pipe", "pipe", "inherit"],
    });
    this.#replies = this.#process.stdout.setEncoding("utf8")[Symbol.asyncIterator]();
  }

  /**
   * Runs a script, which must succeed, and gives its milliseconds.
   *
   * @param {Script} script
   */
  async run(script) {
    return (await this.#ask(script)).milliseconds;
  }

  /**
   * The same, and gives what it wrote.
   *
   * @param {Script} script
   */
  async output(script) {
    return (await this.#ask(script)).output;
  }

  /**
   * Runs a script when the shell ends, however the benchmark does.
   *
   * @param {Script} script
   */
  async atExit(script) {
    await this.run(`undo+=(${quote([textOf(script)])})`);
  }

  async close() {
    this.#process.stdin.end();
    await once(this.#process, "exit");
  }

  /** @param {Script} script */
  async #ask(script) {
    this.#process.stdin.write(`${textOf(script)}\0`);
    let reply = "";
    while (!reply.endsWith("\0")) {
      const { done, value } = await this.#replies.next();
      if (done) throw new Error("the peers' shell has ended");
      reply += value;
    }
    const [status, microseconds, ...words] = reply.slice(0, -1).split(" ");
    const output = words.join(" ");
    if (status !== "0") throw new Error(`${textOf(script)} exited with ${status}: ${output}`);
    return { milliseconds: Number(microseconds) / 1000, output };
  }
}

/** @param {string[]} words */
export function quote(words) {
  return words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
}

/** @param {Script} script */
function textOf(script) {
  return typeof script === "string" ? script : quote(script);
}
