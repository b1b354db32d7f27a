// Putting web servers into a sandbox that has no way to a registry.

import fs from "node:fs";
import { basename } from "node:path";

import { packWithDependencies } from "../support/node-modules.mjs";
import { detach, shell } from "../support/sandboxes.mjs";

/** Copies a package from our own node_modules, with all that it needs, into the sandbox's. */
export async function install(sandbox, name) {
  const archive = await packWithDependencies(name);
  await sandbox.writeFiles([{ path: basename(archive), content: fs.readFileSync(archive) }]);
  await shell(sandbox, `mkdir -p node_modules && tar -xf ${name}.tar -C node_modules && rm ${name}.tar`);
}

export async function installApp(sandbox) {
  await install(sandbox, "ws");
  await sandbox.writeFiles([
    { path: "app.mjs", content: fs.readFileSync(new URL("app.mjs", import.meta.url)) },
  ]);
}

export async function startApp(server, sandbox, ports, host = "127.0.0.1") {
  const command = await detach(sandbox, `exec node app.mjs ${host} ${ports.join(" ")}`);
  for (const port of ports) await waitForPort(server, command.sessionId, port);
  return command;
}

export function waitForPort(server, sessionId, port) {
  const path = `/forkyard/v1/sessions/${sessionId}/ports/${port}/wait`;
  return server.call("POST", path, { json: { timeout: 180_000 } });
}
