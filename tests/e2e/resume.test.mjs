// A stopped sandbox comes back with its files and settings, and without its processes.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { rejectsWith } from "./support/refusals.mjs";
import { attempt, createSandbox, detach, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();

test("five rounds of add, edit, delete, stop and resume all hold", async (context) => {
  const sandbox = await createSandbox(context, server);
  const expected = new Map();
  const sessions = new Set();
  for (let round = 0; round < 5; round++) {
    const added = [`kept-${round}`, `doomed-${round}`];
    await sandbox.writeFiles(added.map((path) => ({ path, content: `${round}` })));
    for (const path of added) expected.set(path, `${round}`);
    await shell(sandbox, `printf +${round} >>kept-0; rm -f doomed-${round - 1}`);
    expected.set("kept-0", `${expected.get("kept-0")}+${round}`);
    expected.delete(`doomed-${round - 1}`);

    sessions.add(sandbox.currentSession().sessionId);
    await sandbox.stop();
    const listing = await shell(sandbox, "grep -H '' *");
    assert.deepEqual(new Map(listing.split("\n").map((line) => line.split(":"))), expected);
  }
  assert.equal(sessions.size, 5);
});

test("owners, modes, links, times and changes to the image's own files hold, wherever they are", async (context) => {
  const sandbox = await createSandbox(context, server);
  const changes = `set -e
    mkdir /tmp/kept; cd /tmp/kept
    cp /usr/bin/id setuid; chmod 4755 setuid
    echo data >owned; chown 4242:65000 owned; ln owned hard; ln -s owned soft
    mkfifo pipe; mkdir -m 1777 empty; truncate -s 1G sparse; touch -d 2001-02-03 old
    rm /usr/bin/yes; echo edited >>/etc/debian_version; mv /etc/skel /etc/moved
    rm -r /etc/apt; mkdir /etc/apt; touch /etc/apt/only`;
  const describe = `find /tmp/kept /etc/apt /etc/moved -mindepth 1 -printf '%p %y %m %U:%G %n %s %T@ %l\\n' | sort
    cat /etc/debian_version; ls -d /usr/bin/yes /etc/skel 2>&1 || true`;
  await shell(sandbox, changes, { sudo: true });
  const before = await shell(sandbox, describe);

  for (let round = 0; round < 2; round++) {
    await sandbox.stop();
    assert.equal(await shell(sandbox, describe), before);
  }
  assert.equal(await shell(sandbox, "/tmp/kept/setuid -u; cd /tmp/kept; [ owned -ef hard ]"), "0");
});

test("a change to the user's own set-up is not undone by the next boot", async (context) => {
  const sandbox = await createSandbox(context, server);
  await sandbox.createUser("alice");
  await shell(sandbox, "echo mine >~/.bashrc");
  await sandbox.stop();
  assert.equal(await shell(sandbox, "cat ~/.bashrc; id -un alice"), "mine\nalice");
});

test("a write that was never flushed or closed holds, and its process does not", async (context) => {
  const sandbox = await createSandbox(context, server);
  await detach(
    sandbox,
    "exec 3>open; echo unflushed >&3; echo >/dev/shm/memory; exec -a survivor sleep infinity",
  );
  await shell(sandbox, "until [ -e /dev/shm/memory ]; do sleep 0.05; done");
  await sandbox.stop();
  assert.equal(await shell(sandbox, "cat open; ls /dev/shm"), "unflushed");
  assert.equal((await attempt(sandbox, "grep -a '^survivo[r]' /proc/[0-9]*/cmdline")).stdout, "");
});

test("a resume is a new session from the last snapshot, with the saved settings and a full timeout", async (context) => {
  const settings = {
    timeout: 600_000,
    resources: { vcpus: 1 },
    env: { SAVED: "yes" },
    networkPolicy: "deny-all",
  };
  const sandbox = await createSandbox(context, server, settings);
  await sandbox.extendTimeout(60_000);
  const { snapshot } = await sandbox.stop();
  assert.partialDeepStrictEqual(snapshot, {
    status: "created",
    sourceSessionId: sandbox.currentSession().sessionId,
  });
  assert.equal(sandbox.currentSnapshotId, snapshot.id);

  let resumes = 0;
  const resume = () => Sandbox.get({ name: sandbox.name, resume: true, onResume: () => resumes++ });
  const [first, second] = [(await resume()).currentSession(), (await resume()).currentSession()];
  assert.equal(resumes, 1);
  assert.equal(first.sessionId, second.sessionId);
  assert.notEqual(first.sessionId, snapshot.sourceSessionId);
  assert.deepEqual(
    [first.sourceSnapshotId, first.timeout, first.networkPolicy],
    [snapshot.id, 600_000, "deny-all"],
  );
  assert.equal(
    await shell(first, "echo $SAVED $(nproc) $(id -un) $PWD"),
    "yes 1 vercel-sandbox /vercel/sandbox",
  );
});

test("a sandbox that is not persistent keeps no snapshot and cannot resume", async (context) => {
  const sandbox = await createSandbox(context, server, { persistent: false });
  assert.equal((await sandbox.stop()).snapshot, undefined);
  await rejectsWith(sandbox.runCommand("true"), 400, "snapshot_not_found", "no snapshot available");
  assert.equal((await Sandbox.get({ name: sandbox.name })).status, "stopped");
});
