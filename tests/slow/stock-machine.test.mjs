// The checks of a sandbox's Linux hold on the emulated Debian 13 itself, so they ask for nothing special.

import fs from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import test from "node:test";

import { testMachine } from "../e2e/machine/checks.mjs";
import { execute, succeed } from "../e2e/support/programs.mjs";
import "./emulated.mjs";

const USER = "ordinary";
const [RULE, NODE] = [`/etc/sudoers.d/${USER}`, "/usr/local/bin/node"];

await succeed(["useradd", "--create-home", USER]);
fs.writeFileSync(RULE, `${USER} ALL=(ALL:ALL) NOPASSWD: ALL\n`, { mode: 0o440 });
fs.symlinkSync(process.execPath, NODE);
test.after(() => [RULE, NODE].forEach((path) => fs.rmSync(path)));

const variables = [
  `VCPUS=${availableParallelism()}`,
  `MEMORY_MIB=${Math.round(totalmem() / 2 ** 20)}`,
  `HOME=/home/${USER}`,
  "LANG=C.UTF-8",
  "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
];

testMachine(async (script) => {
  // Node gives a child sockets for its output, which `/dev/stdout` cannot open.
  const piped = ["bash", "-o", "pipefail", "-c", 'bash -c "$0" | cat', script];
  const { status, ...output } = await execute([
    "runuser",
    "-u",
    USER,
    "--",
    "env",
    "-i",
    ...variables,
    ...piped,
  ]);
  return { exitCode: status, ...output };
});
