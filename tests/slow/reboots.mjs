// A reboot without `forkyard down`, from both sides. What the first boot reports to the next is kept on the host.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { ENGINE_FLAGS } from "../e2e/engines/engine.mjs";
import { apiOf, keptSnapshots } from "../e2e/support/api.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { startServer } from "../e2e/support/server.mjs";
import { assertVolumesMatchRecords } from "../e2e/support/state.mjs";
import "../e2e/support/unprepared.mjs";
import { Unit } from "./unit.mjs";

const REPORT = "/mnt/before-reboot.json";
const HOUR = 60 * 60 * 1000;

/** Leaves two sandboxes running, does `last`, and exits. The machine then reboots. */
export async function prepareReboot(last = async () => {}) {
  const server = await startServer({ flags: ENGINE_FLAGS });
  const api = apiOf(server);
  const { session } = await api.create({ name: "persistent", persistent: true, timeout: HOUR });
  await api.create({ name: "ephemeral", persistent: false, timeout: HOUR });
  await api.write(session.id, "/tmp/note", "written");
  await api.run(session.id, { command: "sleep", args: ["infinity"] });
  await last(server);
  fs.writeFileSync(REPORT, JSON.stringify({ home: server.home, sessionId: session.id }), { flush: true });
  // Before the hook that would take the server down.
  process.exit(0);
}

/** `unit` is the one whose log must say that it stopped the sandboxes. Gives the server. */
export async function testAfterReboot(unit) {
  const { home, sessionId } = JSON.parse(fs.readFileSync(REPORT, "utf8"));
  const server = new Unit(home);
  const api = apiOf(server);
  test.afterEach((context) => server.reportLog(context));
  test.after(() => server.dispose());
  await server.attach();

  test(`the shutdown waited for ${unit} to stop both sandboxes`, async () => {
    const journal = await succeed(["journalctl", "--boot=-1", `--unit=${unit}`, "--output=cat"]);
    // Earlier tests have killed servers in the same boot.
    const log = journal.split(/^Starting /m).at(-1);
    assert.match(log, /Sandboxes stopped: 2\./);
    assert.doesNotMatch(log, /timed out|Failed with result/);
  });

  test("the persistent one had an ordinary stop, and resumes from its snapshot", async () => {
    assert.partialDeepStrictEqual((await api.session(sessionId)).session, {
      status: "stopped",
      stopReason: "requested",
    });
    const snapshots = await keptSnapshots(server, "persistent");
    assert.deepEqual(
      snapshots.map(({ sourceSessionId, recovered }) => [sourceSessionId, recovered]),
      [[sessionId, undefined]],
    );
    await assertVolumesMatchRecords(server);
    assert.equal(await api.read((await api.resume("persistent")).session.id, "/tmp/note"), "written");
  });
  return server;
}
