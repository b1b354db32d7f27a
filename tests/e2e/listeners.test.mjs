// What a crowd at one of the server's addresses can take from the rest.

import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import test from "node:test";

import { assertProblem, visit } from "./ingress/visitor.mjs";
import { until } from "./support/poll.mjs";
import { emptyServer } from "./support/server.mjs";

const DESCRIPTORS = 256;

async function freePort() {
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

test("a crowd of visitors waits its turn, and leaves the server its descriptors", async (context) => {
  const port = await freePort();
  const server = emptyServer(context, { flags: ["--preview-listen", `127.0.0.1:${port}`] });
  server.prefix = ["prlimit", `--nofile=${DESCRIPTORS}`];
  await server.start();

  const crowd = [];
  context.after(() => crowd.forEach((socket) => socket.destroy()));
  // The kernel's queue takes the rest, so each of these connects.
  while (crowd.length < DESCRIPTORS / 4) {
    crowd.push(net.connect(port, "127.0.0.1"));
    await once(crowd.at(-1), "connect");
  }
  let answered = 0;
  for (const socket of crowd) socket.once("data", () => (answered += 1)).write("GET / HTTP/1.1\r\n\r\n");
  await until("the first to be answered", () => answered >= DESCRIPTORS / 8);
  assert.deepEqual(await server.listSandboxes(), []);
  assert.equal(answered, DESCRIPTORS / 8);

  for (const socket of crowd) socket.destroy();
  assertProblem(await visit(`http://sb-none.localhost:${port}`), 404, "SANDBOX_NOT_FOUND");
});
