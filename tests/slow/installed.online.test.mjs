// An installed binary needs nothing of the checkout to build the default image and run a sandbox.
// Runs on the host, whose network the builds need: `make test-installed`.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { WITHOUT_CHECKOUT, newDirectory, unpackDeb } from "../e2e/support/packages.mjs";
import { REPOSITORY, succeed } from "../e2e/support/programs.mjs";
import { emptyServer } from "../e2e/support/server.mjs";

async function fromDeb() {
  return join(await unpackDeb(), "usr/bin/forkyard");
}

function fromCargo() {
  const binary = join(newDirectory(), "forkyard");
  fs.copyFileSync(join(REPOSITORY, "target/install/bin/forkyard"), binary);
  return binary;
}

// A build mostly waits for downloads.
describe("the default image is built and runs a sandbox", { concurrency: true }, () => {
  for (const [source, install] of Object.entries({ "the .deb": fromDeb, "cargo install": fromCargo })) {
    test(`with the binary from ${source}`, async (context) => {
      const server = emptyServer(context, { binary: await install() });
      server.prefix = WITHOUT_CHECKOUT;
      await server.start();
      const forkyard = (...args) =>
        succeed([...WITHOUT_CHECKOUT, server.binary, ...args], { env: server.clientEnv });
      assert.match(await forkyard("image", "build", "default"), /^Imported default/);
      const versions = await forkyard("run", "--", "sh", "-c", "node --version && python3 --version");
      assert.match(versions, /^v24\..*\nPython 3\.13\./);
    });
  }
});
