// Images that buildah made are pulled from a real registry, or imported from its archives.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, times } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { execute } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import {
  LOGIN,
  passwordAuth,
  startRegistry,
  tokenAuth,
  withBuildah,
  workspace,
} from "./support/registry.mjs";
import { OPEN_LOOPBACK } from "./support/served-images.mjs";
import { startTinyServer } from "./support/state.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const open = await startRegistry(5000);
const byPassword = await startRegistry(5001, await passwordAuth());
const byToken = await startRegistry(5002, await tokenAuth());

// `app` has two layers, and neither a shell nor a user database.
await withBuildah(`
  push() { buildah push --quiet --tls-verify=false "\${@:3}" "$1" "docker://${open.host}/$2"; }
  commit() { buildah commit --quiet --rm "$box" "$1" >/dev/null; }
  from() { box=$(buildah from "$@"); root=$(buildah mount "$box"); }

  from scratch
  gcc -static -s -o "$root/plain" ${join(import.meta.dirname, "programs/rights.c")}
  mkdir "$root/emptied"; touch "$root/removed" "$root/emptied/old"
  commit base
  from base
  (cd "$root"; rm -r removed emptied; mkdir emptied; cp plain setuid; cp plain capable; ln setuid twin
   chown 7:8 setuid; chmod 4755 setuid; setcap cap_net_bind_service=ep capable)
  buildah config --user 4242:4243 --workingdir /app --env GREETING=hello "$box"
  commit app
  for name in one two; do from scratch; printf $name >"$root/note"; commit $name; done
  from --arch s390x scratch; printf foreign >"$root/note"; commit foreign

  push app app:gzip
  push one public/note; push two private/note
  buildah manifest create list foreign one >/dev/null
  buildah manifest create abroad foreign >/dev/null
  for list in list abroad; do
    buildah manifest push --quiet --all --tls-verify=false --digestfile $list.digest $list docker://${open.host}/$list
  done
  push app app:docker --format v2s2
  buildah push --quiet app docker-archive:docker.tar
  buildah push --quiet --compression-format zstd app oci-archive:zstd.tar
  buildah push --quiet --compression-format zstd:chunked app oci-archive:chunked.tar`);

// In a run of its own, which does not remember that the registry has these layers in gzip.
await withBuildah(
  `buildah push --tls-verify=false --compression-format zstd app docker://${open.host}/squeezed:zstd`,
);
const headers = { accept: "application/vnd.oci.image.manifest.v1+json" };
const squeezed = await fetch(`http://${open.host}/v2/squeezed/manifests/zstd`, { headers });
assert.match(await squeezed.text(), /tar\+zstd/);

const server = await startTinyServer({ flags: OPEN_LOOPBACK });
await server.redirectSdk();
const forkyard = commandLineOf(server, { env: { DOCKER_CONFIG: workspace } });

const pull = (holder, reference, login) =>
  holder.request("POST", `${OURS}/pulls`, { json: { reference, login } });
const newMember = async (role) => newHolder(server, role, await newProject(server));
const layerRequests = (registry, name) => registry.requests(new RegExp(`GET /v2/${name}/blobs/.* 200 `));

async function noteOf(holder, image) {
  const api = apiOf(holder);
  const { sandbox, session } = await api.create({ image, persistent: false });
  const note = await api.read(session.id, "/note");
  await api.delete(sandbox.name);
  return note;
}

async function assertRunsAsBuilt(image) {
  const sandbox = await Sandbox.create({ image, persistent: false });
  const run = async (...words) =>
    (await (await sandbox.runCommand(words.shift(), words)).stdout()).split("\n");
  assert.deepEqual(await run("/plain", "/twin", "/removed", "/emptied/old", "/app"), [
    ...["uid 4242 capabilities 0", "2 7:8 4755", "absent", "absent", "1 4242:4243 755", ""],
  ]);
  assert.deepEqual(await run("/setuid"), ["uid 7 capabilities 0", ""]);
  assert.deepEqual(await run("/capable"), ["uid 4242 capabilities 400", ""]);
  await sandbox.delete();
}

for (const name of ["app:gzip", "app:docker", "squeezed:zstd"]) {
  test(`a create pulls ${name}, with its whiteouts, links, owners, setuid bits and capabilities`, () =>
    assertRunsAsBuilt(`${open.host}/${name}`));
}

for (const name of ["docker", "zstd", "chunked"]) {
  test(`the same image is imported from ${name}.tar`, async () => {
    await forkyard.text("image", "import", name, join(workspace, `${name}.tar`));
    await assertRunsAsBuilt(name);
  });
}

