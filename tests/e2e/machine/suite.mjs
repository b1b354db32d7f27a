// That a sandbox of an engine is an ordinary Linux machine, also to what the API does to it.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "../engines/engine.mjs";
import { apiOf } from "../support/api.mjs";
import { attempt, createSandbox, detach, recordOf, shell, untilPrinted } from "../support/sandboxes.mjs";
import { startServer } from "../support/server.mjs";
import { testMachine } from "./checks.mjs";
import { node, python } from "./scripts.mjs";

const GIB = 2 ** 30;

/** Call it once, at the top of a file. `differences` are as for `testMachine`. */
export async function testMachineOf(engine, differences) {
  const server = await startServer({ flags: [...ENGINE_FLAGS, "--disk-limit", `${8 * GIB}B`] });
  const env = { VCPUS: "1", MEMORY_MIB: "2048" };
  const sandbox = await createSandbox(test, server, { __engine: engine, resources: { vcpus: 1 }, env });
  const session = sandbox.currentSession();

  testMachine((script) => attempt(session, script, { timeoutMs: 300_000 }), differences);

  test("Node collects its garbage before the limit, with 700 MiB alive", async () => {
    const program = node(`
const arrays = [];
for (let turn = 0; turn < 350; turn++) arrays[turn % 70] = new Array(10 * 2 ** 17).fill(turn + 0.5);
console.log("finished");`);
    assert.equal(await shell(session, program), "finished");
  });

  const ENDLESS = {
    Python: python(`kept = []\nwhile True: kept.append(b"x" * 50_000_000)`),
    "Python under sudo": `sudo ${python(`kept = []\nwhile True: kept.append(b"x" * 50_000_000)`)}`,
    Node: node("for (const kept = []; ; ) kept.push(Buffer.alloc(50e6, 1));"),
  };
  for (const [language, program] of Object.entries(ENDLESS)) {
    test(`${language} that allocates without end is killed for it, and nothing else is`, async () => {
      const bystander = await detach(session, "sleep 3600");
      const { command } = await attempt(session, `exec ${program}`, { timeoutMs: 600_000 });
      assert.partialDeepStrictEqual(await recordOf(server, command), { exitCode: 137, endReason: "memory" });
      const query = { commandId: command.cmdId };
      const { cause } = await server.call("GET", `/forkyard/v1/sandboxes/${sandbox.name}/explanation`, {
        query,
      });
      assert.deepEqual([cause, (await recordOf(server, bystander)).exitCode], ["memory", null]);
      await bystander.kill();
    });
  }

  test("df shows the disk's limit, and fallocate gets more than the pool had", async () => {
    assert.equal(await shell(session, "df --output=size --block-size=1G / | tail -n 1 | xargs"), "8");
    assert.equal(await shell(session, "fallocate -l 5G large; stat -c %s large; rm large"), `${5 * GIB}`);
    const { stderr } = await attempt(session, "fallocate -l 9G large; rm large");
    assert.match(stderr, /Disk quota exceeded|No space left on device/);
  });

  test("node --watch restarts for each file that the API writes, which stays the same file", async () => {
    const write = (turn) =>
      session.writeFiles([{ path: "watched/app.js", content: `console.log("turn ${turn}")` }]);
    await write(0);
    const identity = () => shell(session, "stat -c %i watched/app.js");
    const before = await identity();
    const log = `fs.watch("watched", (_, name) => console.log(name)); console.log("watching")`;
    const listener = await session.runCommand({ cmd: "node", args: ["-e", log], detached: true });
    await untilPrinted(listener, "watching");
    const watcher = await detach(session, "exec node --watch watched/app.js", { timeoutMs: 300_000 });
    for (let turn = 1; turn <= 3; turn++) {
      await untilPrinted(watcher, `turn ${turn - 1}\nCompleted`);
      await write(turn);
    }
    await untilPrinted(watcher, "turn 3");
    await session.writeFiles([{ path: "watched/new.js", content: "" }]);
    const heard = new Set((await untilPrinted(listener, "new.js")).trim().split("\n"));
    assert.deepEqual([...heard], ["watching", "app.js", "new.js"]);
    assert.equal(await identity(), before);
    for (const command of [listener, watcher]) await command.kill();
  });

  test("an upload over a file of any size leaves just the new bytes, and a running program runs on", async () => {
    for (const size of [9000, 5000, 4096, 0, 5 * 2 ** 20 + 2, 5 * 2 ** 20 + 1, 1]) {
      const content = Buffer.alloc(size, `${size}`);
      await session.writeFiles([{ path: "resized", content }]);
      assert.ok(content.equals(await session.readFileToBuffer({ path: "resized" })), `${size} bytes`);
    }
    await shell(session, "cp /usr/bin/bash program");
    const loop = "echo started; until [ -e replaced ]; do sleep .1; done; echo $((6 * 7))";
    const running = await detach(session, `exec ./program -c '${loop}'`);
    await untilPrinted(running, "started");
    await session.writeFiles(["program", "replaced"].map((path) => ({ path, content: "" })));
    assert.equal(await (await running.wait()).stdout(), "started\n42\n");
  });

  test("output that a filter passes on late is kept, and a child that lives on is not waited for", async () => {
    assert.equal(await shell(session, "exec > >(read -r line; sleep .2; echo $line); echo late"), "late");
    const pid = await shell(session, "sleep 3600 & echo $!");
    await shell(session, `kill ${pid}`);
  });

  test("a checkpoint is taken while programs keep asking for sizes", async () => {
    const asking = python(
      `import os\nprint("asking", flush=True)\nwhile True: os.statvfs("/"); os.sysconf("SC_PHYS_PAGES")`,
    );
    const askers = await Promise.all([1, 2, 3].map(() => detach(session, `exec ${asking}`)));
    for (const asker of askers) await untilPrinted(asker, "asking");
    for (let turn = 0; turn < 3; turn++) await apiOf(server).checkpoint(sandbox.name, {});
    for (const asker of askers) {
      assert.equal((await recordOf(server, asker)).exitCode, null);
      await asker.kill();
    }
  });

  return { server, session };
}
