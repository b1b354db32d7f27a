// Running programs on the host.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

assert.ok(process.env.E2E_ROOT, "start the tests with tests/run");

export const REPOSITORY = fileURLToPath(new URL("../../..", import.meta.url));
export const { FORKYARD_BIN, E2E_IMAGE, E2E_ROOT } = process.env;

/** Runs a program to its end, with `env` laid over our own environment. */
export async function execute([program, ...args], { env, cwd = REPOSITORY, input } = {}) {
  const child = spawn(program, args, {
    cwd,
    env: { ...process.env, ...env },
    stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe"],
  });
  child.stdin?.end(input);
  const [stdout, stderr, [status]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, "exit"),
  ]);
  return { status, stdout, stderr };
}

/** Runs a program that must succeed, and returns what it printed. */
export async function succeed(command, options) {
  const { status, stdout, stderr } = await execute(command, options);
  assert.equal(status, 0, `${command.join(" ")} ended with ${status}:\n${stdout}${stderr}`);
  return stdout;
}

/** The start of a command line whose program gets these variables and no others. */
export function withOnly(variables) {
  return ["env", "--ignore-environment", ...Object.entries(variables).map((pair) => pair.join("="))];
}
