// Every subcommand of Vercel's `sandbox` command, against a real server.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { DAY, apiOf, keptSnapshots } from "./support/api.mjs";
import { OfficialCli } from "./support/official-cli.mjs";
import { shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const api = apiOf(server);
const cli = new OfficialCli(server);
test.afterEach(() => server.deleteSandboxes());

const create = (name) => Sandbox.create({ name, timeout: 3_600_000 });
const recordOf = async (name) => (await api.get(name)).sandbox;

test("CLI: lifecycle", async () => {
  const created = await cli.run("create --name box --timeout 1h --env SHARED=all --tag team=a -p 3000");
  assert.ok(created.includes((await api.get("box")).routes[0].url), created);

  const script = 'echo "$WORD $SHARED $(id -un) $PWD"; printf kept > note; exit 3';
  const { status, stdout } = await cli.attempt("exec --sudo -w /tmp -e WORD=é box -- sh -c", script);
  assert.deepEqual([status, stdout], [3, "é all root /tmp\n"]);
  assert.match(await cli.run("list --tag team=a"), /^box +running /m);

  await cli.run("stop box");
  const { currentSessionId } = await recordOf("box");
  assert.match(await cli.run("sessions list box --all"), new RegExp(`^${currentSessionId} +stopped `, "m"));
  assert.equal((await cli.attempt("exec box -- cat /tmp/note")).stdout, "kept");
  await cli.run("remove box --delete-orphan-snapshots");
  assert.deepEqual([await server.listSandboxes(), await keptSnapshots(server)], [[], []]);
});

test("CLI: run", async () => {
  const { status, stdout } = await cli.attempt("run --silent --rm -- node -p 6*7");
  assert.deepEqual([status, stdout], [0, "42\n"]);
  assert.deepEqual(await server.listSandboxes(), []);
});

test("CLI: copy", async () => {
  await create("box");
  const content = randomBytes(100_000);
  fs.writeFileSync(cli.path("sent"), content);
  await cli.run("copy sent box:/tmp/file");
  await cli.run("copy box:/tmp/file returned");
  assert.deepEqual(fs.readFileSync(cli.path("returned")), content);
});

test("CLI: snapshots and forks", async () => {
  const sandbox = await create("box");
  await shell(sandbox, "echo first > note");
  await cli.run("snapshot box --stop");
  const { currentSnapshotId: first } = await recordOf("box");
  await shell(sandbox, "echo second > note");
  const { snapshotId: second } = await sandbox.snapshot();

  const both = new RegExp(`${second}.*${first}`, "s");
  assert.match(await cli.run("snapshots list --name box"), both);
  assert.match(await cli.run("snapshots tree box"), both);
  assert.match(await cli.run(`snapshots get ${first}`), /created/);

  await cli.run(`config current-snapshot box ${first}`);
  await cli.run("fork box --name copy");
  assert.equal(await shell(await Sandbox.get({ name: "copy" }), "cat note"), "first");
  await cli.run(`snapshots delete ${second}`);
  assert.equal((await api.getSnapshot(second)).snapshot.status, "deleted");
});

test("CLI: drives", async () => {
  await cli.run("drives get-or-create cache");
  assert.match(await cli.run("drives list"), /^cache /m);
  const sandbox = await create("box");
  await cli.run("config mounts box --mount cache:/cache");
  await sandbox.stop();
  assert.equal(await shell(sandbox, "findmnt --noheadings --output TARGET /cache"), "/cache");
  await sandbox.delete();
  await cli.run("drives delete cache");
  const { drives } = await server.call("GET", "/v1/drives");
  assert.deepEqual(drives, []);
});

test("CLI: config", async () => {
  await create("box");
  const kept = { count: 3, expiration: 2 * DAY, deleteEvicted: false };
  for (const [line, field, value] of [
    ["vcpus box 1", "vcpus", 1],
    ["timeout box 2h", "timeout", 7_200_000],
    ["persistent box false", "persistent", false],
    ["region box fra1", "region", "fra1"],
    ["failover-regions box iad1", "failoverRegions", ["iad1"]],
    ["network-id box none", "networkId", undefined],
    ["tags box --tag team=b", "tags", { team: "b" }],
    ["snapshot-expiration box 3d", "snapshotExpiration", 3 * DAY],
    ["keep-last-snapshots box 3", "keepLastSnapshots", { count: 3, deleteEvicted: true }],
    ["keep-last-snapshots-for box 2d", "keepLastSnapshots", { ...kept, deleteEvicted: true }],
    ["delete-evicted-snapshots box false", "keepLastSnapshots", kept],
    [
      "network-policy box --allowed-domain *.example.com",
      "networkPolicy",
      { mode: "custom", allowedDomains: ["*.example.com"] },
    ],
  ]) {
    await cli.run(`config ${line}`);
    assert.deepEqual((await recordOf("box"))[field], value, line);
  }
  await cli.run("config ports box -p 3000 -p 4000");
  assert.match(await cli.run("config list box"), /^Network policy +restricted\s+Ports +3000, 4000/m);
});

test("CLI: connect, on a terminal", async (context) => {
  await create("box");
  const terminal = cli.onTerminal(context, "connect box --workdir /tmp --env WORD=é");
  await terminal.shows(/▲ \W*tmp/);
  terminal.type('echo "$WORD $(stty size) $(tty)"\r');
  await terminal.shows(/é 30 100 \/dev\/pts\/\d/);

  await terminal.resize(120);
  terminal.type("until [ \"$(stty size)\" = '30 120' ]; do sleep 0.05; done; echo resized-$?\r");
  await terminal.shows(/resized-0/);

  terminal.type("sh -c 'echo asleep-$?; exec sleep infinity'\r");
  await terminal.shows(/asleep-0/);
  terminal.type("half a line\x03");
  await terminal.shows(/asleep-0[^]*▲/);
  terminal.type("exit $?\r");
  assert.equal(await terminal.status(), 130);
});

test("CLI: sh and exec --interactive, on a terminal", async (context) => {
  const terminal = cli.onTerminal(context, "sh --name box --timeout 1h");
  await terminal.shows(/▲ \W*vercel/);
  terminal.type("echo typed > note; exit\r");
  assert.equal(await terminal.status(), 0);
  await cli.onTerminal(context, "exec --interactive --sudo box -- grep -H . note").shows(/note:typed/);
});

test("CLI: telemetry stays off, and there is no login", async () => {
  for (const line of ["disable", "enable", "status"]) {
    assert.match(await cli.run(`telemetry ${line}`), /Telemetry status: Disabled/);
  }
  assert.equal((await cli.attempt("login")).status, 1);
  assert.match(await cli.run("logout"), /not currently logged in/);
});

test("CLI: the tests above ran every subcommand", async () => {
  const groups = ["", "config ", "snapshots ", "sessions ", "drives ", "telemetry "];
  assert.deepEqual((await Promise.all(groups.map((group) => cli.unused(group)))).flat(), []);
});
