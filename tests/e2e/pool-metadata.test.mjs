// A pool that is mounted with many volumes, and then loses them, keeps its room for making files.

import assert from "node:assert/strict";
import fs from "node:fs";
import { basename, join } from "node:path";
import test from "node:test";

import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { createNoted, noteIn, poolPath, tinyServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const MIB = 1024 * 1024;
const VOLUMES = 1500;

/** What the kernel keeps of the pool's chunks for metadata, and what it has left there for writers. */
async function metadataOf(server) {
  const device = await succeed([
    "losetup",
    "-nO",
    "NAME",
    "--associated",
    join(server.dataDir, "keeper/pool"),
  ]);
  const [member] = fs.globSync(`/sys/fs/btrfs/*/devices/${basename(device.trim())}`);
  const read = (name) => Number(fs.readFileSync(join(member, "../../allocation", name), "utf8"));
  const withheld = read("global_rsv_reserved");
  return { withheld, room: read("metadata/total_bytes") - read("metadata/bytes_used") - withheld };
}

test("after many deletions, the kernel's miscount leaves metadata its room", async (context) => {
  const server = await tinyServer(context);
  /** Runs a script in the pool's top directory. */
  const inPool = (script) => {
    const [, keeper, pool] = /^\/proc\/(\d+)\/root(.*)$/.exec(poolPath(server));
    return succeed(["nsenter", "--mount", "--target", keeper, "sh", "-ec", `cd "$0"; ${script}`, pool]);
  };
  await inPool(`for index in $(seq ${VOLUMES}); do btrfs -q subvolume create planted-$index; done`);
  await inPool("fallocate --length 1500MiB ballast");
  await server.down();
  await server.start();

  await inPool("btrfs -q subvolume delete planted-*");
  await until(
    "the volumes to be freed",
    async () => (await inPool("btrfs -q filesystem sync .; btrfs subvolume list -d .")) === "",
  );
  // The kernel counts again when it next allots a chunk. Data takes all the room that it can get.
  await inPool("fallocate --length 1800MiB more || true");
  if ((await metadataOf(server)).withheld < 64 * MIB) return context.skip("this kernel counts rightly");
  await until("room for metadata", async () => (await metadataOf(server)).room >= 128 * MIB);
  await createNoted(server, "after", "written");
  assert.equal(await noteIn(server, "after"), "written");
});
