// A template names a snapshot, and is built once from its steps however many callers want it.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, idsOf, keptSnapshots, times } from "./support/api.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { gate, shell } from "./support/sandboxes.mjs";
import { assertVolumesMatchRecords, noteIdle, startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const server = await startClearedServer();
const api = apiOf(server);

function script(text, options) {
  return { command: "bash", args: ["-c", text], ...options };
}

function createFrom({ snapshotId }) {
  return Sandbox.create({ source: { type: "snapshot", snapshotId } });
}

/** Waits for a build to reach its first command, and gives the id of its session. */
function untilBuilding(ignored = []) {
  return until("a build to begin", async () => {
    const [builder] = await server.listSandboxes({ status: "running" });
    if (!builder || ignored.includes(builder.currentSessionId)) return false;
    const { commands } = await server.call("GET", `/v2/sandboxes/sessions/${builder.currentSessionId}/cmd`);
    return commands.length > 0 && builder.currentSessionId;
  });
}

/** Sends a recipe from eight callers, and lets its gate open once it is being built. */
async function putAtOnce(name, recipe) {
  const replies = times(8, () => api.attempt.putTemplate(name, recipe));
  const session = await untilBuilding();
  assert.equal((await server.listSandboxes()).length, 1);
  await api.write(session, "/tmp/gate", "");
  return replies;
}

test("a name keeps a snapshot from expiry and deletion, until it is moved or removed", async () => {
  const sandbox = await Sandbox.create();
  const [first, second] = [(await sandbox.snapshot()).snapshotId, (await sandbox.snapshot()).snapshotId];
  const { template, built } = await api.putTemplate("base", { snapshotId: first });
  assert.deepEqual([template.name, template.snapshotId, built], ["base", first, false]);
  assert.deepEqual(await api.template("base"), { template });
  assert.deepEqual(await api.templates(), { templates: [template] });
  assert.equal((await api.getSnapshot(first)).snapshot.expiresAt, undefined);
  assertRefusal(await api.attempt.deleteSnapshot(first), 409, "conflict", "template");

  await api.putTemplate("base", { snapshotId: second });
  await api.putTemplate("alias", { snapshotId: second });
  await server.deleteSandbox(sandbox.name);
  assert.deepEqual(idsOf(await keptSnapshots(server)), [second]);
  assert.equal((await api.deleteTemplate("base")).template.snapshotId, second);
  assertRefusal(await api.attempt.template("base"), 404, "not_found", "base");
  assertRefusal(await api.attempt.deleteSnapshot(second), 409, "conflict");
  await api.deleteTemplate("alias");
  await api.deleteSnapshot(second);
  assertRefusal(await api.attempt.putTemplate("base", { snapshotId: second }), 400, "bad_request", "deleted");
});

test("steps run in order with their options, and only the snapshot is left", async () => {
  const { template, built } = await api.putTemplate("tools", {
    sandbox: { runtime: "python3.13", env: { SHARED: "shared" } },
    steps: [
      {
        files: [
          { path: "bin/report", content: "#!/bin/sh\necho é $SHARED $OWN $PWD $(id -un)\n", mode: 0o755 },
        ],
      },
      script("bin/report >>/tmp/log"),
      script("/vercel/sandbox/bin/report >>/tmp/log", { cwd: "/etc", env: { OWN: "own" }, sudo: true }),
    ],
  });
  assert.equal(built, true);
  assert.deepEqual(await server.listSandboxes(), []);
  assert.deepEqual(idsOf(await keptSnapshots(server)), [template.snapshotId]);
  const sandbox = await createFrom(template);
  assert.equal(sandbox.runtime, "python3.13");
  assert.equal(
    await shell(sandbox, "cat /tmp/log; echo kept: $SHARED $OWN"),
    "é shared /vercel/sandbox vercel-sandbox\né shared own /etc root\nkept: shared",
  );
});

test("the same recipe is not built again, also after a restart; a changed one is", async () => {
  const recipe = (env) => ({ steps: [script("echo $A$B >file", { env })] });
  const { template } = await api.putTemplate("cached", recipe({ A: "1", B: "2" }));
  await server.restart();
  assert.deepEqual(await api.putTemplate("cached", recipe({ B: "2", A: "1" })), { template, built: false });

  const changed = await api.putTemplate("cached", recipe({ A: "1", B: "3" }));
  assert.equal(changed.built, true);
  assert.notEqual(changed.template.hash, template.hash);
  assert.equal(await shell(await createFrom((await api.template("cached")).template), "cat file"), "13");
});

test("concurrent callers share one build", async () => {
  const replies = await putAtOnce("shared", { steps: [script(gate()), script("echo built >>builds")] });
  const { template } = await api.template("shared");
  for (const { json, text } of replies) assert.deepEqual(json.template, template, text);
  assert.ok(replies.some(({ json }) => json.built));
  assert.deepEqual(idsOf(await keptSnapshots(server)), [template.snapshotId]);
  assert.equal(await shell(await createFrom(template), "cat builds"), "built");
});

test("concurrent callers share a failure, which leaves nothing and is not remembered", async () => {
  const untilIdle = await noteIdle(server);
  const failing = "seq 100000; echo run $(cat /proc/sys/kernel/random/uuid); exit 42";
  const recipe = { steps: [script(gate()), script(failing), script("true")] };
  const failure = async () => {
    const replies = await putAtOnce("broken", recipe);
    for (const reply of replies) assertRefusal(reply, 400, "template_failed", /\b1\b.*\b42\b.*100000\nrun /s);
    assert.equal(new Set(replies.map(({ text }) => text)).size, 1);
    return replies[0].text;
  };
  const first = await failure();
  assert.ok(first.length < 20_000, "the message has more than the end of the output");
  assert.notEqual(await failure(), first);
  assert.deepEqual([await api.templates(), await server.listSandboxes()], [{ templates: [] }, []]);
  await untilIdle();
});

for (const [what, step] of [
  ["outlasts its timeout", script("sleep infinity", { timeout: 200 })],
  ["names no program", { command: "no-such-program" }],
  ["writes where it may not", { files: [{ path: "/proc/forbidden", content: "" }] }],
]) {
  test(`a step that ${what} fails the build, and the template that was there stays`, async () => {
    const { template } = await api.putTemplate("steady", { steps: [script("true")] });
    assertRefusal(await api.attempt.putTemplate("steady", { steps: [step] }), 400, "template_failed");
    assert.deepEqual([await api.template("steady"), await server.listSandboxes()], [{ template }, []]);
    await assertVolumesMatchRecords(server);
  });
}

test("a build is finished although its caller has gone", async () => {
  const caller = new AbortController();
  const json = { steps: [script(gate())] };
  const building = server.fetch("PUT", "/forkyard/v1/templates/abandoned", { json, signal: caller.signal });
  const session = await untilBuilding();
  caller.abort();
  await assert.rejects(building, { name: "AbortError" });
  await api.write(session, "/tmp/gate", "");
  await untilEqual(async () => (await api.attempt.template("abandoned")).status, 200);
});

test("a build whose sandbox is stopped fails, and does not become a template", async () => {
  const building = api.attempt.putTemplate("cut", { steps: [script(gate())] });
  await api.stop(await untilBuilding());
  assertRefusal(await building, 400, "template_failed");
  assert.deepEqual([await server.listSandboxes(), await keptSnapshots(server)], [[], []]);
});

/** Kills the server in the middle of a build, and starts it again. */
async function crashWhileBuilding(recipe) {
  const building = assert.rejects(api.putTemplate("cut", recipe), /fetch failed/);
  await untilBuilding();
  await server.restart({ signal: "SIGKILL" });
  await building;
}

test("a build that the server's death cut short makes no template, and its repeat starts afresh", async () => {
  const recipe = { steps: [script(gate()), script("echo built >>builds")] };
  await crashWhileBuilding(recipe);
  assert.deepEqual(await api.templates(), { templates: [] });

  const stale = (await server.listSandboxes()).map(({ currentSessionId }) => currentSessionId);
  const building = api.putTemplate("cut", recipe);
  await api.write(await untilBuilding(stale), "/tmp/gate", "");
  const { template } = await building;
  assert.deepEqual(await server.listSandboxes(), []);
  assert.equal(await shell(await createFrom(template), "cat builds"), "built");
});

test("a build that the server's death cut short leaves no sandbox", async () => {
  await crashWhileBuilding({ steps: [script(gate())] });
  assert.deepEqual(
    (await server.listSandboxes()).map(({ name }) => name),
    [],
  );
});

test("a request that is not one recipe or one snapshot is refused", async () => {
  const steps = [script("true")];
  for (const [name, request, message] of [
    ["no%20good", { steps }, "name"],
    ["bad", {}, /steps|snapshotId/],
    ["bad", { steps, snapshotId: `snap_${"0".repeat(28)}` }, /steps|snapshotId/],
    ["bad", { steps: [{}] }, "steps"],
    ["bad", { steps, sandbox: { name: "named" } }, "name"],
  ]) {
    assertRefusal(await api.attempt.putTemplate(name, request), 400, "bad_request", message);
  }
  assert.deepEqual(await api.templates(), { templates: [] });
});
