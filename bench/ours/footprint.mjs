/** What a server holds on the host. */

import fs from "node:fs";

import { untilStandbys } from "./prepared.mjs";
import { connectionsOf, memoryOf, openFilesOf } from "./processes.mjs";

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
    cgroups: await countCgroups(bench, files),
    volumes: volumes.split("\n").length - 1,
  };
}

/**
 * @param {Bench} bench
 * @param {string[]} files Those open, among which is the claim that names the server's cgroups.
 */
async function countCgroups({ shell }, files) {
  const claim = files.find((file) => file.startsWith("/run/forkyard/claims/"));
  if (!claim) throw new Error("the keeper holds no claim");
  /** @type {{ path: string }[]} */
  const hierarchies = JSON.parse(fs.readFileSync(claim, "utf8")).cgroups.hierarchies;
  const tops = hierarchies.map(({ path }) => path);
  return (await shell.output(["find", ...tops, "-type", "d", "-printf", "."])).length;
}
