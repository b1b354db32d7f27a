// A preview waits for as long as its visitor and its app do. The server's clocks are moved on by libfaketime.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import test from "node:test";

import { installApp, startApp } from "./ingress/guest.mjs";
import { assertProblem, begin, connect, visit } from "./ingress/visitor.mjs";
import { DAY } from "./support/api.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { createSandbox } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const [LIBFAKETIME] = fs.globSync("/usr/lib/*/faketime/libfaketimeMT.so.1");
assert.ok(LIBFAKETIME, "install libfaketime, as `make setup` does");

const server = await startServer();
// The server sees no file outside its own directory, which is where it works.
const OFFSET_FILE = "clock-offset";
const offsetFile = join(server.dataDir, "server", OFFSET_FILE);
test.after(() => fs.rmSync(offsetFile));
let offset = 0;
moveClock(0);
server.env = {
  LD_PRELOAD: LIBFAKETIME,
  FAKETIME_TIMESTAMP_FILE: OFFSET_FILE,
  FAKETIME_NO_CACHE: "1",
  FAKETIME_DISABLE_SHM: "1",
  NO_FAKE_STAT: "1",
};
await server.restart();

const sandbox = await createSandbox(test, server, { ports: [3000], timeout: DAY / 8 });
const web = sandbox.domain(3000);
await installApp(sandbox);
await startApp(server, sandbox, [3000]);

function moveClock(seconds) {
  offset += seconds;
  fs.writeFileSync(`${offsetFile}.new`, `+${offset}\n`, { mode: 0o644 });
  fs.renameSync(`${offsetFile}.new`, offsetFile);
}

/** Moves the clock on, and has the server show that it has seen that. */
async function pass(seconds) {
  const expected = Date.now() + (offset + seconds - 2) * 1000;
  moveClock(seconds);
  const date = async () => Date.parse((await visit(`${server.url}/healthz`)).headers.date);
  await until("the server's clock to move", async () => (await date()) > expected);
}

const untilPolling = (count) => untilEqual(async () => (await visit(`${web}/polls`)).text, String(count));

test("an upload of 1 KB every 10 s for 320 s gives 200, beside a long poll, an event stream and a WebSocket", async () => {
  const polls = [visit(`${web}/poll`), visit(`${web}/poll?begin`)];
  const { socket, next } = await connect(web);
  await next();
  await untilPolling(2);

  const upload = begin(`${web}/raw`, { method: "POST" });
  const answered = once(upload, "response");
  upload.write("HTTP/1.1 200 OK\r\n\r\n");
  for (let step = 0; step < 32; step++) {
    await new Promise((resolve) => upload.write("x".repeat(1000), resolve));
    await pass(10);
  }
  upload.end();
  const [response] = await answered;
  assert.deepEqual([response.statusCode, (await text(response)).length], [200, 32_000]);

  await visit(`${web}/release`);
  assert.deepEqual(
    (await Promise.all(polls)).map((reply) => reply.text),
    ["released", "begun, released"],
  );
  socket.send("still open");
  assert.equal(String((await next())[0]), "still open");
  socket.terminate();
});

test("a request that has had no answer for an hour gives 504", async () => {
  const poll = visit(`${web}/poll`);
  await untilPolling(1);
  await pass(3601);
  assertProblem(await poll, 504, "SANDBOX_TIMEOUT");
});
