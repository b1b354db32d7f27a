// Corners of the kernel's interface that a guest must be kept from, or that ordinary programs need.

import assert from "node:assert/strict";
import test from "node:test";

import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);

test("the core limit stays at the one byte that keeps the host's core handler from running", async () => {
  const limits = "awk '/core file/ { print $5, $6 }' /proc/self/limits";
  assert.equal(await shell(sandbox, `ulimit -c 0 && ${limits} && sudo ${limits}`), "1 1\n1 1");
});

test("/dev/zero can be mapped for execution", async () => {
  const program = `import mmap, os
print(len(mmap.mmap(os.open("/dev/zero", os.O_RDONLY), 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)))`;
  assert.equal(await shell(sandbox, `python3 -c '${program}'`), "4096");
});
