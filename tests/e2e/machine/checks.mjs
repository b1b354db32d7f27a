// Ordinary things that programs ask of a Linux machine. The same checks run in sandboxes and on a stock Debian 13.
//
// A check is `[name, script, output]`. The script runs under `bash -euo pipefail` in an empty directory, as a user
// who has `sudo`. VCPUS and MEMORY_MIB say what the machine is supposed to have.

import assert from "node:assert/strict";
import test from "node:test";

import { FILES } from "./files.mjs";
import { PROCESSES } from "./processes.mjs";
import { SIZES } from "./sizes.mjs";
import { SOCKETS } from "./sockets.mjs";
import { TIME_AND_LOCALE } from "./time-and-locale.mjs";
import { USERS } from "./users.mjs";

const AREAS = {
  sizes: SIZES,
  "time and locale": TIME_AND_LOCALE,
  users: USERS,
  processes: PROCESSES,
  sockets: SOCKETS,
  files: FILES,
};

const PRELUDE = `set -euo pipefail
cd "$(mktemp -d -p /var/tmp)"; chmod 755 .
trap 'cd /; sudo rm -rf "$OLDPWD"' EXIT
# Waits until a command succeeds.
eventually() { for _ in $(seq 600); do "$@" 2>/dev/null && return; sleep 0.05; done; "$@"; }
`;

/**
 * `run(script)` gives `{exitCode, stdout, stderr}`. `differences` has, by name, the checks that this machine is
 * known to fail, each with a pattern for what it prints instead.
 */
export function testMachine(run, differences = {}) {
  const checks = Object.entries(AREAS).flatMap(([area, list]) => list.map((check) => [area, ...check]));
  for (const name of Object.keys(differences))
    assert.ok(
      checks.some((check) => check[1] === name),
      name,
    );

  for (const [area, name, script, expected] of checks) {
    const instead = differences[name];
    test(`${area}: ${instead ? "unlike on Linux, it is not so that " : ""}${name}`, async () => {
      const { exitCode, stdout, stderr } = await run(PRELUDE + script);
      const outcome = { exitCode, stdout: stdout.trimEnd() };
      if (instead) {
        assert.notDeepEqual(outcome, { exitCode: 0, stdout: expected });
        assert.match(stdout + stderr, instead);
      } else {
        assert.deepEqual(outcome, { exitCode: 0, stdout: expected }, `${exitCode}\n${stdout}${stderr}`);
      }
    });
  }
}
