/** `domain(port)` under the preload. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { run } from "./support.js";

const ADDRESS = "http://sb-1.localhost:7441";
/** SDK 1 has the method on its sandboxes, and later ones on their sessions. */
const PRINT = `
  const routes = [{ port: 3000, subdomain: "sb-1", url: "${ADDRESS}" }];
  console.log(sdks.map((sdk) => (sdk.Session ?? sdk.Sandbox).prototype.domain.call({ routes }, 3000)).join());`;
const NAMES = JSON.stringify(["sandbox-1", "@vercel/sandbox", "sandbox-3", "sandbox-5"]);
const AS_NODE_20 =
  'data:text/javascript,Object.defineProperty(process.versions, "node", { value: "20.19.0" })';

for (const [hooks, preloads] of [
  ["this Node's hooks", ["forkyard/register"]],
  ["the hooks of older versions of Node", [AS_NODE_20, "forkyard/register"]],
]) {
  for (const [type, load] of [
    ["module", `await Promise.all(${NAMES}.map((name) => import(name)))`],
    ["commonjs", `${NAMES}.map((name) => require(name))`],
  ]) {
    test(`every SDK gives the server's address for a port, as ${type} with ${hooks}`, async () => {
      const printed = await run(`const sdks = ${load}; ${PRINT}`, {}, type, preloads);
      assert.deepEqual(printed.split(","), Array(4).fill(ADDRESS));
    });
  }
}
