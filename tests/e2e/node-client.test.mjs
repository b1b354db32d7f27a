// The `forkyard` package's client, against a real server.

import assert from "node:assert/strict";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import test from "node:test";
import { gunzipSync } from "node:zlib";

import { Sandbox, Snapshot } from "@vercel/sandbox";
import { Forkyard, ForkyardError } from "forkyard";
import { Sandbox as Sandbox1 } from "sandbox-1";

import { imageEntries, tar } from "./support/archives.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const forkyard = new Forkyard();
test.afterEach(() => server.deleteSandboxes());

async function sandboxWith(context, script) {
  const sandbox = await createSandbox(context, server);
  await shell(sandbox, script);
  return sandbox;
}

async function noteIn({ name }) {
  return shell(await Sandbox.get({ name }), "cat note");
}

test("a running sandbox is forked once, by count and by names", async (context) => {
  const source = await sandboxWith(context, "echo live > note");
  const options = { live: true, name: "one", tags: { try: "1" }, idempotencyKey: source.name };
  const one = await forkyard.fork(source, options);
  assert.deepEqual([one.name, one.tags], ["one", { try: "1" }]);
  assert.equal((await forkyard.fork(source, options)).currentSessionId, one.currentSessionId);

  const counted = await forkyard.forkMany(source.name, 2, { live: true });
  const named = await forkyard.forkMany(one, ["left", "right"], { live: true });
  assert.deepEqual(
    named.map(({ name }) => name),
    ["left", "right"],
  );
  assert.deepEqual(await Promise.all([one, ...counted, ...named].map(noteIn)), Array(5).fill("live"));
});

test("a checkpoint is rolled back to, as a record or as the SDK's object", async (context) => {
  const sandbox = await sandboxWith(context, "echo before > note");
  const checkpoint = await forkyard.checkpoint(sandbox, { expiration: 0 });
  assert.deepEqual([checkpoint.origin, checkpoint.expiresAt], ["checkpoint", undefined]);
  for (const snapshot of [checkpoint, await Snapshot.get({ snapshotId: checkpoint.id })]) {
    await shell(sandbox, "echo after > note");
    assert.equal(await noteIn(await forkyard.rollback(sandbox, snapshot)), "before");
  }
});

test("sandboxes of any SDK and snapshots are held and released", async (context) => {
  const sandbox = await createSandbox(context, server);
  const { id } = await forkyard.checkpoint(sandbox);
  for (const subject of [id, sandbox, await Sandbox1.create()]) {
    assert.equal((await forkyard.hold(subject)).held, true);
    assert.equal((await forkyard.release(subject)).held, undefined);
  }
});

test("a template is built once, named again, listed and deleted", async (context) => {
  const recipe = { steps: [{ files: [{ path: "note", content: "built" }] }, { command: "true" }] };
  const { built, ...template } = await forkyard.buildTemplate("base", recipe);
  assert.deepEqual([built, (await forkyard.buildTemplate("base", recipe)).built], [true, false]);
  assert.deepEqual(await forkyard.getTemplate("base"), template);
  const { snapshotId } = await forkyard.setTemplate("alias", template);
  assert.equal(
    await noteIn(await createSandbox(context, server, { source: { type: "snapshot", snapshotId } })),
    "built",
  );

  const names = (await forkyard.listTemplates()).map(({ name }) => name);
  assert.deepEqual(names.toSorted(), ["alias", "base"]);
  for (const name of names) await forkyard.deleteTemplate(name);
  assert.deepEqual(await forkyard.listTemplates(), []);
  await assert.rejects(forkyard.buildTemplate("bad", { steps: [{ command: "false" }] }), {
    status: 400,
    code: "template_failed",
  });
});

test("a command's record and output outlast its session, unless the project keeps no logs", async (context) => {
  const runAndStop = async () => {
    const sandbox = await createSandbox(context, server);
    const command = await sandbox.runCommand("sh", ["-c", "yes é | head -n 100000; exit 3"]);
    await sandbox.stop();
    return command;
  };
  const record = await forkyard.getCommand(await runAndStop());
  assert.deepEqual([record.exitCode, record.endReason], [3, "exit"]);
  const lines = await Array.fromAsync(forkyard.logs(record));
  assert.equal(lines.map(({ data }) => data).join(""), "é\n".repeat(100_000));

  const { logRetention } = await forkyard.getProject();
  context.after(() => forkyard.updateProject({ logRetention }));
  assert.equal((await forkyard.updateProject({ logRetention: 0 })).logRetention, 0);
  await assert.rejects(Array.fromAsync(forkyard.logs(await runAndStop())), { status: 404 });
});

test("files are compared, listed, read and downloaded", async (context) => {
  const sandbox = await sandboxWith(context, "mkdir app; echo old > 'app/a & b'");
  const checkpoint = await forkyard.checkpoint(sandbox);
  await shell(sandbox, "echo new > 'app/a & b'");
  const [directory, file] = [`${sandbox.cwd}/app`, `${sandbox.cwd}/app/a & b`];

  const { changes } = await forkyard.diff({ from: checkpoint, to: sandbox, path: directory });
  assert.deepEqual(
    changes.map(({ path, change }) => [path, change]),
    [[file, "changed"]],
  );
  assert.match(changes[0].patch, /^-old\n\+new$/m);
  const [added] = (await forkyard.diff({ to: checkpoint.id, path: file, patch: false })).changes;
  assert.deepEqual([added.change, added.patch], ["added", undefined]);

  const { entries } = await forkyard.listFiles(sandbox, directory);
  assert.deepEqual(
    entries.map(({ name, size }) => [name, size]),
    [["a & b", 4]],
  );
  assert.equal(String(await forkyard.readFile(checkpoint, file)), "old\n");
  const archive = gunzipSync(await buffer(await forkyard.downloadArchive(sandbox, directory)));
  assert.ok(archive.includes("a & b\0") && archive.includes("new\n\0"));
  await assert.rejects(forkyard.downloadFile(sandbox, "/missing"), { status: 404 });
});

test("a snapshot's export is imported as an image", async (context) => {
  await forkyard.importImage("tiny", tar(imageEntries([tar([{ name: "file" }])])));
  const sandbox = await createSandbox(context, server, { image: "tiny" });
  await sandbox.writeFiles([{ path: "/tmp-note", content: Buffer.from("kept") }]);
  const image = await forkyard.importImage("copy", await forkyard.exportSnapshot(await sandbox.snapshot()));
  const copy = await createSandbox(context, server, { image: image.name });
  assert.equal(String(await copy.readFileToBuffer({ path: "/tmp-note" })), "kept");
  await assert.rejects(forkyard.importImage("copy", join(server.home, "missing.tar")), { code: "ENOENT" });
});

test("errors say what went wrong, and a name cannot reach another route", async () => {
  const error = await forkyard.checkpoint("missing").catch((error) => error);
  assert.ok(error instanceof ForkyardError);
  assert.deepEqual([error.status, error.code], [404, "not_found"]);
  assert.match(error.message, /missing/);
  await assert.rejects(forkyard.getTemplate("../project"), ForkyardError);
  await assert.rejects(forkyard.hold(undefined), { name: "TypeError", message: /a sandbox or its name/ });
  await assert.rejects(new Forkyard({ token: `${server.token}x` }).getProject(), { code: "forbidden" });
  await assert.rejects(new Forkyard({ url: "http://127.0.0.1:9" }).getProject(), { code: "ECONNREFUSED" });
  await assert.rejects(forkyard.diff({ to: "any", signal: AbortSignal.abort() }), { name: "AbortError" });
});
