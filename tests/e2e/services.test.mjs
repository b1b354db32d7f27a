// Services, and visitors who resume a stopped sandbox.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { assertProblem, visit } from "./ingress/visitor.mjs";
import { apiOf, listAll, times } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { outputOf, runIn } from "./support/commands.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { filesHolding, startClearedServer } from "./support/state.mjs";

const server = await startClearedServer({ flags: ["--output-limit", "2MiB"] });
const api = apiOf(server);
const forkyard = commandLineOf(server);

const script = (name, text, more) => ({ name, command: "bash", args: ["-c", text], ...more });
/** Answers with its directory and `$WORD`, and is slow to listen. */
const web = (port, more) =>
  script(
    `web-${port}`,
    `sleep 0.3; exec node -e 'require("http").createServer((_, to) => to.end(process.cwd() + " " + process.env.WORD)).listen(${port})'`,
    { port, ...more },
  );
const create = (name, __services, more) => api.create({ name, timeout: 600_000, __services, ...more });

function untilService(sandbox, name, holds = ({ state }) => state === "running") {
  const find = async () => (await api.services(sandbox)).services.find((it) => it.name === name && holds(it));
  return until(`the service ${name}`, find);
}

const countSessions = async (name) => (await listAll(server, "sessions", { name })).length;

test("services start once at a create, a resume and a fork, with their own directory, variables and user", async () => {
  const __services = [
    script("notes", "echo $PWD $OWN $SHARED $(id -un) >>/tmp/starts; exec sleep infinity", {
      cwd: "/usr",
      env: { OWN: "own" },
    }),
    script("root", "id -un >/tmp/user; exec sleep infinity", { sudo: true }),
  ];
  const sandbox = await Sandbox.create({ name: "source", env: { SHARED: "shared" }, __services });
  const starts = (target, count) =>
    shell(
      target,
      `until [ "$(wc -l </tmp/starts)" -ge ${count} -a -s /tmp/user ]; do sleep 0.02; done; cat /tmp/starts /tmp/user`,
    );
  const start = "/usr own shared vercel-sandbox\n";
  assert.equal(await starts(sandbox, 1), `${start}root`);
  await sandbox.stop();
  assert.partialDeepStrictEqual((await api.services("source")).services, [
    { state: "stopped" },
    { state: "stopped" },
  ]);
  assert.equal(await starts(sandbox, 2), `${start.repeat(2)}root`);
  const fork = await Sandbox.fork({ sourceSandbox: "source", __live: true });
  assert.equal(await starts(fork, 3), `${start.repeat(3)}root`);
  assert.equal((await api.fork("source", { __services: [] })).sandbox.services, undefined);

  const { services } = await api.services("source");
  await server.restart({ signal: "SIGKILL" });
  assert.deepEqual((await api.services("source")).services, services);
  assert.equal(await starts(sandbox, 2), `${start.repeat(2)}root`);
});

test("a service that dies is restarted ever later, without its children, and each run has logs and an explanation", async () => {
  const { session } = await create("flaky", [script("dies", "sleep 777 & echo oops >&2; exit 3")]);
  await untilService("flaky", "dies", ({ restarts, state }) => restarts >= 3 && state === "restarting");
  const runs = (await api.commands(session.id)).commands.toSorted((a, b) => a.startedAt - b.startedAt);
  assert.partialDeepStrictEqual(runs[0], { service: "dies", exitCode: 3 });
  for (const [place, least] of [250, 500, 1000].entries())
    assert.ok(runs[place + 1].startedAt - runs[place].startedAt >= least);
  assert.equal(await outputOf(server, session.id, runs[0].id), "oops\n");
  const query = { commandId: runs[0].id };
  assert.equal(
    (await server.call("GET", "/forkyard/v1/sandboxes/flaky/explanation", { query })).cause,
    "exit",
  );
  await api.deleteService("flaky", "dies");
  assert.equal(await runIn(server, session.id, "pgrep -xc sleep; :"), "0");
});

