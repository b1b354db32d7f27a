/** The preload for `forkyard wrap`. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { KEY, run, startStub } from "./support.js";

const wrapped = (source, env) => run(source, env, "module", ["./src/wrapped.js"]);

for (const sdk of ["sandbox-1", "sandbox-5"]) {
  test(`${sdk} finds the key`, async (t) => {
    const stub = await startStub(t);
    const source = `import { Sandbox } from "${sdk}"; await Sandbox.list();`;
    await wrapped(source, { FORKYARD_URL: `http://127.0.0.1:${stub.port}` });
    assert.equal(stub.requests[0].headers.authorization, `Bearer ${KEY}`);
  });
}

test("a child inherits other variables, but not the key under Vercel's names", async () => {
  const printed = await wrapped(`
    import { execFileSync } from "node:child_process";
    process.env.ADDED = 1;
    for (const env of [undefined, { ...process.env }]) execFileSync("/usr/bin/env", { env, stdio: "inherit" });`);
  assert.deepEqual(printed.match(/^(ADDED=1|VERCEL_\w*TOKEN=)/gm), ["ADDED=1", "ADDED=1"]);
});

test("a loader of .env files sees that the variables are set", async () => {
  const printed = await wrapped(`
    import { env } from "node:process";
    console.log("VERCEL_TOKEN" in env, Object.hasOwn(env, "VERCEL_OIDC_TOKEN"));`);
  assert.equal(printed, "true true");
});
