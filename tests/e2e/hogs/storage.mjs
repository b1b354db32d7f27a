// Ways in which the holder of a `run` key uses up storage. They need only the programs of a small disk's image.
// Those that go on until they are refused give that refusal.

import assert from "node:assert/strict";
import { join } from "node:path";

import { apiOf } from "../support/api.mjs";
import { succeed } from "../support/programs.mjs";
import { finish, run } from "./scripts.mjs";

const LARGE_ARGUMENTS = ["-c", ":", ...Array(8).fill("x".repeat(120_000))];

/** Takes space without writing it, which is as fast as a writer can be, and then writes what is left. */
const FILL = `
  for size in 256M 16M 1M; do while fallocate --length $size /large-$SRANDOM; do :; done; done 2>/dev/null
  cat /dev/zero >/rest-$SRANDOM`;

async function untilRefused(attempt) {
  for (;;) {
    const reply = await attempt();
    if (reply.status !== 200) return reply;
  }
}

/** Writes until its writes fail, and again for as long as it may still create a sandbox. */
export function fillPool(holder, session) {
  return untilRefused(async () => {
    assert.match((await run(holder, session, FILL)).output, /Disk quota exceeded/);
    const reply = await apiOf(holder).attempt.create({ persistent: false }, "v3");
    if (reply.status === 200) await apiOf(holder).delete(reply.json.sandbox.name);
    return reply;
  });
}

/** Leaves its data in snapshots, a sandbox at a time. */
export function writeAndStop(holder, size = "256M") {
  return untilRefused(async () => {
    const reply = await apiOf(holder).attempt.create({}, "v3");
    if (reply.status !== 200) return reply;
    await finish(holder, reply.json.session.id, `fallocate --length ${size} /large || { ${FILL}; }`);
    await apiOf(holder).stop(reply.json.session.id);
    return reply;
  });
}

export function touchAndCheckpoint(holder, { name, session }) {
  return untilRefused(async () => {
    await finish(holder, session, ": >/touched-$SRANDOM");
    return apiOf(holder).attempt.checkpoint(name);
  });
}

/** Prints more than there is room for, and gives the command's record. */
export function floodOutput(holder, session, size = "2G") {
  return finish(holder, session, `head -c ${size} /dev/zero`);
}

export function floodRecords(holder, session) {
  return untilRefused(() => apiOf(holder).attempt.run(session, { command: "bash", args: LARGE_ARGUMENTS }));
}

/** Makes requests that leave nothing but their audit entries. */
export function floodAudit(holder, session) {
  return untilRefused(() => apiOf(holder).attempt.extend(session, 1000));
}

/** Gives a session so many more commands, in far less time than running them would take. */
export async function plantCommands(server, holder, session, count) {
  const { id } = await finish(holder, session, ":");
  const copies = `WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${count})
    INSERT INTO commands (id, session, started_at, ended, record)
    SELECT id || n, session, started_at, ended, json_set(record, '$.id', id || n) FROM commands, numbers WHERE id = '${id}';
    SELECT changes()`;
  const database = join(server.dataDir, "server", "records.db");
  assert.equal(
    await succeed([...server.prefix, "sqlite3", "-cmd", ".timeout 60000", database, copies]),
    `${count}\n`,
  );
}
