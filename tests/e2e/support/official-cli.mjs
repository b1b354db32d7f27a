// Running Vercel's `sandbox` command under the preload, with pipes or on a terminal.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";

import { until } from "./poll.mjs";
import { REPOSITORY, execute, succeed, withOnly } from "./programs.mjs";

export class OfficialCli {
  #program;
  #cwd;
  #calls = [];

  constructor(server) {
    this.#cwd = fs.mkdtempSync(join(server.home, "cli-"));
    const variables = {
      ...server.clientEnv,
      HOME: this.#cwd,
      TMPDIR: this.#cwd,
      NODE_COMPILE_CACHE: this.#cwd,
      NO_COLOR: 1,
    };
    this.#program = [
      ...withOnly(variables),
      ...[process.execPath, "--import", import.meta.resolve("forkyard/register")],
      join(REPOSITORY, "node_modules/.bin/sandbox"),
    ];
  }

  /** A file in the command's working directory. */
  path(name) {
    return join(this.#cwd, name);
  }

  /** Runs the words of `line`, then `rest`. Gives `{status, stdout, stderr}`. */
  attempt(line, ...rest) {
    this.#calls.push(line);
    return execute([...this.#program, ...line.split(" "), ...rest], { cwd: this.#cwd });
  }

  /** As `attempt`, for a call that must succeed. Gives all that it printed. */
  async run(line, ...rest) {
    const { status, stdout, stderr } = await this.attempt(line, ...rest);
    assert.equal(status, 0, `sandbox ${line} ended with ${status}:\n${stdout}${stderr}`);
    return stdout + stderr;
  }

  /** Starts the command on a terminal of 30 rows and 100 columns. */
  onTerminal(context, line) {
    this.#calls.push(line);
    const command = `tty; stty rows 30 cols 100; exec ${this.#program.map((word) => `'${word}'`).join(" ")} ${line}`;
    const child = spawn("script", ["--quiet", "--return", "--command", command, "/dev/null"]);
    context.after(() => child.kill());
    const exit = once(child, "close");
    let [screen, ended] = ["", false];
    child.stdout.setEncoding("utf8").on("data", (data) => (screen += data));
    child.on("close", () => (ended = true));
    return {
      type: (keys) => child.stdin.write(keys),
      shows: (pattern) =>
        until(`the terminal to show ${pattern}`, () => {
          const shown = pattern.test(stripVTControlCharacters(screen));
          assert.ok(shown || !ended, `it ended without showing ${pattern}:\n${screen}`);
          return shown;
        }),
      resize: (columns) => succeed(["stty", "-F", /\/dev\/pts\/\d+/.exec(screen)[0], "cols", `${columns}`]),
      status: async () => (await exit)[0],
    };
  }

  /** The subcommands that the help lists, and that have not been run. */
  async unused(parent = "") {
    const help = await execute([...this.#program, ...parent.split(" ").filter(Boolean), "--help"]);
    const listed = /Commands:\n+(.*?)(\n\n|$)/s.exec(help.stdout + help.stderr)[1];
    const commands = [...listed.matchAll(/^ {1,4}(?:\w+ \| )?([\w-]+)/gm)].map(([, name]) => parent + name);
    assert.ok(commands.length > 0, `the help lists no commands:\n${listed}`);
    return commands.filter((command) => !this.#calls.some((line) => `${line} `.startsWith(`${command} `)));
  }
}