test("a service whose program is missing says so, and starts when that appears", async () => {
  const { session } = await create("early", [{ name: "late", command: "/tmp/late" }]);
  const { commandId } = await untilService("early", "late", ({ commandId }) => commandId);
  assert.match(await outputOf(server, session.id, commandId), /\/tmp\/late/);
  assert.equal((await api.command(session.id, commandId)).command.exitCode, 127);
  await api.write(session.id, "/tmp/late", "#!/bin/sh\ntouch /tmp/ran; exec sleep infinity\n", 0o755);
  await runIn(server, session.id, "until [ -e /tmp/ran ]; do sleep 0.05; done");
});

test("a stop lets services save their work, in a paused sandbox too", async () => {
  const saver = script(
    "saver",
    "trap 'sleep 0.2; echo saved >>/tmp/work; exit' TERM; touch /tmp/up; while :; do sleep 0.05; done",
  );
  await create("tidy", [saver]);
  for (const pauses of [false, true]) {
    const { session } = await api.resume("tidy");
    await runIn(server, session.id, "until rm /tmp/up; do sleep 0.02; done");
    if (pauses) await api.pause("tidy");
    await api.stop(session.id);
  }
  assert.equal(await api.read((await api.resume("tidy")).session.id, "/tmp/work"), "saved\nsaved\n");
});

test("a hold keeps the files as they are, and lets no service tidy up", async () => {
  const tidier = script(
    "tidier",
    "trap 'rm /tmp/evidence' TERM; touch /tmp/evidence; while :; do sleep 0.05; done",
  );
  for (const name of ["awake", "paused"]) {
    const { session } = await create(name, [tidier]);
    await runIn(server, session.id, "until [ -e /tmp/evidence ]; do sleep 0.02; done");
    if (name === "paused") await api.pause(name);
    await api.hold(name);
    const query = { path: "/tmp/evidence" };
    assert.equal((await server.request("GET", `/forkyard/v1/sandboxes/${name}/file`, { query })).status, 200);
  }
});

test("a service's output takes nothing from the limit of the other commands", async () => {
  const { session } = await create("chatty", [
    script("talker", "yes | head -c 3000000; touch /tmp/done; exec sleep infinity"),
  ]);
  await runIn(server, session.id, "until [ -e /tmp/done ]; do sleep 0.02; done");
  const printed = async () => (await runIn(server, session.id, "printf %0500000d")).length;
  assert.equal(await printed(), 500_000);
  await server.restart();
  assert.equal(await printed(), 500_000);
});

test("a snapshot's variables come only with its services", async () => {
  await create("source", [script("idle", "exec sleep infinity")], { env: { TOKEN: "theirs" } });
  const source = { type: "snapshot", snapshotId: (await api.checkpoint("source")).snapshot.id };
  const tokenIn = async (settings) =>
    runIn(server, (await api.create({ source, ...settings })).session.id, "echo $TOKEN");
  assert.deepEqual(
    [await tokenIn({}), await tokenIn({ env: { TOKEN: "own" } }), await tokenIn({ __services: [] })],
    ["theirs", "own", ""],
  );
});

test("the command line adds, replaces and deletes one service, and leaves the others running", async () => {
  await create("host", [script("other", "exec sleep infinity")]);
  const other = await untilService("host", "other");
  for (const word of ["first", "second"]) {
    await forkyard.text(
      "service",
      "set",
      "host",
      "talker",
      "--env",
      `WORD=${word}`,
      "--",
      "bash",
      "-c",
      "echo $WORD; exec sleep 778",
    );
    await until(word, async () => (await forkyard.text("service", "logs", "host", "talker")) === word);
  }
  assert.match(await forkyard.text("service", "list", "host"), /^other +running[^]*^talker +running/m);
  assert.equal(await forkyard.text("exec", "host", "--", "pgrep", "-fc", "^sleep 778"), "1");
  await forkyard.text("service", "delete", "host", "talker");
  assert.deepEqual((await api.services("host")).services, [other]);
  await forkyard.fails(["service", "delete", "host", "talker"], 1, /no service named/);
});

test("a service's variables are not shown, and not stored in the clear", async () => {
  const secret = `secret-${crypto.randomUUID()}`;
  const created = await create("discreet", [
    script("quiet", "exec sleep infinity", { env: { TOKEN: secret } }),
  ]);
  assert.ok(
    !JSON.stringify([
      created,
      await api.services("discreet"),
      await api.commands(created.session.id),
    ]).includes(secret),
  );
  await api.stop(created.session.id);
  assert.deepEqual(await filesHolding(server, secret), []);
});

