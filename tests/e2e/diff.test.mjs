// A diff reports what a full walk of both sides would, and alters neither.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { isDeepStrictEqual } from "node:util";

import { imageEntries, tar } from "./support/archives.mjs";
import { footprint, idleFootprint } from "./support/host.mjs";
import {
  AUTHORITY_FILES,
  NEST_TOO_DEEP,
  runTree,
  sandboxAfter,
  snapshotAfter,
  walk,
} from "./support/inspect.mjs";
import { untilEqual } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

/** A small tree of the image's, with nested directories, that nothing here needs. */
const PLAYGROUND = "/usr/lib/python3.13/xml";
const SEEDS = Number(process.env.E2E_DIFF_SEEDS ?? 3);

const reference = (subject) => (subject.name ? `sandbox:${subject.name}` : `snapshot:${subject}`);

function diff(from, to, query) {
  query = { ...(from && { from: reference(from) }), to: reference(to), ...query };
  return server.call("GET", "/forkyard/v1/diff", { query });
}

async function summary(...args) {
  return (await diff(...args)).changes.map(({ change, path }) => `${change} ${path}`);
}

function changesBetween(before, after) {
  const paths = [...new Set([...before.keys(), ...after.keys()])].sort();
  return paths
    .filter((path) => !isDeepStrictEqual(before.get(path), after.get(path)))
    .map((path) => ({
      path,
      change: !before.has(path) ? "added" : after.has(path) ? "changed" : "removed",
      ...(before.has(path) && { before: before.get(path).entry }),
      ...(after.has(path) && { after: after.get(path).entry }),
    }));
}

for (let seed = 1; seed <= SEEDS; seed++) {
  test(`after random edits, a diff of any two states is that of a full walk (seed ${seed})`, async (context) => {
    const states = [];
    // Siblings edit at once, so that btrfs gives their new files the same numbers and generations.
    const branch = async (parent, edits) => {
      const start = () => sandboxAfter(context, server, "true", { from: parent?.id });
      const sandboxes = await Promise.all([start(), start()]);
      const labels = sandboxes.map((_, side) => `${parent?.label ?? seed}.${side}`);
      await Promise.all(
        labels.map((label, side) => runTree(sandboxes[side], "edit", PLAYGROUND, label, edits)),
      );
      for (const [side, sandbox] of sandboxes.entries()) {
        const files = await walk(sandbox, PLAYGROUND);
        states.push({ label: labels[side], files, id: (await sandbox.snapshot()).snapshotId });
      }
      return states.at(-1);
    };
    const image = { label: "the image", files: await walk(await createSandbox(context, server), PLAYGROUND) };
    await branch(await branch(await branch(undefined, 25), 12), 4);

    for (const to of states) {
      for (const from of [image, ...states]) {
        const { changes } = await diff(from.id, to.id, { patch: false });
        const expected = changesBetween(from.files, to.files);
        assert.equal(expected.length > 0, from !== to, "the edits changed nothing");
        assert.deepEqual(
          {
            pair: [from.label, to.label],
            changes: changes.filter(({ path }) => path.startsWith(PLAYGROUND)),
          },
          { pair: [from.label, to.label], changes: expected },
        );
      }
    }
  });
}

