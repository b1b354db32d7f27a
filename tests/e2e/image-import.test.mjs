// Images are imported and listed by the command line. A bad archive is refused, and leaves nothing.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { imageEntries, tar } from "./support/archives.mjs";
import { footprint, idleFootprint } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { createSandbox } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

function importArchive(name, content, ...flags) {
  const file = join(server.home, "archive.tar");
  fs.writeFileSync(file, content);
  return server.cli("image", "import", name, file, ...flags);
}

function image(layers, config) {
  return tar(imageEntries(layers.map(tar), config));
}

async function listImages() {
  return JSON.parse((await server.cli("image", "list", "--json")).stdout).images;
}

async function read(sandbox, path) {
  return (await sandbox.readFileToBuffer({ path }))?.toString();
}

test("an imported image is listed, and boots with its layers in order, its user and its directory", async (context) => {
  const layers = [
    ["kept", "changed", "removed"].map((name) => ({ name, content: "first" })),
    [{ name: "changed", content: "second" }, { name: ".wh.removed" }, { name: "private", mode: 0o600 }],
  ];
  const imported = await importArchive(
    "layered",
    image(layers, { User: "4242", WorkingDir: "/app" }),
    "--json",
  );
  assert.equal(imported.status, 0, imported.stderr);
  const record = JSON.parse(imported.stdout).image;
  assert.deepEqual(
    (await listImages()).find(({ name }) => name === "layered"),
    record,
  );
  assert.match((await server.cli("image", "list")).stdout, /^layered .* sha256:/m);

  const sandbox = await createSandbox(context, server, { image: "layered" });
  assert.deepEqual([sandbox.cwd, sandbox.image], ["/app", `layered@${record.digest}`]);
  const contents = await Promise.all(["/kept", "/changed", "/removed"].map((path) => read(sandbox, path)));
  assert.deepEqual(contents, ["first", "second", undefined]);
  await sandbox.mkDir("writable");
  await assert.rejects(read(sandbox, "/private"), ({ text }) => text.includes("Permission denied"));
});

test("importing a name again changes new sandboxes, and not those that exist", async (context) => {
  const version = async (content) => {
    assert.equal((await importArchive("moving", image([[{ name: "version", content }]]))).status, 0);
    return createSandbox(context, server, { image: "moving" });
  };
  const old = await version("old");
  await old.stop();
  const current = await version("new");
  await server.restart();
  assert.deepEqual([await read(old, "/version"), await read(current, "/version")], ["old", "new"]);
});

test("an image with no layers and a relative directory boots", async (context) => {
  assert.equal((await importArchive("empty", image([], { WorkingDir: "app" }))).status, 0);
  assert.equal((await createSandbox(context, server, { image: "empty" })).cwd, "/app");
});

const GOOD = image([[{ name: "file", content: "intact".repeat(1000) }]]);
const ENTRIES = imageEntries([tar([{ name: "file" }])]);

for (const [what, content, message] of [
  ["is empty", "", /not an OCI archive/],
  ["is not a tar", "text ".repeat(1000), /not a readable tar/],
  ["is compressed", gzipSync(GOOD), /gzip/],
  ["is cut short", GOOD.subarray(0, -4000), /cut short|not a readable tar/],
  [
    "has a damaged layer",
    Buffer.from(GOOD.toString("latin1").replace("intact", "broken"), "latin1"),
    /digest/,
  ],
  ["lacks a layer", tar(ENTRIES.slice(0, -1)), /lacks the blob/],
  ["has a layer that is not a tar", tar(imageEntries(["text ".repeat(1000)])), /layer|archive/],
  ["has a path that climbs out", image([[{ name: "good" }], [{ name: "../escaped" }]]), /\.\.\/escaped/],
]) {
  test(`an archive that ${what} is refused, and leaves nothing`, async () => {
    const [images, idle] = [await listImages(), await idleFootprint(server)];
    const { status, stderr } = await importArchive("default", content);
    assert.equal(status, 1);
    assert.match(stderr, message);
    assert.deepEqual(await listImages(), images);
    await untilEqual(() => footprint(server), idle);
  });
}

test("a link in a layer cannot lead a later file onto the host", async () => {
  const layers = [[{ name: "outside", type: "symlink", target: server.home }], [{ name: "outside/planted" }]];
  await importArchive("linked", image(layers));
  assert.equal(fs.existsSync(join(server.home, "planted")), false);
});

test("a name can have a path and a tag, and the tag `latest` can be left out", async (context) => {
  const archive = image([[{ name: "marker", content: "tagged" }]]);
  for (const name of ["team/app:v1", "team/app:latest"])
    assert.equal((await importArchive(name, archive)).status, 0);
  for (const name of ["team/app:v1", "team/app"]) {
    assert.equal(await read(await createSandbox(context, server, { image: name }), "/marker"), "tagged");
  }
});
