// Which image a name gives, who may use it, and when it is collected.

import assert from "node:assert/strict";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";

import { apiOf } from "./support/api.mjs";
import { imageEntries, tar } from "./support/archives.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { footprint } from "./support/host.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { OPEN_LOOPBACK, listen, servedImage, serving } from "./support/served-images.mjs";
import { startTinyServer } from "./support/state.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const server = await startTinyServer({ flags: OPEN_LOOPBACK });
const [api, forkyard] = [apiOf(server), commandLineOf(server)];

const newMember = async () => newHolder(server, "run", await newProject(server));
const namesFor = async (holder) =>
  (await holder.call("GET", `${OURS}/images`)).images.map(({ name }) => name);
const countVolumes = async () =>
  (await footprint(server)).subvolumes.filter((it) => it.includes("img_")).length;

async function publish(name) {
  const image = servedImage(name);
  return { ...image, reference: `${await listen(serving(image.files))}/${name}` };
}

function importNoted(name) {
  const passwd = { name: "etc/passwd", content: "vercel-sandbox:x:1000:1000::/:\n" };
  const body = tar(imageEntries([tar([passwd, { name: "note", content: name }])]));
  return server.call("PUT", `${OURS}/images/${encodeURIComponent(name)}`, { body });
}

/** The `/note` of a new sandbox, or else why there is none. */
async function noteOf(fields, holder = server) {
  const { json } = await holder.request("POST", "/v2/sandboxes", { json: { persistent: false, ...fields } });
  if (json.error) return `${json.error.code}: ${json.error.message}`;
  const note = await apiOf(holder).read(json.session.id, "/note");
  await apiOf(holder).delete(json.sandbox.name);
  return note;
}

test("a name that states a version gives that version, or the command that builds it", async () => {
  await importNoted("default");
  const managed = (...names) => names.map((name) => ({ image: `vercel/sandbox/${name}` }));
  for (const [recipe, inDefault, ...requests] of [
    ["node22", false, { runtime: "node22" }, ...managed("node:22", "node:al-22")],
    ["node24", true, { runtime: "node24" }, { image: "vcr.vercel.com/vercel/sandbox/node:24" }],
    ["node26", false, { runtime: "node26" }, ...managed("node:26", "node:al-26")],
    ["python3.13", true, { runtime: "python3.13" }, ...managed("python:3.13", "python:al-3.13.1")],
    ["python3.14", false, ...managed("python:3.14")],
  ]) {
    const before = inDefault ? /^default$/ : new RegExp(`^not_found: .*\`forkyard image build ${recipe}\``);
    for (const request of requests) assert.match(await noteOf(request), before);
    assert.match(await forkyard.text("image", "build", "--help"), new RegExp(` ${recipe},`));
    await importNoted(recipe);
    for (const request of requests) assert.equal(await noteOf(request), recipe);
  }
  assert.equal(await noteOf({ image: "vercel/sandbox/universal" }), "default");
  assert.match(
    await noteOf({ image: "vercel/sandbox/node:20" }),
    /image alias vercel\/sandbox\/node:20 IMAGE/,
  );
  assert.match(await noteOf({ image: "ubuntu:24.04" }), /^not_found: .*`forkyard image pull ubuntu:24.04`/);
});

test("the operator points runtimes, managed names and references at any image", async () => {
  await importNoted("chosen");
  const member = await newMember();
  for (const [name, request] of [
    ["node22", { runtime: "node22" }],
    ["vercel/sandbox/arch", { image: "vercel/sandbox/arch:latest" }],
    ["registry.example/app:1", { image: "Registry.example/app:1" }],
    ["docker.io/library/alpine", { image: "alpine" }],
  ]) {
    await forkyard.text("image", "alias", name, "chosen");
    assert.equal(await noteOf(request, member), "chosen");
  }
  await forkyard.text("image", "alias", "no.registry/Capital", "chosen");
  await forkyard.text("create", "--image", "no.registry/Capital");
  await forkyard.fails(["image", "alias", "name", "absent"], 1, /no `image` 'absent'/);
});