test("concurrent creates share one pull, and later ones need no registry", async () => {
  const [holder, before] = [await newMember("run"), layerRequests(open, "public/note")];
  const create = () => noteOf(holder, `${open.host}/public/note`);
  assert.deepEqual([...(await times(6, create)), await create()], Array(7).fill("one"));
  // The configuration and the layer.
  assert.equal(layerRequests(open, "public/note") - before, 2);
});

test("a platform list gives this machine's image, by tag or by either digest", async () => {
  const { image } = await forkyard.json("image", "pull", `${open.host}/list`);
  const listDigest = fs.readFileSync(join(workspace, "list.digest"), "utf8");
  assert.notEqual(image.digest, listDigest);
  for (const version of [":latest", `@${listDigest}`, `:ignored@${image.digest}`]) {
    assert.equal(await noteOf(await newMember("run"), `${open.host}/list${version}`), "one");
  }
  await forkyard.fails(["image", "pull", `${open.host}/abroad`], 1, /only for \[linux\/s390x\]/);
  const absent = await apiOf(server).attempt.create({ image: `${open.host}/list:absent` });
  assertRefusal(absent, 404, "not_found", "list:absent");
});

test("a pull follows a tag that has moved, for its own project alone", async () => {
  const move = (name) => withBuildah(`buildah push --tls-verify=false ${name} docker://${open.host}/moving`);
  const [first, second, image] = [await newMember("run"), await newMember("run"), `${open.host}/moving`];
  await move("one");
  assert.deepEqual([await noteOf(first, image), await noteOf(second, image)], ["one", "one"]);
  await move("two");
  assert.equal((await pull(first, image)).status, 200);
  assert.deepEqual([await noteOf(first, image), await noteOf(second, image)], ["two", "one"]);
});

for (const [how, { host }] of Object.entries({ password: byPassword, token: byToken })) {
  test(`a registry that wants a ${how} takes the project's login, which is never shown`, async () => {
    const [admin, image] = [await newMember("admin"), `${host}/private/note`];
    const create = (holder) => apiOf(holder).attempt.create({ image });
    assertRefusal(await create(admin), 400, "image_pull_failed", `forkyard image login ${host}`);
    const wrong = await pull(admin, image, { ...LOGIN, password: "wrong" });
    assertRefusal(wrong, 400, "image_pull_failed", 'refused the login of "robot"');

    const theirs = commandLineOf(admin);
    await theirs.feed(`${LOGIN.password}\r\n`, "image", "login", `http://${host}/`, "--username", "robot");
    assert.equal(await noteOf(admin, image), "two");
    assertRefusal(await create(await newMember("run")), 400, "image_pull_failed", "needs a login");
    const { logins } = await theirs.json("image", "logins");
    assert.deepEqual(logins, [{ registry: host, username: "robot", updatedAt: logins[0].updatedAt }]);
    const places = [join(server.dataDir, "server"), join(server.home, "log")];
    assert.equal((await execute(["grep", "-rqF", LOGIN.password, ...places])).status, 1);

    await theirs.text("image", "logout", host);
    assertRefusal(await pull(admin, image), 400, "image_pull_failed", "needs a login");
  });
}

test("a public image needs a token, and no login", async () => {
  assert.equal(await noteOf(await newMember("run"), `${byToken.host}/public/note`), "one");
});

test("the command line uses Docker's logins, and stores one only when asked", async () => {
  const helper = `#!/bin/sh
    [ "$1 $(cat)" = "get ${byToken.host}" ] && echo '{"Username": "robot", "Secret": "${LOGIN.password}"}'`;
  fs.writeFileSync(join(workspace, "docker-credential-test"), helper, { mode: 0o755 });
  const auths = { [byPassword.host]: { auth: btoa(`robot:${LOGIN.password}`) }, [byToken.host]: {} };
  fs.writeFileSync(join(workspace, "config.json"), JSON.stringify({ auths, credsStore: "test" }));
  const admin = await newMember("admin");
  const env = { DOCKER_CONFIG: workspace, PATH: `${workspace}:${process.env.PATH}` };
  const theirs = commandLineOf(admin, { env });

  assert.match(await theirs.text("image", "pull", `${byPassword.host}/private/note`), /^Pulled .*sha256:/);
  const output = await theirs.text("run", "--image", `${byToken.host}/app:gzip`, "--", "/plain");
  assert.equal(output, "uid 4242 capabilities 0");
  assert.deepEqual(await theirs.json("image", "logins"), { logins: [] });
  await theirs.text("image", "login", byToken.host);
  assert.equal(await noteOf(admin, `${byToken.host}/private/note`), "two");
});
