// `create`, `ls`, `stop` and `rm`: each option has its effect on the sandbox.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { CREDENTIALS, OUTSIDE, startInternet } from "./network/internet.mjs";
import { tar } from "./support/archives.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { succeed } from "./support/programs.mjs";
import { startServer } from "./support/server.mjs";

const internet = await startInternet();
const server = await startServer({
  resolvConf: internet.resolvConf,
  flags: ["--extra-ca", internet.authority],
});
test.afterEach(() => server.deleteSandboxes());

const { attempt, fails, json, text } = commandLineOf(server, {
  cwd: internet.directory,
  env: { FORKYARD_GIT_PASSWORD: CREDENTIALS.password },
});
const write = (name, content) => fs.writeFileSync(join(internet.directory, name), content);

test("create prints a name, and its options set the machine up", async () => {
  write("app.env", "\ufeff# settings\r\nexport A='from file'\r\nB=overruled\r\n");
  const options = "--runtime python3.13 --vcpus 1 --timeout 1H --env-file app.env -e B=flag --tag team=a=b";
  assert.equal(await text("create", "box", ...options.split(" ")), "box");
  const script = 'echo "$(nproc) $PWD $A $B"';
  assert.equal(await text("exec", "box", "sh", "-c", script), "1 /vercel/sandbox from file flag");
  const [{ timeout, tags, persistent }] = (await json("ls")).sandboxes;
  assert.deepEqual([timeout, tags, persistent], [3_600_000, { team: "a=b" }, true]);
  const { sandbox } = await json("create", "--non-persistent");
  assert.deepEqual([sandbox.cwd, sandbox.persistent], ["/vercel", false]);
});

test("options that are wrong, or at odds, make no sandbox", async () => {
  write("bad.env", "A=1\nhunter2\n");
  for (const [options, status, message] of [
    ["--image a --runtime node24", 2, /--image.*--runtime/],
    ["--template a --git http://git.example/a", 2, /--template.*--git/],
    ["--deny-all --allow-domain a.example", 2, /--deny-all/],
    ["--deny-subnet 192.0.2.0/24", 2, /--allow-domain/],
    ["--revision main", 2, /--git/],
    ["--timeout 60", 2, /unit/],
    ["--mount /home:/data", 2, /forkyard cp/],
    ["--tag a=1 --tag a=2", 1, /a twice/],
    ["--env-file bad.env", 1, /bad\.env: line 2 is not NAME=VALUE\n$/],
    ["--template missing", 1, /forkyard template list/],
    ["--vcpus 3", 1, /vcpus/],
    ["--allow-domain=", 1, /networkPolicy/],
  ]) {
    await fails(["create", ...options.split(" ")], status, message);
  }
  assert.equal((await attempt("ls", "-q")).stdout, "");
});

test("a sandbox starts from a private repository or a tarball", async () => {
  const history = `git init -q -b main app.git; cd app.git
    for version in 1 2 3; do
      echo $version >version; git add version
      git -c user.name=test -c user.email=test@host.example commit -qm $version; git tag v$version
    done`;
  const isolated = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  await succeed(["sh", "-ec", history], { cwd: internet.directory, env: isolated });
  const url = `https://${CREDENTIALS.username}@secure.example/private/app.git`;
  const git = ["--git", url, "--revision", "v2", "--depth", "1", "-w", "app"];
  assert.equal(await text("run", ...git, "sh", "-c", "cat version; git rev-list --count HEAD"), "2\n1");
  write("app.tgz", gzipSync(tar([{ name: "note", content: "unpacked" }])));
  assert.equal(await text("run", "--tarball", `http://${OUTSIDE}/app.tgz`, "cat", "note"), "unpacked");
});

test("the network options decide what it reaches", async () => {
  write("page", "page");
  const urls = `https://secure.example/page http://${OUTSIDE}/page`;
  const script = `for url in ${urls}; do curl -fs $url >/dev/null && printf y || printf n; done`;
  for (const [options, reached] of [
    ["--deny-all", "nn"],
    ["--allow-domain other.example,Secure.example", "yn"],
    [`--allow-subnet ${OUTSIDE}/32`, "yy"],
    [`--allow-subnet 203.0.113.0/24 --deny-subnet ${OUTSIDE}/32`, "nn"],
  ]) {
    assert.equal(await text("run", ...options.split(" "), "sh", "-c", script), reached, options);
  }
});

test("ports and secrets are given to the sandbox", async () => {
  const secret = { hosts: ["secure.example"], headers: { authorization: "Bearer made-up" } };
  await server.call("PUT", "/forkyard/v1/secrets/api", { json: secret });
  const { stdout, stderr } = await attempt("create", "--json", "-p", "3000,8080", "--secret", "api");
  const { sandbox, routes } = JSON.parse(stdout);
  assert.deepEqual([sandbox.secrets, routes.map(({ port }) => port)], [["api"], [3000, 8080]]);
  assert.ok(stderr.includes(`port 3000: ${routes[0].url}\n`), stderr);
  await server.call("DELETE", "/forkyard/v1/secrets/api");
});

test("ls filters and keeps tags as text; stop and rm carry on past a failure", async () => {
  await text("create", "one", "--tag", "note=\x1b[2J\nforged", "--tag", "a:b=c");
  await text("create", "two", "--tag", "a:b=c");
  const [heading, two, one, ...rest] = (await text("ls")).split("\n");
  assert.match(heading, /^NAME +STATUS +VCPUS +IMAGE/);
  assert.match(two, /^two +running +2 +vercel\/sandbox\/universal /);
  assert.deepEqual(
    [one.slice(heading.indexOf("TAGS")), rest],
    [String.raw`a:b=c, note=\x1b[2J\x0aforged`, []],
  );
  assert.equal(await text("ls", "-q", "--tag", "a:b=c"), "two\none");
  assert.equal(await text("ls", "--tag", "a:b=c", "--tag", "note=other"), "No sandbox matches.");

  await fails(["stop", "missing", "one"], 1, /missing.*forkyard ls/);
  assert.equal(await text("ls", "-q", "--status", "Stopped"), "one");
  const { snapshot } = await json("stop", "one");
  await fails(["rm", "--snapshots", "one", "missing", "two"], 1, /missing.*forkyard ls/);
  assert.deepEqual(await json("ls"), { sandboxes: [] });
  assert.equal((await json("snapshot", "show", snapshot.id)).snapshot.status, "deleted");
});
