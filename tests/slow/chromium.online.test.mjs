// Chromium, installed from Debian, draws a page inside a container. The server has the host's network.

import assert from "node:assert/strict";
import test from "node:test";
import { inflateSync } from "node:zlib";

import { hostAuthorityFlags, startServer } from "../e2e/support/server.mjs";

const server = await startServer({ flags: hostAuthorityFlags() });

test("headless Chromium takes a screenshot", async () => {
  const script = `
    { sudo apt-get update && sudo apt-get install -y --no-install-recommends chromium-headless-shell; } >&2
    chromium-headless-shell --no-sandbox --window-size=320,200 --screenshot=shot.png \\
      'data:text/html,<body bgcolor="%23123456">' >&2
    base64 shot.png`;
  const { status, stdout, stderr } = await server.cli("run", "--engine", "container", "bash", "-ec", script);
  assert.equal(status, 0, stderr);

  const png = Buffer.from(stdout, "base64");
  assert.deepEqual(
    [png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)],
    ["PNG", 320, 200],
  );
  const pieces = [];
  for (let at = 8; at < png.length; at += png.readUInt32BE(at) + 12) {
    if (png.toString("latin1", at + 4, at + 8) !== "IDAT") continue;
    pieces.push(png.subarray(at + 8, at + 8 + png.readUInt32BE(at)));
  }
  // After its row's filter byte, the first pixel is stored as it is.
  const rows = inflateSync(Buffer.concat(pieces));
  assert.equal(rows.toString("hex", 1, 4), "123456");
});
