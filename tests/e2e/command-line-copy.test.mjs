// `forkyard cp`, against a real sandbox and against archives that a guest could forge.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { join } from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { tar } from "./support/archives.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const cwd = fs.mkdtempSync(join(server.home, "copies-"));
const { fails, json, onTerminal, attempt, text } = commandLineOf(server, { cwd });
await text("create", "box", "--timeout", "1h");

const here = async (script) => (await succeed(["bash", "-ec", script], { cwd })).trimEnd();
const there = (script, name = "box") => text("exec", name, "bash", "-ec", script);
const describe = (folder) =>
  `cd ${folder}; export LC_ALL=C; find . -printf '%p %y %m %l\\n' | sort | cat -v; find . -type f -print0 | sort -z | xargs -0 cat | sha256sum`;

/** A command line whose server answers every request with `respond`. */
async function forged(context, respond) {
  const listener = http.createServer((_, response) => respond(response));
  await once(listener.listen(0, "127.0.0.1"), "listening");
  context.after(() => listener.close());
  return commandLineOf(server, { cwd, env: { FORKYARD_URL: `http://127.0.0.1:${listener.address().port}` } });
}

test("a folder goes in and comes back the same", async () => {
  fs.mkdirSync(join(cwd, "tree"));
  fs.writeFileSync(join(cwd, "tree/large"), randomBytes(1_000_000));
  await here(String.raw`cd tree; mkdir -p empty bin "$(printf 'long%.0s' {1..50})"; touch none
    echo a >"日本 語"; echo b >$'new\nline'; echo c >$'\xff\\x41'; echo d >bin/tool; chmod 750 bin/tool
    ln -s ../none bin/link; ln -s "$(echo long*)" far`);
  assert.deepEqual(await json("cp", "tree", "box:"), { files: 6, bytes: 1_000_008, skipped: 0 });
  await text("cp", "box:tree", "back");
  const original = await here(describe("tree"));
  assert.equal(await there(describe("tree")), original);
  assert.equal(await here(describe("back")), original);
});

test("the destination is a new name or a folder, as for cp", async () => {
  await here("mkdir -p from/sub; echo 1 >from/one; echo 2 >from/sub/two; echo 3 >a:b");
  const copies = [
    [["from/one"], "renamed"],
    [["from/one"], "new é/"],
    [["from/sub"], "new é"],
    [["from/."], "contents"],
    [["from/one", "./a:b"], "several"],
    [["from/sub/two"], "renamed"],
  ];
  await text("cp", "from", "./a:b", "box:/tmp");
  for (const [sources, destination] of copies) {
    await text("cp", ...sources, `box:/tmp/out/${destination}`);
    await text("cp", ...sources.map((source) => `box:/tmp/${source}`), `out/${destination}`);
  }
  const expected = [
    "contents/one:1",
    "contents/sub/two:2",
    "new é/one:1",
    "new é/sub/two:2",
    "renamed:2",
    "several/a:b:3",
    "several/one:1",
  ];
  const list = "grep -r . * | LC_ALL=C sort";
  assert.equal(await there(`cd /tmp/out; ${list}`), expected.join("\n"));
  assert.equal(await here(`cd out; ${list}`), expected.join("\n"));
});

test("what cannot be copied is named, and nothing is made of it", async () => {
  await here("echo text >file; mkdir odd; mkfifo odd/pipe; ln -s /etc/hostname odd/link");
  await fails(["cp", "absent", "box:"], 1, /absent.*No such file/);
  await fails(["cp", "box:absent", "unmade/"], 1, /absent.*No such file/);
  await fails(["cp", "file", "box:/etc/"], 1, /\/etc.*Permission denied/);
  await fails(["cp", "file", "missing:"], 1, /forkyard ls/);
  await fails(["cp", "file", "other"], 1, /NAME:PATH/);
  await fails(["cp", "odd", "box:"], 0, /skipped odd\/pipe/);
  assert.equal(await there("readlink odd/*"), "/etc/hostname");
  assert.equal(fs.existsSync(join(cwd, "unmade")), false);
});

test("a guest's setuid bits, owners and outward links stay behind", async () => {
  await there(String.raw`mkdir made; cd made; echo x >tool; chmod 6755 tool; ln tool twin; mkfifo pipe
    ln -s /etc/passwd $'abs\e[2J'; ln -s ../file up; ln -s tool near; chmod 3777 .`);
  const { status, stderr } = await attempt("cp", "box:made", ".");
  assert.equal(status, 0);
  assert.deepEqual(stderr.match(/made\/\S+(?=:)/g), [String.raw`made/abs\x1b[2J`, "made/pipe", "made/up"]);
  assert.equal(
    await here("stat -c '%n %a %u %h' made/*; stat -c %a made"),
    "made/near 777 0 1\nmade/tool 755 0 2\nmade/twin 755 0 2\n755",
  );
});

test("a link that is already at the destination is replaced or refused, never followed", async () => {
  await there("mkdir -p trap/folder; echo guest | tee trap/a trap/b trap/folder/c");
  await here(
    "mkdir trap safe; echo mine >safe/c; ln -s ../safe/c trap/a; ln safe/c trap/b; ln -s ../safe trap/folder",
  );
  await fails(["cp", "box:trap", "."], 1, /trap\/folder.*link/);
  assert.equal(await here("cat trap/a trap/b safe/*"), "guest\nguest\nmine");
});

