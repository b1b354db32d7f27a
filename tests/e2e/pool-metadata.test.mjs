// A pool that is mounted with many volumes, and then loses them, keeps its room for making files.

import assert from "node:assert/strict";
import fs from "node:fs";
import { basename, join } from "node:path";
import test from "node:test";

import { until } from "./support/poll.mjs";
import { execute, succeed } from "./support/programs.mjs";
import { createNoted, noteIn, poolPath, tinyServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const MIB = 1024 * 1024;
const VOLUMES = 1500;

/** What the kernel has left for writers in the pool's chunks for metadata. */
async function metadataRoom(server) {
  const device = await succeed([
    "losetup",
    "-nO",
    "NAME",
    "--associated",
    join(server.dataDir, "keeper/pool"),
  ]);
  const [member] = fs.globSync(`/sys/fs/btrfs/*/devices/${basename(device.trim())}`);
  const read = (name) => Number(fs.readFileSync(join(member, "../../allocation", name), "utf8"));
  return read("metadata/total_bytes") - read("metadata/bytes_used") - read("global_rsv_reserved");
}

test("after many deletions, the kernel's miscount leaves metadata its room", async (context) => {
  const server = await tinyServer(context);
  const volumes = () =>
    Array.from({ length: VOLUMES }, (_, index) => join(poolPath(server), `planted-${index}`));
  const forEachVolume = (script) => succeed(["sh", "-ec", script, "sh", ...volumes()]);
  await forEachVolume('for volume; do btrfs -q subvolume create "$volume"; done');
  await server.down();
  await server.start();

  const pool = poolPath(server);
  await forEachVolume('btrfs -q subvolume delete "$@"');
  await until("the volumes to be freed", async () => {
    await succeed(["btrfs", "filesystem", "sync", pool]);
    return (await succeed(["btrfs", "subvolume", "list", "-d", pool])).trim() === "";
  });
  // The kernel counts again when it next allots a chunk. Data gets most of them first, as under a fast writer.
  await execute(["fallocate", "--length", `${3300 * MIB}`, join(pool, "ballast")]);

  await until("room for metadata", async () => {
    await createNoted(server, undefined, "made").then(({ sandbox }) => server.deleteSandbox(sandbox.name));
    return (await metadataRoom(server)) >= 128 * MIB;
  });
  await createNoted(server, "after", "written");
  assert.equal(await noteIn(server, "after"), "written");
});
