// A sandbox under gVisor is an ordinary Linux machine, and its setuid programs give away no more than on one.

import assert from "node:assert/strict";
import test from "node:test";

import { python } from "./machine/scripts.mjs";
import { testMachineOf } from "./machine/suite.mjs";
import { attempt, shell } from "./support/sandboxes.mjs";

const session = await testMachineOf("gvisor", {
  "work shows in the machine's processor time": /^idle/,
  "a hole takes no room": /^1048576/,
  "a program learns that its terminal was resized": /^not signalled/,
  "a Unix socket's server learns which user called": /^uid 0/,
  "files have extended attributes": /Operation not supported/,
});

test("a program can close all its descriptors in one call, as su does", async () => {
  const program = python("import ctypes; print(ctypes.CDLL(None).close_range(3, ctypes.c_uint(-1), 0))");
  assert.equal(await shell(session, program), "0");
});

test("a user cannot get another's ids from a file that does not grant them", async () => {
  const standIn = (path) => `(exec -a --setuid=${path} /dev/.forkyard-agent id -u)`;
  await shell(session, "sudo install -m 4750 /usr/bin/id /tmp/closed; install -m 4755 /usr/bin/id /tmp/own");
  await shell(session, "printf '#!/bin/sh\\nid -un' | sudo install -m 4755 /dev/stdin /tmp/script");
  assert.equal(await shell(session, `${standIn("/usr/bin/id")}; ${standIn("/tmp/own")}`), "1000\n1000");
  for (const [path, reason] of [
    ["/tmp/closed", /Permission denied/],
    ["/tmp/script", /it is a script/],
  ]) {
    const { stdout, stderr } = await attempt(session, standIn(path));
    assert.equal(stdout, "");
    assert.match(stderr, reason);
  }
});

test("the API writes into a directory that the guest has mounted elsewhere", async () => {
  await shell(session, "mkdir real bound; sudo mount --bind real bound");
  for (const content of ["new", "changed"]) {
    await session.writeFiles([{ path: "bound/file", content, mode: 0o444 }]);
    assert.equal(await shell(session, "ls -A real; cat real/file"), `file\n${content}`);
  }
});

test("sudo is no way out of a namespace", async () => {
  const { exitCode, stdout, stderr } = await attempt(
    session,
    "unshare --map-current-user --mount sudo id -u",
  );
  assert.deepEqual([exitCode, stdout], [1, ""], stderr);
});
