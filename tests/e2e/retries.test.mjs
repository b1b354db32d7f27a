// Under `forkyard/register`, a call whose reply is lost happens once, though the SDK sends it again.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import test from "node:test";

import { succeed } from "./support/programs.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
test.afterEach(() => server.deleteSandboxes());

/** Passes requests on, but cuts the connection in place of the first reply for each key. */
async function startRelay(context) {
  const attempts = new Map();
  const relay = http.createServer((request, response) => {
    const { method, url, headers } = request;
    const key = headers["idempotency-key"];
    const isFirst = key !== undefined && !attempts.has(key);
    if (key) attempts.set(key, [...(attempts.get(key) ?? []), url.split("?")[0].split("/").at(-1)]);
    const onward = http.request(server.url + url, { method, headers }, (reply) => {
      if (isFirst) reply.resume().on("end", () => response.destroy());
      else reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    });
    request.pipe(onward);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  context.after(() => relay.close());
  const env = { ...server.clientEnv, FORKYARD_URL: `http://127.0.0.1:${relay.address().port}` };
  const run = (...args) => succeed([process.execPath, "--import", "forkyard/register", ...args], { env });
  return { attempts, run };
}

// From 3.9 on, the SDK retries only a command that is detached.
for (const [version, name, loading, style, forks] of [
  ["1.10", "sandbox-1", "import", "waited", []],
  ["2.9", "@vercel/sandbox", "import", "waited", ["fork"]],
  ["3.9", "sandbox-3", "import", "detached", ["fork"]],
  ["5.0", "sandbox-5", "import", "detached", ["fork"]],
  ["5.0", "sandbox-5", "require", "detached", ["fork"]],
]) {
  test(`with SDK ${version} by ${loading}, a retry happens once and a repeated call twice`, async (context) => {
    const { attempts, run } = await startRelay(context);
    const { runs, late, session } = JSON.parse(
      await run("tests/e2e/programs/retried.mjs", name, loading, style),
    );

    const calls = ["sandboxes", ...Array(8).fill("cmd"), "extend-timeout", "extend-timeout", ...forks];
    assert.deepEqual(
      [...attempts.values()],
      calls.map((call) => [call, call]),
    );
    assert.equal(runs, "ran\n".repeat(5));
    assert.deepEqual(late, ["executable_not_found", 0]);
    assert.equal((await server.call("GET", `/v2/sandboxes/sessions/${session}`)).session.timeout, 720_000);
    assert.equal((await server.listSandboxes()).length, 1 + forks.length);
  });
}

test("a caller's own key is left alone, and its own requests get none", async (context) => {
  const { attempts, run } = await startRelay(context);
  const source = `
    import { Sandbox } from "@vercel/sandbox";
    await Sandbox.create({
      fetch: (url, options) => fetch(url, { ...options, headers: { ...options.headers, "Idempotency-Key": "mine" } }),
    });
    const options = { method: "POST", headers: { authorization: "Bearer " + process.env.FORKYARD_TOKEN } };
    for (let count = 0; count < 2; count++) await fetch("https://api.vercel.com/v2/sandboxes", options);`;
  await run("--input-type=module", "--eval", source);
  assert.deepEqual([...attempts], [["mine", ["sandboxes", "sandboxes"]]]);
  assert.equal((await server.listSandboxes()).length, 3);
});
