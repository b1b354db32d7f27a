// Gives the installed server work to lose, and then has tests/slow/run cut the machine's power.
// What it reports to power-cut.test.mjs is kept on the host.

import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { apiOf } from "../e2e/support/api.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { startServer } from "../e2e/support/server.mjs";
import { poolPath } from "../e2e/support/state.mjs";
import "../e2e/support/unprepared.mjs";

const HOUR = 60 * 60 * 1000;

const server = await startServer();
const api = apiOf(server);

/** Writes a new /tmp/note, of too many blocks to lie within its inode, and gives its text. */
async function writeNote(session) {
  const note = randomBytes(128 * 1024).toString("hex");
  await api.write(session.id, "/tmp/note", note);
  return note;
}

async function create(name, persistent) {
  return (await api.create({ name, persistent, timeout: HOUR })).session;
}

/** Writes a note, and gives it with the snapshot that `keep` then answers with. */
async function keepNote(session, keep) {
  const note = await writeNote(session);
  return { note, snapshot: (await keep(session.id)).snapshot };
}

// Writing files out on a timer would hide a missing flush.
for (const timer of ["dirty_writeback_centisecs", "dirty_expire_centisecs"]) {
  fs.writeFileSync(`/proc/sys/vm/${timer}`, `${HOUR / 10}`);
}

const earlier = await keepNote(await create("busy", true), api.stop);
const { session: busy } = await api.resume("busy");
const busyNote = await writeNote(busy);
const sessions = { stop: await create("stopped", true), checkpoint: await create("ephemeral", false) };
await succeed(["sync", "--file-system", poolPath(server)]);
await succeed(["sync"]);
const writer = "while :; do head -c 64K /dev/urandom >>/tmp/growing; sleep 0.2; done";
await api.run(busy.id, { command: "bash", args: ["-c", writer] });

const answered = {
  stop: await keepNote(sessions.stop, api.stop),
  checkpoint: await keepNote(sessions.checkpoint, () => api.checkpoint("ephemeral")),
};
fs.writeFileSync("/root/unflushed", "text");

const { home, token } = server;
const report = { home, token, answered, busy: { session: busy, note: busyNote, earlier } };
fs.writeFileSync("/mnt/before-power-cut.json", JSON.stringify(report), { flush: true });
fs.writeFileSync("/mnt/cut-now", "");
await sleep(HOUR);
