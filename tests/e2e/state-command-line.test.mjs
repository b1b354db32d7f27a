// The command line for forks, checkpoints, holds, snapshots, drives, templates and the project.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { FORKYARD_BIN, succeed } from "./support/programs.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
test.afterEach(() => server.deleteSandboxes());

const text = async (...args) => (await succeed([FORKYARD_BIN, ...args], { env: server.clientEnv })).trimEnd();
const json = async (...args) => JSON.parse(await text(...args, "--json"));
const noteIn = async (name) => shell(await Sandbox.get({ name }), "cat note");

async function assertFails(args, message) {
  const { status, stderr } = await server.cli(...args);
  assert.notEqual(status, 0);
  assert.match(stderr, message);
}

function recipeFile(content) {
  fs.writeFileSync(join(server.home, "recipe.json"), content);
  return join(server.home, "recipe.json");
}

test("fork prints the names of the forks", async (context) => {
  const source = await createSandbox(context, server);
  await shell(source, "echo live > note");
  assert.equal(await text("fork", source.name, "--live", "--name", "one"), "one");
  assert.equal(await text("fork", source.name, "--live", "--count", "2", "--name", "try"), "try-1\ntry-2");
  await source.stop();
  const { forks } = await json("fork", source.name, "--count", "2");
  const names = ["one", "try-2", ...forks.map(({ sandbox }) => sandbox.name)];
  assert.deepEqual(await Promise.all(names.map(noteIn)), Array(4).fill("live"));
  await assertFails(["fork", source.name, "--count", "257"], /count.*256/);
  await assertFails(["fork", "missing"], /missing/);
});

test("a checkpoint is listed, held and rolled back to", async (context) => {
  const sandbox = await createSandbox(context, server);
  const { name } = sandbox;
  assert.match(await text("snapshot", "list", "--sandbox", name), /forkyard checkpoint/);
  await shell(sandbox, "echo before > note");
  const id = await text("checkpoint", name);
  await shell(sandbox, "echo after > note");

  assert.equal((await json("hold", id)).snapshot.held, true);
  const listed = await text("snapshot", "list", "--sandbox", name);
  assert.match(listed, new RegExp(`^ID .*\n${id} +checkpoint .* \\d{4}-\\d\\d-\\d\\dT[\\d:]{8}Z .*held$`));
  await text("release", id);
  assert.equal(await text("rollback", name, ` ${id}\r\n`), `${name} is running from ${id}.`);
  assert.equal(await noteIn(name), "before");

  assert.equal((await json("hold", name)).sandbox.held, true);
  await assertFails(["rollback", name, id], /held.*forkyard release/);
  assert.equal(JSON.parse((await server.cli("rollback", name, id, "--json")).stdout).error.code, "held");
  await text("release", name);
  await assertFails(["checkpoint", name], /forkyard snapshot list --sandbox/);
  await assertFails(["rollback", name, "yesterday"], /snap_.*forkyard snapshot list/);
});

test("snapshot list goes through every page and leaves out what is deleted", async (context) => {
  const { name } = await createSandbox(context, server);
  const ids = [];
  for (let count = 0; count < 102; count++) {
    ids.push((await server.request("POST", `/forkyard/v1/sandboxes/${name}/checkpoints`)).json.snapshot.id);
  }
  await server.call("DELETE", `/v2/sandboxes/snapshots/${ids.pop()}`);
  const { snapshots } = await json("snapshot", "list", "--sandbox", name);
  assert.deepEqual(snapshots.map(({ id }) => id).toSorted(), ids.toSorted());
});

test("a snapshot is taken, shown, started from and deleted", async (context) => {
  const sandbox = await createSandbox(context, server);
  await shell(sandbox, "echo kept > note");
  const id = await text("snapshot", "create", sandbox.name, "--expiration", "0");
  assert.match(await text("snapshot", "show", id), new RegExp(`^${id} +stop .* never$`, "m"));
  await assertFails(["snapshot", "create", sandbox.name], /forkyard snapshot list --sandbox/);
  assert.equal(await text("run", "--snapshot", id, "cat", "note"), "kept");
  await text("snapshot", "rm", id);
  assert.match(await text("snapshot", "show", id), /deleted$/);
  await assertFails(["exec", sandbox.name, "true"], /forkyard rm/);
  await assertFails(["snapshot", "rm", "snap_missing"], /forkyard snapshot list/);
});

test("a drive is created, mounted, forked, listed and deleted", async () => {
  assert.equal(
    (await json("drive", "create", "cache", "--size", "10 gb")).drive.maxSizeBytes,
    10_000_003_072,
  );
  await text("create", "writer", "--mount", "cache:/cache");
  await text("exec", "writer", "touch", "/cache/file");
  assert.equal(await text("drive", "fork", "cache", "copy"), "copy");
  assert.match(await text("drive", "list"), /^cache +9\.3 GiB .* writer$/m);
  assert.equal(await text("run", "--mount", "copy:/data:ro", "ls", "/data"), "file");
  await assertFails(["run", "--mount", "copy:/data:ro", "rm", "/data/file"], /Read-only/);
  await assertFails(["drive", "rm", "cache"], /forkyard stop/);
  await text("stop", "writer");
  for (const name of ["cache", "copy"]) await text("drive", "rm", name);
  await assertFails(["drive", "rm", "cache"], /forkyard drive list/);
});

test("a template is built from a file, named again, listed and deleted", async (context) => {
  const recipe = recipeFile(
    '\ufeff{"steps": [\r\n{"command": "sh", "args": ["-c", "echo built > note"]}]}\r\n',
  );
  assert.match(await text("template", "build", "base", recipe), /^Built base \(snap_/);
  const { built, template } = await json("template", "build", "base", recipe);
  const { snapshotId } = template;
  assert.equal(built, false);
  const { name } = await createSandbox(context, server, { source: { type: "snapshot", snapshotId } });
  assert.equal(await noteIn(name), "built");
  assert.equal(await text("run", "--template", "base", "cat", "note"), "built");

  await text("template", "set", "alias", snapshotId);
  assert.match(await text("template", "list"), new RegExp(`^alias +${snapshotId} `, "m"));
  for (const name of ["alias", "base"]) await text("template", "delete", name);
  assert.deepEqual(await json("template", "list"), { templates: [] });
  await assertFails(["template", "delete", "base"], /forkyard template list/);
});

test("a recipe that cannot be built says why", async () => {
  await assertFails(["template", "build", "bad", "missing.json"], /missing\.json.*No such file/);
  for (const [content, message] of [
    ["steps:", /recipe\.json.*not JSON.*line 1/],
    ["[]", /write it like/],
    ['{"steps": [{"cmd": "true"}]}', /cmd/],
    ['{"steps": [{"command": "sh", "args": ["-c", "echo $((6 * 7)); exit 9"]}]}', /9[^]*42/],
  ]) {
    await assertFails(["template", "build", "bad", recipeFile(content)], message);
  }
});

test("the log retention is set as people write durations", async () => {
  for (const [typed, milliseconds] of [
    ["0", 0],
    ["1H 30M", 5_400_000],
    [" 7 days", 604_800_000],
    ["1d", 86_400_000],
  ]) {
    assert.equal((await json("project", "set", "--log-retention", typed)).project.logRetention, milliseconds);
  }
  assert.match(await text("project", "show"), new RegExp(`${server.projectId}[^]*Log retention +24h$`));
  for (const typed of ["60", "soon", "-1h"])
    await assertFails(["project", "set", `--log-retention=${typed}`], /such as 90m/);
  await assertFails(["project", "set", "--log-retention", "400d"], /logRetention/);
});
