// A leap in time expires nothing until its grace has passed, and a clock that is put right leaves no damage.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";

import { assertState } from "../fixtures/expect.mjs";
import { DAY, apiOf, idsOf, keptSnapshots } from "./support/api.mjs";
import { restore } from "./support/backups.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { REPOSITORY } from "./support/programs.mjs";
import { auditOf, eventsOf } from "./support/record.mjs";
import { REPORTER, buildReporter } from "./support/reporter.mjs";
import { OPEN_LOOPBACK, listen, servedImage, serving } from "./support/served-images.mjs";
import { emptyServer } from "./support/server.mjs";
import { TINY, createNoted, fileInSnapshot, noteIn, tinyServer } from "./support/state.mjs";
import { OURS } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const [LIBFAKETIME] = fs.globSync("/usr/lib/*/faketime/libfaketimeMT.so.1");
assert.ok(LIBFAKETIME, "install libfaketime, as `make setup` does");

/** The variables with which the server alone has a clock that is this many days off. */
function clockOffBy(days) {
  return {
    LD_PRELOAD: LIBFAKETIME,
    FAKETIME: `${days < 0 ? "" : "+"}${days}d`,
    FAKETIME_DONT_FAKE_MONOTONIC: "1",
    FAKETIME_DISABLE_SHM: "1",
    NO_FAKE_STAT: "1",
  };
}

/** Gives what the server has logged since. */
async function restartWith(server, env, edit) {
  await server.kill();
  if (edit) {
    const database = new DatabaseSync(join(server.dataDir, "server", "records.db"));
    database.exec(edit);
    database.close();
  }
  const before = server.log.length;
  server.env = env;
  await server.start();
  return () => server.log.slice(before);
}

const graceLeft = (seconds) =>
  `UPDATE clock SET record = json_set(record, '$.leaps[0].grace_left', ${seconds}) WHERE id = 'clock'`;
// Receipts are the last records that a round of expiry removes, so one without an age shows that a round has ended.
const MARK = "INSERT INTO receipts (id, created_at, record) VALUES ('mark', 1, '{}');";

/** As `restartWith`, and waits until the server has expired what it will. */
async function restartAndExpire(server, env, edit = "") {
  const logged = await restartWith(server, env, MARK + edit);
  const database = new DatabaseSync(join(server.dataDir, "server", "records.db"), { timeout: 60_000 });
  await until("a round of expiry", () => !database.prepare("SELECT 1 FROM receipts WHERE id = 'mark'").get());
  database.close();
  return logged;
}

async function stopNoted(server, name, settings) {
  const { session } = await createNoted(server, name, name, settings);
  return (await apiOf(server).stop(session.id)).snapshot?.id;
}

