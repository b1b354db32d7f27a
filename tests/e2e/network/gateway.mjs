// Looking into a server's gateway namespace.

import { join } from "node:path";

import { succeed } from "../support/programs.mjs";

export function inGateway(server, ...command) {
  return succeed(["nsenter", `--net=${join(server.dataDir, "keeper/gateway.netns")}`, ...command]);
}

/** The addresses by which the gateway knows the guests. One under gVisor has another. */
export async function routedAddresses(server) {
  return JSON.parse(await inGateway(server, "ip", "-json", "route")).map(({ dst }) => dst);
}
