// One bash that takes commands in turn, as a reader's terminal does, so that variables last from one to the next.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { withOnly } from "../support/programs.mjs";

/** Starts it in `cwd`, with only the variables `env`, and a mount namespace of its own. `outputs` is a directory. */
export function openShell({ cwd, env, outputs }) {
  const bash = spawn("unshare", ["--mount", ...withOnly(env), "bash", "-o", "pipefail"], {
    cwd,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const statuses = createInterface(bash.stdout)[Symbol.asyncIterator]();
  let count = 0;
  return {
    /** Gives the `status`, and `printed()`: both streams so far, to which a background job may still add. */
    async run(command) {
      // A file rather than a pipe, which a server in the background would hold open.
      const output = join(outputs, `output-${count++}`);
      bash.stdin.write(`{ ${command}\n} </dev/null &>'${output}'; echo $?\n`);
      const { done, value } = await statuses.next();
      assert.ok(!done, `the shell ended at: ${command}`);
      return { status: Number(value), printed: () => fs.readFileSync(output, "utf8") };
    },
    close: () => bash.stdin.end(),
  };
}
