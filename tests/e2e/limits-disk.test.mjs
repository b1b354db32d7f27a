// The disk limit holds within a session and across resumes, and deleting files gives room back.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";

import { MIB, assertWorking, createLimited, startLimitedServer } from "./support/limited.mjs";
import { until } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { rejectsWith } from "./support/refusals.mjs";
import { attempt, createSandbox, shell } from "./support/sandboxes.mjs";
import { poolPath } from "./support/state.mjs";

const LIMIT_MIB = 64;
// Resumes of a full disk get a little room to clean up in, but only this much in all.
const GRACE_MIB = 16;
const server = await startLimitedServer(["--disk-limit", `${LIMIT_MIB}MiB`]);

function write(sandbox, name, mebibytes) {
  return attempt(sandbox, `head -c ${mebibytes}M /dev/urandom >/tmp/${name}`, { sudo: true });
}

/** Writes until the disk refuses, and gives the MiB that all files in /tmp then hold. */
async function fill(sandbox, name) {
  assert.match((await write(sandbox, name, 3 * LIMIT_MIB)).stderr, /Disk quota exceeded|No space left/);
  return parseInt(await shell(sandbox, "du --summarize --bytes /tmp")) / MIB;
}

test("writes and uploads fail at the limit, and work again once files are deleted", async (context) => {
  const session = (await createLimited(context, server)).currentSession();
  const used = await fill(session, "large");
  assert.ok(used > 0.75 * LIMIT_MIB && used <= LIMIT_MIB, `${used} MiB were written`);
  await rejectsWith(
    session.writeFiles([{ path: "more", content: randomBytes(20 * MIB) }]),
    400,
    "file_error",
  );

  await shell(session, "rm -f /tmp/large more", { sudo: true });
  await until(
    "the room to come back",
    async () => (await write(session, "again", LIMIT_MIB / 2)).exitCode === 0,
  );
  await assertWorking(session);
});

test("a full disk stops and resumes with its files, and resuming does not renew the limit", async (context) => {
  const sandbox = await createLimited(context, server);
  assert.equal((await write(sandbox, "first", 40)).exitCode, 0);
  const hash = await shell(sandbox, "sha256sum /tmp/first");
  await sandbox.stop();
  let used = await fill(sandbox, "rest");
  assert.ok(used <= LIMIT_MIB, `${used} MiB were written in two sessions`);
  for (let round = 0; round < 7; round++) {
    await sandbox.stop();
    used = await fill(sandbox, `round-${round}`);
  }
  assert.ok(used <= LIMIT_MIB + GRACE_MIB, `${used} MiB were written in nine sessions`);
  assert.equal(await shell(sandbox, "sha256sum /tmp/first"), hash);

  await sandbox.stop();
  await shell(sandbox, "rm /tmp/first", { sudo: true });
  await sandbox.stop();
  assert.equal((await write(sandbox, "after", 8)).exitCode, 0);
});

test("files that were deleted in an earlier session no longer count", async (context) => {
  const sandbox = await createLimited(context, server);
  for (let round = 0; round < 3; round++) {
    const { exitCode, stderr } = await write(sandbox, "large", 40);
    assert.equal(exitCode, 0, `in round ${round}: ${stderr}`);
    await sandbox.stop();
    await shell(sandbox, "rm /tmp/large", { sudo: true });
    await sandbox.stop();
  }
});

test("deleting a file of an earlier session gives its room back, and no more, while the sandbox runs", async (context) => {
  const sandbox = await createLimited(context, server);
  assert.equal((await write(sandbox, "large", 50)).exitCode, 0);
  await sandbox.stop();
  await until("the room to come back", async () => (await write(sandbox, "large", 50)).exitCode === 0);
  const used = await fill(sandbox, "rest");
  assert.ok(used <= LIMIT_MIB + 4, `the disk holds ${used} MiB`);
});

test("a large extent that a small file keeps from being freed still counts", async (context) => {
  const sandbox = await createLimited(context, server);
  const pin = (name) => attempt(sandbox, `fallocate -l 40M /tmp/${name} && truncate -s 4096 /tmp/${name}`);
  assert.equal((await pin("first")).exitCode, 0);
  await sandbox.stop();
  assert.match((await pin("second")).stderr, /Disk quota exceeded/);
});

test("by default the limit is 64 GiB, as at Vercel", async (context) => {
  await server.restart({ flags: [] });
  await createSandbox(context, server);
  const quotas = await succeed(["btrfs", "qgroup", "show", "-r", "--raw", poolPath(server)]);
  assert.match(quotas, new RegExp(`^0/\\d+ .* ${64 * 1024 * MIB} `, "m"));
});
