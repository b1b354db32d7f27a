// What waits in the server for a slow reader, or for the end of a message, counts against a share of its memory.

import assert from "node:assert/strict";
import test from "node:test";

import { holdStreams, holdTerminals } from "./hogs/front.mjs";
import { NEEDS_CGROUP_V1, shrinkHost } from "./hogs/host.mjs";
import { outputOf, start } from "./hogs/scripts.mjs";
import { apiOf } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startOnSmallDisk } from "./support/small-disk.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const MIB = 1 << 20;
/** Buffers get a quarter of it, and one project nine tenths of that: 115 MiB. */
const HOST = { memory: 512 * MIB, processes: 1024 };

test("on a host with little memory", { skip: NEEDS_CGROUP_V1 }, async (context) => {
  const { server } = await startOnSmallDisk(context, "8G", ["--host-reserve", "256MiB"]);
  await shrinkHost(context, server, HOST);
  const [hog, victim] = [await newHolder(server, "run", await newProject(server)), server];
  const neighbour = await start(victim);
  context.afterEach(() => hog.deleteSandboxes());

  await context.test("readers that do not read are refused first", async () => {
    const { session } = await start(hog);
    const script = "while :; do printf %1048576s; ((++n < 12)) || exec sleep 3600; done";
    const { command } = await apiOf(hog).run(session, { command: "bash", args: ["-c", script] });
    const path = `${OURS}/sessions/${session}/commands/${command.id}/logs`;
    const crowds = [];
    // Each is charged in full only once its buffers fill, and the last few may be cut for that.
    const refusal = await until("a reader to be refused", async () => {
      crowds.push(await holdStreams(hog, path, 8).catch(() => ({})));
      const upload = await apiOf(hog).attempt.write(session, "/tmp/file", "");
      return upload.status !== 200 && upload;
    });
    assertRefusal(refusal, 429, "no_capacity", "memory for buffers");
    assert.ok(crowds.length > 12, `only ${crowds.length} times 8 were read`);
    assert.equal((await outputOf(victim, neighbour, "printf x%1048576sx")).length, MIB + 2);
    await apiOf(hog).stop(session);
    for (const { release } of crowds) release?.();
  });

  await context.test("terminals whose messages never end are cut at the share", async () => {
    const { held, release } = await holdTerminals(hog, [(await start(hog)).session], 40);
    for (const { socket } of held) socket.send(Buffer.alloc(3 * MIB), { fin: false });
    const open = () => held.filter(({ socket }) => socket.readyState === socket.OPEN).length;
    await until("some to be cut", () => open() <= 115 / 4);
    assert.ok(open() > 0);
    assert.equal(await outputOf(victim, neighbour, "echo served"), "served");
    release();
  });
});