test("a pulled image is its project's alone, whatever another knows of it", async () => {
  const [owner, stranger] = [await newMember(), await newMember()];
  const { reference, digest, files, layer } = await publish("private");
  assert.equal(await noteOf({ image: reference }, owner), "private");
  assert.equal(await noteOf({ image: `any@${digest}` }, owner), "private");
  assert.ok((await namesFor(owner)).includes(reference) && !(await namesFor(stranger)).includes(reference));
  assert.match(await noteOf({ image: `any@${digest}` }, stranger), /^not_found/);
  await commandLineOf(stranger).fails(["image", "rm", reference], 1, /has not pulled/);

  // A registry of the stranger's own, with the manifest and without the layer.
  const copy = new Map([...files].filter(([path]) => path !== layer));
  const image = `${await listen(serving(copy))}/private`;
  for (const version of ["", `@${digest}`]) {
    assert.match(await noteOf({ image: image + version }, stranger), /^image_pull_failed/);
  }
  const volumes = await countVolumes();
  copy.set(layer, files.get(layer));
  assert.equal(await noteOf({ image }, stranger), "private");
  assert.equal(await countVolumes(), volumes, "a project that has every byte shares the unpacked copy");
});

test("the operator shares a pulled image by naming it, and takes it back", async () => {
  const [member, { reference, digest }] = [await newMember(), await publish("lent")];
  await forkyard.text("image", "pull", reference);
  await forkyard.text("image", "alias", "lent", reference);
  assert.match(await forkyard.text("image", "list"), /^lent +all projects .*^\S+\/lent +this project/ms);
  for (const image of ["lent", `lent@${digest}`]) assert.equal(await noteOf({ image }, member), "lent");
  await commandLineOf(member).fails(["image", "rm", "lent"], 1, /role `operator`/);
  await forkyard.text("image", "rm", "lent:latest");
  for (const image of ["lent", `lent@${digest}`]) assert.match(await noteOf({ image }, member), /^not_found/);
});

test("a pulled image whose shared name moves on is private again", async () => {
  const [member, { reference, digest }] = [await newMember(), await publish("mistaken")];
  await forkyard.text("image", "pull", reference);
  await forkyard.text("image", "alias", "moving", reference);
  await forkyard.text("image", "alias", "moving", "tiny");
  assert.match(await noteOf({ image: `moving@${digest}` }, member), /^not_found/);
});

test("an image goes with the last name, sandbox or snapshot that has it", async () => {
  await server.restart();
  const [before, { reference }] = [await countVolumes(), await publish("passing")];
  const collected = async () => {
    await forkyard.text("image", "alias", "spare", "tiny");
    await forkyard.text("image", "rm", "spare");
    return (await countVolumes()) === before;
  };
  const { session } = await api.create({ name: "user", image: reference });
  await forkyard.text("image", "rm", reference);
  assert.equal(await collected(), false);
  const { snapshot } = await api.snapshot(session.id);
  await api.delete("user");
  assert.equal(await collected(), false);
  assert.equal(await noteOf({ source: { type: "snapshot", snapshotId: snapshot.id } }), "passing");
  await api.deleteSnapshot(snapshot.id);
  assert.equal(await collected(), true);
});

test("a create that races the removal of its image gets it whole, or is refused", async () => {
  for (let round = 0; round < 5; round++) {
    await importNoted("racing");
    const [note] = await Promise.all([
      noteOf({ image: "racing" }),
      server.call("DELETE", `${OURS}/images/racing`),
    ]);
    assert.match(note, /^racing$|^not_found/);
  }
  assertRefusal(await server.request("DELETE", `${OURS}/images/racing`), 404, "not_found", "racing");
});

test("what a create pulled is forgotten in time, unless a sandbox has it", async () => {
  const [idle, busy, asked] = await Promise.all(["idle", "busy", "asked"].map(publish));
  await noteOf({ image: idle.reference });
  await api.create({ image: busy.reference });
  await forkyard.text("image", "pull", asked.reference);
  await server.restart();
  const before = await countVolumes();

  await server.kill();
  const database = new DatabaseSync(join(server.dataDir, "server/records.db"));
  database
    .prepare("UPDATE pulled_images SET expires_at = 1 WHERE expires_at > 0 AND project = ?")
    .run(server.projectId);
  database.close();
  await server.start();
  const names = await namesFor(server);
  assert.deepEqual(
    [idle, busy, asked].map(({ reference }) => names.includes(reference)),
    [false, true, true],
  );
  assert.equal(await countVolumes(), before - 1);
});