test("each kind of change is described, and a new time alone is none", async (context) => {
  const base = await snapshotAfter(
    context,
    server,
    `mkdir /w; cd /w; seq 9 >text; ln text twin; ln -s one link; echo same | tee mode owner time gone kind
     printf 'a\\0' >binary; truncate -s 1T vast; seq 300000 >large`,
  );
  const next = await snapshotAfter(
    context,
    server,
    `cd /w; printf X | dd of=text bs=1 seek=8 conv=notrunc; ln -sf two link; chmod 4700 mode; chown 7:8 owner
     touch time vast /etc/passwd empty; rm gone kind; mkfifo kind; printf 'b\\0' >binary; echo >>large`,
    { from: base },
  );
  const file = (size, more) => ({ type: "file", mode: 0o644, size, uid: 0, gid: 0, ...more });
  const link = (target) => ({ type: "symlink", mode: 0o777, size: 3, uid: 0, gid: 0, target });
  const changed = (path, before, after, more) => ({ path, change: "changed", before, after, ...more });
  const emptied = (path) => `--- a${path}\n+++ /dev/null\n@@ -1 +0,0 @@\n-same\n`;
  const edited = (path) => `--- a${path}\n+++ b${path}\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+X\n 6\n 7\n 8\n`;
  assert.deepEqual(await diff(base, next), {
    truncated: false,
    changes: [
      changed("/w/binary", file(2), file(2), { patchOmitted: "binary" }),
      { path: "/w/empty", change: "added", after: file(0) },
      { path: "/w/gone", change: "removed", before: file(5), patch: emptied("/w/gone") },
      changed("/w/kind", file(5), file(0, { type: "other" }), { patch: emptied("/w/kind") }),
      changed("/w/large", file(1988895), file(1988896), { patchOmitted: "too_large" }),
      changed("/w/link", link("one"), link("two")),
      changed("/w/mode", file(5), file(5, { mode: 0o4700 })),
      changed("/w/owner", file(5), file(5, { uid: 7, gid: 8 })),
      changed("/w/text", file(18), file(18), { patch: edited("/w/text") }),
      changed("/w/twin", file(18), file(18), { patch: edited("/w/twin") }),
    ],
  });
});

test("running sandboxes are compared as they are now, carry on, and leave nothing behind", async (context) => {
  const base = await snapshotAfter(context, server, "echo base >note");
  const [left, right] = await Promise.all(
    ["left", "right"].map((word) => sandboxAfter(context, server, `echo ${word} >note`, { from: base })),
  );
  const { subvolumes, cgroups } = await footprint(server);
  const [{ path, patch }, ...others] = (await diff(left, right)).changes;
  assert.deepEqual([path, others], ["/vercel/sandbox/note", []]);
  assert.match(patch, /-left\n\+right\n$/);
  assert.deepEqual(await summary(left, left), []);
  await untilEqual(async () => (await footprint(server)).subvolumes, subvolumes);
  await untilEqual(
    async () => (await footprint(server)).cgroups.filter((group) => !cgroups.includes(group)),
    [],
  );

  await shell(right, "echo left >note", { sudo: true });
  assert.deepEqual(await summary(left, right), []);
  assert.deepEqual(await summary(undefined, left, { path: "note" }), ["added /vercel/sandbox/note"]);
});

test("a path narrows the diff to itself and what is beneath it", async (context) => {
  const id = await snapshotAfter(context, server, "mkdir -p src/lib src2; touch src/lib/a src2/b /etc/c");
  for (const path of ["src", "src/", "/vercel/./sandbox/src", "../sandbox//src"]) {
    const expected = ["src", "src/lib", "src/lib/a"].map((name) => `added /vercel/sandbox/${name}`);
    assert.deepEqual(await summary(undefined, id, { path }), expected, path);
  }
  for (const path of ["absent/too", "/usr/lib", "src/lib/a/b"]) {
    assert.deepEqual(await summary(undefined, id, { path }), [], path);
  }
});

test("snapshots of different images are compared by their files", async (context) => {
  const ids = [];
  for (const name of ["first", "other"]) {
    const files = [{ name: "same", content: "same\n" }, { name: "differs", content: name }, { name }];
    const archive = join(server.home, `${name}.tar`);
    fs.writeFileSync(archive, tar(imageEntries([tar(files)])));
    assert.equal((await server.cli("image", "import", name, archive)).status, 0);
    ids.push((await (await createSandbox(context, server, { image: name })).snapshot()).snapshotId);
  }
  const expected = [
    "changed /differs",
    "removed /first",
    "added /other",
    ...AUTHORITY_FILES.map((path) => `changed ${path}`),
  ];
  assert.deepEqual((await summary(...ids)).sort(), expected.sort());
});

