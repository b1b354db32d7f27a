// A paused sandbox gives its memory back if the operator asks for that. For the emulated machine only.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { runIn } from "../e2e/support/commands.mjs";
import { sandboxProcesses, statusOf } from "../e2e/support/host.mjs";
import { startInterpreter, tell } from "../e2e/support/memory.mjs";
import { until } from "../e2e/support/poll.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { startServer } from "../e2e/support/server.mjs";
import "../e2e/support/unprepared.mjs";
import "./emulated.mjs";

const MIB = 1024 * 1024;
const SWAP = "/var/tmp/lane/swap";

await succeed(["sh", "-ec", `fallocate -l 512M ${SWAP}; chmod 600 ${SWAP}; mkswap ${SWAP}; swapon ${SWAP}`]);
const server = await startServer({ flags: ["--paused-memory", "swap", "--memory-per-vcpu", "256MiB"] });
test.after(() => succeed(["sh", "-ec", `swapoff ${SWAP}; rm ${SWAP}`]));
const api = apiOf(server);

async function total(field) {
  const sizes = (await sandboxProcesses(server)).map((pid) => parseInt(statusOf(pid)[field] ?? "0"));
  return sizes.reduce((sum, kibibytes) => sum + 1024 * kibibytes, 0);
}

test("its memory goes to swap at a pause, comes back whole, and is still held to its limit", async () => {
  const { session } = await api.create({ name: "napper", timeout: 3_600_000, resources: { vcpus: 1 } });
  await startInterpreter(server, session.id);
  await tell(server, session.id, `ballast = b"x" * ${128 * MIB}`);
  assert.equal(await total("VmSwap"), 0);
  await api.pause("napper");
  await until("the memory to move", async () => (await total("RssAnon")) < 16 * MIB);
  assert.ok((await total("VmSwap")) >= 128 * MIB);

  assert.equal(await tell(server, session.id, "reply = ballast.count(b'x')"), 128 * MIB);
  const hog = `exec 2>/dev/null; python3 -c 'b"x" * ${300 * MIB}'; echo $?`;
  assert.equal(await runIn(server, session.id, hog), "137");
});