test("a forged archive writes nothing outside its own name", async (context) => {
  let archive;
  const { attempt } = await forged(context, (response) => response.end(archive));
  const top = { name: "top/", type: "directory" };
  const file = (name) => ({ name, content: "guest" });
  const link = (name, target, type = "symlink") => ({ name, type, target });
  const whole = gzipSync(tar([top, { name: "top/cut", content: randomBytes(100_000) }]));
  const cases = [
    [1, [top, file("top/../victim")]],
    [1, [top, file(join(cwd, "jail/victim"))]],
    [1, [top, link("top/out", ".."), file("top/out/victim")]],
    [1, [link("top", "."), file("top/victim")]],
    [1, [top, link("top/in", "."), file("top/in/file")]],
    [1, [top, link("top/hard", "top/../victim", "hardLink")]],
    [1, [top, { name: "long", type: "longName", content: `top/${"./".repeat(1 << 20)}a` }, file("top/a")]],
    [0, [top, file("victim/file"), { name: "top/device", type: "device" }]],
    [
      0,
      [
        top,
        { name: "top/a/", type: "directory" },
        link("top/a/up", ".."),
        link("top/up", "top/a/up", "hardLink"),
      ],
    ],
    [0, [top, link("top/self", "."), link("top/up", "self/..")]],
  ].map(([status, entries]) => [status, gzipSync(tar(entries))]);
  for (const [status, bytes] of [...cases, [1, whole.subarray(0, 50_000)], [1, "not an archive"]]) {
    archive = bytes;
    await here("rm -rf jail; mkdir jail; echo mine >jail/victim");
    const outcome = await attempt("cp", "snap_a:top", "jail");
    assert.equal(outcome.status, status, outcome.stderr);
    const strays = "find jail -mindepth 1 ! -path 'jail/top*' -o -type c -o -name '.forkyard-*' -o -name cut";
    const outward = "find jail -type l -exec realpath --relative-base=jail/top {} + | grep ^/ || true";
    assert.equal(
      await here(`${strays}; ${outward}; cat jail/victim; stat -c %h jail/victim`),
      "jail/victim\nmine\n1",
    );
  }
});

test("Ctrl-C leaves the old file, and no part of the new", async (context) => {
  const archive = gzipSync(tar([{ name: "big", content: randomBytes(200_000) }]));
  const { begin } = await forged(context, (response) => response.write(archive.subarray(0, 100_000)));
  await here("mkdir halfway; echo old >halfway/big");
  const { child, ended } = begin("cp", "snap_a:big", "halfway");
  await until("the draft", () => fs.readdirSync(join(cwd, "halfway")).length === 2);
  child.kill("SIGINT");
  assert.equal((await ended).status, 1);
  assert.equal(await here("ls -A halfway; cat halfway/big"), "big\nold");
});

test("a forged archive gives no second name to a file that was here before", async (context) => {
  const members = [
    { name: "top/", type: "directory" },
    { name: "top/shared", type: "hardLink", target: "top/private" },
  ];
  const { json } = await forged(context, (response) => response.end(gzipSync(tar(members))));
  await here("mkdir -p mine/top; echo secret >mine/top/private");
  assert.equal((await json("cp", "snap_a:top", "mine")).skipped, 1);
  assert.equal(await here("ls -A mine/top"), "private");
});

test("progress shows on a terminal, and only there", async (context) => {
  const archive = gzipSync(tar([{ name: "slow", content: "text" }]));
  const seen = Promise.withResolvers();
  const slow = await forged(context, (response) => seen.promise.then(() => response.end(archive)));
  const { printed, ended } = slow.onTerminal("forkyard cp snap_a:slow .");
  await printed(/Copying/);
  seen.resolve();
  assert.match((await ended).stdout, /Copied 1 file/);
  assert.equal(
    (await onTerminal("forkyard cp slow box: 2>errors && cat errors").ended).stdout,
    "Copied 1 file (4 B).\r\n",
  );
});

test("a drive is copied by naming it", async () => {
  await text("drive", "create", "copied");
  await text("create", "mounter", "--mount", "copied:/srv/data");
  await here("mkdir load; echo cargo >load/file");
  await text("cp", "load", "mounter:/srv/data");
  await text("cp", "mounter:/srv/data/load", "unloaded");
  assert.equal(await here("cat unloaded/file"), "cargo");
  await fails(["cp", "mounter:/srv", "."], 0, /skipped \/srv\/data: it is a drive/);
  await fails(["cp", "mounter:/srv/data/absent", "."], 1, /absent.*No such file/);
  await text("rm", "mounter");
  await text("drive", "rm", "copied");
});

test("a stopped sandbox is read as it is, and resumed to be written", async () => {
  await there("echo kept >note");
  const { snapshot } = await json("stop", "box");
  await text("cp", "box:note", "first");
  await text("cp", `${snapshot.id}:note`, "second");
  assert.equal(await text("ls", "-q", "--status", "stopped"), "box");
  await text("cp", "first", "second", "box:");
  assert.equal(await there("cat first second"), "kept\nkept");
});
