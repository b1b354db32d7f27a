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

test("nor does a child that is started in any other way", async () => {
  const printed = await wrapped(`
    import { exec, execSync, spawnSync } from "node:child_process";
    import { promisify } from "node:util";
    console.log(execSync("env") + spawnSync("env", ["-u", "A"]).stdout + (await promisify(exec)("env")).stdout);`);
  assert.deepEqual(printed.match(/^\w+TOKEN(?==)/gm), Array(3).fill("FORKYARD_TOKEN"));
});

test("a copy of the environment, such as Jest makes, has the key", async () => {
  assert.equal(await wrapped("console.log({ ...process.env }.VERCEL_OIDC_TOKEN)"), KEY);
});
