// Every public method and getter of each version of the SDK, against a real server.

import assert from "node:assert/strict";
import test from "node:test";

import { startHttpsHost } from "./network/https-host.mjs";
import { testCommands } from "./sdk/commands.mjs";
import { testDrives } from "./sdk/drives.mjs";
import { testFiles } from "./sdk/files.mjs";
import { testFirstLifecycle } from "./sdk/first-lifecycle.mjs";
import { testLifecycle } from "./sdk/lifecycle.mjs";
import { PORT, testNetwork } from "./sdk/network.mjs";
import { watch } from "./sdk/surface.mjs";
import { testUsers } from "./sdk/users.mjs";
import { startServer } from "./support/server.mjs";

const VERSIONS = {
  "1.10": ["sandbox-1"],
  2.9: ["@vercel/sandbox"],
  3.9: ["sandbox-3"],
  "5.0": ["sandbox-5", "@vercel/drives"],
};

const host = await startHttpsHost((request, response) => response.end(JSON.stringify(request.headers)));
const server = await startServer(host);

function lazily(make) {
  let made;
  return () => (made ??= make());
}

// The SDKs load after the server has redirected this process, as they would under `--import`.
const sdks = await Promise.all(Object.values(VERSIONS).map(([name]) => import(name)));

for (const [index, [version, packages]] of Object.entries(VERSIONS).entries()) {
  const [sdk, major] = [sdks[index], parseInt(version)];
  const unused = watch(sdk, packages);
  const sandbox = lazily(() =>
    sdk.Sandbox.create({ timeout: 3_600_000, env: { SHARED: "all" }, ports: [PORT] }),
  );
  /** Everything that runs commands and moves files: the shared sandbox, its session and one of its users. */
  const runners = lazily(async () => {
    const shared = await sandbox();
    return major < 2 ? [shared] : [shared, shared.currentSession(), await shared.createUser("runner")];
  });
  const named = (name, body) => test(`SDK ${version}: ${name}`, body);

  // The tests of the lifecycle come last, because they delete the shared sandbox.
  const lifecycle = major < 2 ? testFirstLifecycle : testLifecycle;
  for (const add of [testCommands, testFiles, testUsers, testNetwork, testDrives, lifecycle]) {
    add({ test: named, major, sdk, server, sandbox, runners });
  }
  named("the tests above used every public method and getter", () => assert.deepEqual([...unused], []));
}
