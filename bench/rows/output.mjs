/** A command that writes a great deal, to a reader that throws it away. */

import assert from "node:assert/strict";

import { compare, timed } from "../measure.mjs";
import { forgetPeakMemory, memoryOf } from "../ours/processes.mjs";
import { podman } from "../peers/podman.mjs";
import { size } from "../report/format.mjs";

const LINE = "The quick brown fox jumps over the lazy dog. ".repeat(3).slice(0, 99);
/** Room for buffers, and far less than the output. */
const MAX_MEGABYTES = 32;

/** @type {import("../rows.mjs").Group} */
export const outputRows = {
  async output(bench) {
    const { forkyard, server, shell, sizes } = bench;
    const bytes = sizes.outputBytes;
    const command = ["sh", "-c", `yes '${LINE}' | head -c ${bytes}`];
    const peer = await podman(bench);
    await peer.run("--detach", "--name=output", peer.image, "sleep", "infinity");

    forgetPeakMemory(server.pid);
    const resting = memoryOf(server.pid, "VmRSS");
    const times = await compare(sizes, {
      rounds: 3,
      warmUps: 0,
      // A session keeps only so much output, so each round has its own.
      async ours() {
        const sandbox = await forkyard.create();
        const elapsed = await timed(async () => assert.ok((await forkyard.drain(sandbox, command)) > bytes));
        await forkyard.remove(sandbox);
        await bench.flush();
        return elapsed;
      },
      theirs: () => shell.run(`(($(${peer.script("exec", "output", ...command)} | wc -c) == ${bytes}))`),
    }).finally(peer.removeAll);

    return [
      { work: `${size(bytes)} of output`, peer: "`podman exec`", target: 1, bytes, ...times },
      {
        part: "memory",
        work: `${size(bytes)} of output: the rise in the server's memory, at its peak`,
        value: (memoryOf(server.pid, "VmHWM") - resting) / 1e6,
        unit: "MB",
        most: MAX_MEGABYTES,
      },
    ];
  },
};
