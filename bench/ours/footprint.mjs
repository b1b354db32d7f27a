/** What a server holds on the host. */

import { untilStandbys } from "./prepared.mjs";
import { connectionsOf, memoryOf, openFilesOf, topCgroupsOf } from "./processes.mjs";

/** @import { Bench } from "../bench.mjs" */

/**
 * Memory is in megabytes.
 *
 * @param {Bench} bench
 */
export async function footprint(bench) {
  await untilStandbys(bench.server);
  await bench.settle();
  const { pid, keeperPid, pool } = bench.server;
  const connections = connectionsOf(pid);
  const files = [pid, keeperPid].flatMap(openFilesOf);
  // Connections, to the database and from our client, are pooled and opened as they are needed.
  const isPooled = (/** @type {string} */ file) =>
    file.startsWith(bench.server.records) || connections.includes(file);
  const volumes = await bench.shell.output(["btrfs", "subvolume", "list", pool]);
  return {
    server: memoryOf(pid, "VmRSS") / 1e6,
    keeper: memoryOf(keeperPid, "VmRSS") / 1e6,
    descriptors: files.filter((file) => !isPooled(file)).length,
    cgroups: (await bench.shell.output(["find", ...topCgroupsOf(keeperPid), "-type", "d", "-printf", "."]))
      .length,
    volumes: volumes.split("\n").length - 1,
  };
}
