// The server runs without privileges, and keeps secrets out of everything that it writes.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { keepersOf, openFilesOf, poolsOf, statusOf } from "./support/host.mjs";
import { createSandbox, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

function filesIn(directory) {
  const entries = fs.readdirSync(directory, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

test("no thread of the server is root, holds a capability or can gain one", async (context) => {
  await shell(await createSandbox(context, server), "true");
  for (const thread of fs.readdirSync(`/proc/${server.pid}/task`)) {
    const { Uid, Gid, Groups, CapInh, CapPrm, CapEff, CapAmb, NoNewPrivs } = statusOf(thread);
    assert.doesNotMatch(`${Uid} ${Gid} ${Groups}`, /\b0\b/);
    assert.match(CapInh + CapPrm + CapEff + CapAmb, /^0+$/);
    assert.equal(NoNewPrivs, "1");
  }
});

test("only the keeper sees the pools, and the server has nothing open in them", async (context) => {
  await shell(await createSandbox(context, server), "true");
  const [keeper] = keepersOf(server);
  assert.deepEqual([...poolsOf(server, process.pid), ...poolsOf(server, server.pid)], []);
  const inPool = (file) => poolsOf(server, keeper).some((pool) => file.startsWith(pool));
  assert.deepEqual(openFilesOf(server.pid).filter(inPool), []);
});

test("the data directory and the first key are root's alone", () => {
  const describe = (name) => {
    const { uid, mode } = fs.statSync(join(server.dataDir, name));
    return { root: uid === 0, mode: (mode & 0o777).toString(8) };
  };
  assert.deepEqual(describe("."), { root: true, mode: "700" });
  assert.deepEqual(describe("admin-token"), { root: true, mode: "600" });
  assert.deepEqual([describe("keeper").root, describe("server").root], [true, false]);
});

test("environment values and the key are in no reply, log or file of the server's", async (context) => {
  const secret = randomUUID();
  const sandbox = await createSandbox(context, server, { env: { OF_SANDBOX: secret } });
  const env = { OF_COMMAND: secret };
  const projectId = server.projectId;
  await sandbox.stop();
  await shell(sandbox, '[ -n "$OF_SANDBOX" ] && [ "$OF_SANDBOX" = "$OF_COMMAND" ]', { env });

  const session = sessionPath(sandbox);
  const replies = [
    await server.request("GET", `/v2/sandboxes/${sandbox.name}`, { query: { projectId } }),
    await server.request("GET", "/v2/sandboxes", { query: { project: projectId } }),
    await server.request("GET", session),
    await server.request("GET", `${session}/cmd`),
    await server.request("POST", `${session}/cmd`, { json: { command: "true", env, wait: true } }),
    await server.request("POST", `${session}/cmd`, { json: { command: "missing", env } }),
    await server.request("POST", `${session}/cmd`, {
      json: { command: "true", env: { BAD: `${secret}\0` } },
    }),
    await server.request("POST", `${session}/cmd`, { json: { command: "true", env: `TOKEN=${secret}` } }),
    await server.request("POST", "/v2/sandboxes", { json: { projectId, env: [`TOKEN=${secret}`] } }),
    await server.request("POST", "/v2/sandboxes", { json: { projectId, env, name: sandbox.name } }),
  ];
  const files = filesIn(join(server.dataDir, "server"));
  assert.ok(
    files.some((file) => fs.readFileSync(file).includes(sandbox.name)),
    "the database was not searched",
  );

  const places = [
    ["the log", server.log],
    ...replies.map(({ text }) => [text, text]),
    ...files.map((file) => [file, fs.readFileSync(file)]),
  ];
  for (const [place, content] of places) {
    assert.ok(!content.includes(secret), `the value is in ${place}`);
    assert.ok(!content.includes(server.token), `the key is in ${place}`);
  }
});

test("arguments, in which the SDK passes another user's variables, are in no plain file", async (context) => {
  const [sandbox, secret] = [await createSandbox(context, server), randomUUID()];
  const user = await sandbox.createUser("reader");
  const command = await user.runCommand({ cmd: "true", env: { TOKEN: secret } });
  const record = await server.call("GET", `${sessionPath(sandbox)}/cmd/${command.cmdId}`);
  assert.ok(record.command.args.includes(`TOKEN=${secret}`));

  const files = filesIn(join(server.dataDir, "server"));
  assert.deepEqual(
    files.filter((file) => fs.readFileSync(file).includes(secret)),
    [],
  );
});
