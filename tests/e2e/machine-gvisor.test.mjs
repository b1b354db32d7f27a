// A sandbox under gVisor is an ordinary Linux machine, and its setuid programs give away no more than on one.

import assert from "node:assert/strict";
import test from "node:test";

import { python } from "./machine/scripts.mjs";
import { testMachineOf } from "./machine/suite.mjs";
import { apiOf } from "./support/api.mjs";
import { attempt, createSandbox, detach, shell, untilPrinted } from "./support/sandboxes.mjs";

const { server, session } = await testMachineOf("gvisor", {
  "work shows in the machine's processor time": /^idle/,
  "a hole takes no room": /^1048576/,
  "a program learns that its terminal was resized": /^not signalled/,
  "a Unix socket's server learns which user called": /^uid 0/,
  "a setuid program's owner need not be root": /^ubuntu|^vercel-sandbox/,
  "files have extended attributes": /Operation not supported/,
});

test("a program can close all its descriptors in one call, as su does", async () => {
  const program = python("import ctypes; print(ctypes.CDLL(None).close_range(3, ctypes.c_uint(-1), 0))");
  assert.equal(await shell(session, program), "0");
});

const standIn = (path) => `(exec -a --setuid=${path} /dev/.forkyard-agent id -u)`;

test("a user cannot get another's ids from a file that does not grant them, or that they can change", async () => {
  await shell(session, "sudo install -m 4757 /usr/bin/id /tmp/open");
  await shell(session, "sudo install -m 4750 /usr/bin/id /tmp/closed; install -m 4755 /usr/bin/id /tmp/own");
  await shell(session, "printf '#!/bin/sh\\nid -un' | sudo install -m 4755 /dev/stdin /tmp/script");
  assert.equal(await shell(session, `${standIn("/usr/bin/id")}; /tmp/open -u`), "1000\n1000");
  for (const [path, reason] of [
    ["/tmp/closed", /Permission denied/],
    ["/tmp/own", /not root's alone/],
    ["/tmp/open", /not root's alone/],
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
  const direct = await attempt(session, `unshare --map-current-user bash -c '${standIn("/usr/bin/sudo")}'`);
  assert.match(direct.stderr, /its caller is confined/);
});

test("a file on its way to a closed directory is open to no other user", async () => {
  const watch = `while :; do cat /var/tmp/.forkyard-* /var/tmp/.forkyard-*/.f* 2>&1 | head -c 300; sleep .01; done`;
  const watcher = await detach(session, `exec sudo -u nobody sh -c '${watch}'`);
  await shell(session, "mkdir -m 700 private");
  const files = Array.from({ length: 800 }, (_, name) => ({ path: `private/${name}`, content: "secret" }));
  await session.writeFiles(files);
  assert.doesNotMatch(await untilPrinted(watcher, "Permission denied"), /secret/);
  await watcher.kill();
  assert.equal(await shell(session, "find /var/tmp -name '.forkyard-*'"), "");
});

test("a guest's own list of preloaded libraries works under each engine, and so does sudo", async (context) => {
  const sandbox = await createSandbox(context, server, { __engine: "gvisor" });
  const library = await shell(sandbox, "echo /usr/lib/*/libz.so.1");
  await shell(sandbox, `echo ${library} | sudo tee --append /etc/ld.so.preload`);
  for (const engine of ["container", "gvisor"]) {
    await sandbox.stop();
    await apiOf(server).update(sandbox.name, { __engine: engine });
    const { stdout, stderr } = await attempt(sandbox, "sudo grep -q libz /proc/self/maps && echo loaded");
    assert.deepEqual([stdout, stderr], ["loaded\n", ""], engine);
  }
});