test("bad services are refused by name", async () => {
  const good = script("good", "true");
  for (const [services, message] of [
    [[good, good], /good/],
    [[{ ...good, name: "a b" }], /name/],
    [[{ name: "empty" }], /command/],
    [[{ ...good, prot: 80 }], /prot/],
    [[{ ...good, port: 0 }], /port/],
    [Array.from({ length: 33 }, (_, number) => ({ ...good, name: `s${number}` })), /more than 32/],
  ]) {
    assertRefusal(await api.attempt.create({ __services: services }), 400, "bad_request", message);
  }
  assert.deepEqual(await server.listSandboxes(), []);
});

test("a template keeps services, variables and the working directory, and runs no service while it is built", async () => {
  const steps = [{ command: "bash", args: ["-c", "mkdir /tmp/site; sleep 0.5; ! pgrep -x node"] }];
  const sandbox = { env: { WORD: "kept" }, __services: [web(3000, { cwd: "/tmp/site" })] };
  const { template } = await api.putTemplate("site", { sandbox, steps });
  const { routes, session } = await api.create({
    source: { type: "snapshot", snapshotId: template.snapshotId },
    ports: [3000],
  });
  assert.equal((await visit(routes[0].url)).text, "/tmp/site kept");
  assert.equal(await runIn(server, session.id, "echo $WORD"), "kept");
});

test("50 visitors at once resume a stopped sandbox once, and each gets its page", async () => {
  const { routes, session } = await create("shop", [web(3000, { cwd: "/", env: { WORD: "open" } })], {
    ports: [3000],
    __wake: true,
  });
  const stopping = api.stop(session.id);
  await until("the stop to begin", async () => (await api.get("shop")).sandbox.status !== "running");
  const replies = await times(50, () => visit(routes[0].url));
  await stopping;
  assert.deepEqual(new Set(replies.map(({ status, text }) => `${status} ${text}`)), new Set(["200 / open"]));
  assert.equal(await countSessions("shop"), 2);
});

test("a visitor waits for the services that are listed earlier", async () => {
  const database = script("database", "sleep 1; touch /dev/shm/ready; exec python3 -m http.server 5432", {
    port: 5432,
  });
  const files = script("files", "exec python3 -m http.server -d /dev/shm 3000", { port: 3000 });
  const { routes } = await create("stack", [database, files], { ports: [3000] });
  assert.equal((await visit(`${routes[0].url}/ready`)).status, 200);
});

test("only a visitor who may open a preview resumes its sandbox, and only if that is set to wake", async () => {
  const { routes, session } = await create("club", [web(4000)], { __privatePorts: [4000] });
  const link = await server.call("POST", "/forkyard/v1/sandboxes/club/preview-links", {
    json: { port: 4000 },
  });
  const headers = { cookie: (await visit(link.url)).headers["set-cookie"][0].split(";")[0] };
  await api.stop(session.id);
  assertProblem(await visit(routes[0].url, { headers }), 410, "SANDBOX_STOPPED");

  await api.update("club", { __wake: true });
  assertProblem(await visit(routes[0].url), 403, "SANDBOX_PRIVATE");
  assertProblem(
    await visit(routes[0].url, { headers: { cookie: `${headers.cookie}x` } }),
    403,
    "SANDBOX_PRIVATE",
  );
  await api.hold("club");
  assertProblem(await visit(routes[0].url, { headers }), 410, "SANDBOX_STOPPED");
  assert.equal(await countSessions("club"), 1);
  await api.release("club");
  assert.equal((await visit(routes[0].url, { headers })).status, 200);
});

test("a visitor resumes nothing beyond the project's quotas", async (context) => {
  const { routes, session } = await create("shop", [web(3000)], { ports: [3000], __wake: true });
  await api.stop(session.id);
  await create("other", []);
  await api.updateProject({ quotas: { runningSandboxes: 1 } });
  context.after(() => api.updateProject({ quotas: { runningSandboxes: null } }));
  for (const reply of await times(5, () => visit(routes[0].url))) assertProblem(reply, 429, "SANDBOX_BUSY");
  await api.delete("other");
  assert.equal((await visit(routes[0].url)).status, 200);
});
