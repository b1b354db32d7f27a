// Commands, through any version of the SDK.

import assert from "node:assert/strict";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";

import { assertFields, recent } from "./surface.mjs";

export function testCommands({ test, major, runners, sandbox }) {
  test("commands", async () => {
    for (const runner of await runners()) {
      const [stdout, stderr] = [new PassThrough(), new PassThrough()];
      const script = 'printf "$WORD $SHARED in $PWD"; printf oops >&2; exit 3';
      const params = { cmd: "sh", args: ["-c", script], cwd: "/tmp", env: { WORD: "é" }, stdout, stderr };
      const finished = await runner.runCommand(params);
      assertFields(finished, { exitCode: 3, startedAt: recent, cmdId: (id) => id.startsWith("cmd_") });
      assert.deepEqual([await text(stdout.end()), await text(stderr.end())], ["é all in /tmp", "oops"]);
      assert.deepEqual([await finished.stdout(), await finished.stderr()], ["é all in /tmp", "oops"]);
      assert.equal((await finished.output("both")).length, "é all in /tmpoops".length);
      assert.equal(await finished.wait(), finished);
      assert.equal(await (await runner.runCommand({ cmd: "id", args: ["-u"], sudo: true })).stdout(), "0\n");
    }
  });

  test("detached commands", async () => {
    for (const runner of (await runners()).filter(({ getCommand }) => getCommand)) {
      const args = ["-c", "echo started; exec sleep infinity"];
      const { cmdId } = await runner.runCommand({ cmd: "sh", args, cwd: "/tmp", detached: true });
      const command = await runner.getCommand(cmdId);
      assertFields(command, { exitCode: null, cwd: "/tmp" });
      const logs = command.logs();
      assert.deepEqual((await logs.next()).value, { stream: "stdout", data: "started\n" });
      await command.kill("SIGTERM");
      assert.equal((await command.wait()).exitCode, 143);
      assert.equal((await logs.next()).done, true);
    }
    if (major < 2) return;
    const timed = await (await sandbox()).runCommand("sleep", ["infinity"], { timeoutMs: 100 });
    assert.equal(timed.exitCode, 137);
  });

  if (major < 3) return;
  test("stdin", async () => {
    for (const runner of await runners()) {
      const piped = await runner.runCommand({ cmd: "cat", stdin: Readable.from(["one ", "two"]) });
      assert.equal(await piped.stdout(), "one two");

      const command = await runner.runCommand({ cmd: "wc", args: ["-c"], stdin: true, detached: true });
      await command.writeStdin(Buffer.alloc(600_000));
      await command.closeStdin();
      const finished = await command.wait();
      assert.equal(await finished.stdout(), "600000\n");
      await assert.rejects(finished.writeStdin("late"), /finished/);
      await assert.rejects(finished.closeStdin(), /finished/);
    }
  });
}