test("odd names stay distinct, and reach neither JSON nor a terminal raw", async (context) => {
  const script = String.raw`mkdir /w; cd /w; for name in $'\xff' $'\xfe' '\xff' $'a\nb' $'\e[2J' é; do echo x >"$name"; done`;
  const id = await snapshotAfter(context, server, script);
  const names = ["\\\\xff", "\\x1b[2J", "\\xfe", "\\xff", "a\\x0ab", "é"];
  assert.deepEqual(await summary(undefined, id, { path: "/w" }), [
    "added /w",
    ...names.map((name) => `added /w/${name}`),
  ]);
  assert.deepEqual(await summary(undefined, id, { path: "/w/\\xfe" }), ["added /w/\\xfe"]);
  const { stdout } = await server.cli("diff", id, "--path", "/w");
  assert.ok(stdout.includes("+++ b/w/\\x1b[2J\n") && !stdout.includes("\x1b"), stdout);
});

test("a tree deeper than any path is reported as far as it can be, and marked", async (context) => {
  const base = await snapshotAfter(context, server, "mkdir /w");
  const id = await snapshotAfter(context, server, `cd /w; ${NEST_TOO_DEEP}; touch /zz`, { from: base });
  const { changes, truncated } = await diff(base, id);
  assert.deepEqual([truncated, changes.length, changes.at(-1).path], [true, 21, "/zz"]);
});

test("the command line prints a diff that git applies, a summary, or JSON", async (context) => {
  const base = await snapshotAfter(
    context,
    server,
    `mkdir /w; printf 'one\\r\\ntwo' >'/w/a b'; echo old >/w/gone`,
  );
  const script = `printf 'one\\r\\n2\\r2\\n' >'/w/a b'; rm /w/gone; echo new >/w/new`;
  const sandbox = await sandboxAfter(context, server, script, { from: base });
  await sandbox.stop();

  const copy = fs.mkdtempSync(join(server.home, "copy-"));
  fs.mkdirSync(join(copy, "w"));
  fs.writeFileSync(join(copy, "w/a b"), "one\r\ntwo");
  fs.writeFileSync(join(copy, "w/gone"), "old\n");
  fs.writeFileSync(join(copy, "patch"), (await server.cli("diff", base, sandbox.name)).stdout);
  await succeed(["git", "apply", "patch"], { cwd: copy });
  const read = (name) => [name, fs.readFileSync(join(copy, "w", name), "utf8")];
  const applied = Object.fromEntries(fs.readdirSync(join(copy, "w")).map(read));
  assert.deepEqual(applied, { "a b": "one\r\n2\r2\n", new: "new\n" });

  assert.equal(
    (await server.cli("diff", base, sandbox.name, "--stat")).stdout,
    "changed  /w/a b  (file 0644 0:0 8 B => file 0644 0:0 9 B)\n" +
      "removed  /w/gone  (file 0644 0:0 4 B)\nadded    /w/new  (file 0644 0:0 4 B)\n",
  );
  assert.deepEqual(
    JSON.parse((await server.cli("diff", base, "--json")).stdout),
    await diff(undefined, base),
  );
  assert.equal((await server.cli("diff", base, base)).stdout, "No differences.\n");
  await idleFootprint(server);
});

test("a bad request is refused by its field", async (context) => {
  const to = `snapshot:${await snapshotAfter(context, server, "true")}`;
  for (const [query, ...refusal] of [
    [{}, 400, "bad_request", "`to`"],
    [{ to: "name" }, 400, "bad_request", "sandbox:NAME or snapshot:ID"],
    [{ to, from: "snapshot:../x" }, 400, "bad_request", "`from`"],
    [{ to, patch: "maybe" }, 400, "bad_request", "`patch`"],
    [{ to, path: "a\\b" }, 400, "bad_request", "backslash"],
    [{ to, from: "sandbox:absent" }, 404, "not_found", "absent"],
    [{ to: "snapshot:snap_absent" }, 404, "not_found", "snap_absent"],
  ]) {
    assertRefusal(await server.request("GET", "/forkyard/v1/diff", { query }), ...refusal);
  }
});
