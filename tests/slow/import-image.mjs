// Run on the host, this leaves a data directory with the default image, for the emulated machine to take over.

import assert from "node:assert/strict";
import test from "node:test";

import { startServer } from "../e2e/support/server.mjs";

const server = await startServer();

test("the default image is imported", async () => {
  const { images } = await server.call("GET", "/forkyard/v1/images");
  assert.equal(images.length, 1);
});