test("a year's leap expires nothing through restarts and a second leap, until its grace has passed", async (context) => {
  const server = await tinyServer(context, { flags: OPEN_LOOPBACK });
  const api = apiOf(server);
  const [idle, used] = [await stopNoted(server, "idle"), await stopNoted(server, "used")];
  const image = `${await listen(serving(servedImage("app").files))}/app`;
  await api.delete((await api.create({ image, persistent: false })).sandbox.name);
  const { session } = await api.create({ ...TINY, name: "ephemeral", persistent: false });
  await api.write(session.id, REPORTER, await buildReporter(), 0o755);
  const { command } = await api.run(session.id, { command: REPORTER, args: ["A"], env: { A: "printed" } });
  await until("the output", async () =>
    JSON.stringify(await api.logs(session.id, command.id)).includes("printed"),
  );
  await api.stop(session.id);
  const kept = async () => ({
    snapshot: (await api.getSnapshot(idle)).snapshot.status === "created",
    sandbox: (await api.attempt.get("ephemeral")).status === 200,
    output: (await api.attempt.logs(session.id, command.id)).status === 200,
    audit: (await auditOf(server, { action: "sandbox.create", object: "idle" })).length > 0,
    events: (await eventsOf(server))[0]?.id === 1,
    image: (await server.call("GET", `${OURS}/images`)).images.some(({ pulled }) => pulled),
  });
  const all = await kept();
  assert.ok(Object.values(all).every(Boolean), JSON.stringify(all));

  let logged = await restartAndExpire(server, clockOffBy(365));
  assert.match(logged(), /WARN .*leapt 365 days ahead[^]*WARN .*grace of 72 hours/);
  assert.deepEqual(await kept(), all);
  logged = await restartAndExpire(server, clockOffBy(365), graceLeft(7200));
  assert.match(logged(), /grace of 2 hours/);
  await restartAndExpire(server, clockOffBy(375));
  assert.deepEqual(await kept(), all);
  assert.equal(await fileInSnapshot(server, used), "used");
  assert.doesNotMatch(server.log, /expired/);

  logged = await restartWith(server, clockOffBy(375), graceLeft(1));
  await until("the first grace to end", () => logged().includes("grace after a leap in time has ended"));
  await restartAndExpire(server, clockOffBy(375), graceLeft(7200).replace("leaps[0]", "leaps[#-1]"));
  await untilEqual(kept, Object.fromEntries(Object.keys(all).map((kind) => [kind, false])));
  for (const what of [idle, "sandbox ephemeral", "audit log", "events", "pulled image"]) {
    assert.match(server.log, new RegExp(`${what}.* expired`));
  }
  assert.equal(await noteIn(server, "used"), "used");
});

test("a leap while the server runs ends no session, and putting the clock right leaves no damage", async (context) => {
  const server = await tinyServer(context);
  const api = apiOf(server);
  await api.updateProject({ quotas: { startsPerMinute: 8 } });
  const idle = await stopNoted(server, "idle");
  await createNoted(server, "running", "unsaved", { persistent: false });
  const logged = await restartWith(server, { ...clockOffBy(365), FAKETIME_START_AFTER_SECONDS: "5" });
  await until("the leap", () => logged().includes("grace of 72 hours"));
  assert.deepEqual(idsOf(await keptSnapshots(server)), [idle]);
  assert.equal(await noteIn(server, "running"), "unsaved");

  const stop = async () => (await api.stop((await api.resume("cycled")).session.id)).snapshot.id;
  await stopNoted(server, "cycled", { keepLastSnapshots: { count: 2 } });
  for (let round = 0; round < 5; round++) await stop();
  await createNoted(server, "late", "unsaved", { persistent: false });

  await restartAndExpire(server, {});
  assert.match(logged(), /gone back by 36[45] days/);
  for (const name of ["running", "late"]) {
    const { sandbox } = await api.get(name);
    assert.equal(sandbox.status, "running");
    assert.ok(Math.abs(sandbox.expiresAt - Date.now() - TINY.timeout) < TINY.timeout / 2, name);
  }
  const newest = [await stop(), await stop(), await stop()].slice(1).reverse();
  await untilEqual(async () => idsOf(await keptSnapshots(server, "cycled")), newest);
  assert.equal(await noteIn(server, "idle"), "idle");
});

test("a snapshot that is made while the clock is behind has its whole lifetime afterwards", async (context) => {
  const server = await tinyServer(context);
  await restartWith(server, clockOffBy(-100));
  const id = await stopNoted(server, "early");
  await restartAndExpire(server, {});
  assert.ok((await apiOf(server).getSnapshot(id)).snapshot.expiresAt > Date.now() + 29 * DAY);
});

for (const fixture of ["1", "2-schema-12"]) {
  test(`a backup of format-${fixture}, which has no time of its last run, gets the grace too`, async (context) => {
    const server = emptyServer(context, { env: clockOffBy(3000) });
    await restore(join(REPOSITORY, `tests/fixtures/format-${fixture}.tar.xz`), server);
    await server.start();
    assert.match(server.log, /leapt \d+ days ahead[^]*grace of 72 hours/);
    await restartAndExpire(server, server.env);
    assert.doesNotMatch(server.log, /(snapshot|sandbox|events|audit).* expired/);
    await assertState(server);
  });
}
