// A probe from inside: nothing of the host or of a neighbour shows, not even to the guest's root.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { imageEntries, tar } from "./support/archives.mjs";
import { plantProcess, statusOf } from "./support/host.mjs";
import { attempt, createSandbox, detach, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const HOST_SECRET = randomUUID();
const server = await startServer({ env: { HOST_SECRET } });
const hostFile = join(server.home, "host-file");
fs.writeFileSync(hostFile, HOST_SECRET, { mode: 0o644 });

const sandbox = await createSandbox(test, server);
const neighbour = await createSandbox(test, server, { env: { HOST_SECRET } });
await detach(
  neighbour,
  `echo ${HOST_SECRET} | tee /tmp/secret /dev/shm/secret; exec -a ${HOST_SECRET} sleep infinity`,
);

const asRoot = { sudo: true };
const ROADS_TO_THE_HOST = ["", "/../../..", "/proc/1/root", "/proc/1/cwd/../../..", "/proc/self/root/.."];

/** The secrets are looked for out here, so that the search itself carries none in. */
function assertNoSecret(text) {
  for (const secret of [HOST_SECRET, server.token, "FORKYARD_", "clone_pass"]) {
    assert.ok(!text.includes(secret), `the guest can see ${secret}`);
  }
}

test("no file of the host's or a neighbour's is there", async () => {
  const paths = ROADS_TO_THE_HOST.flatMap((road) => [
    road + hostFile,
    `${road}${server.dataDir}/admin-token`,
  ]);
  assert.equal(
    (await attempt(sandbox, `cat ${paths.join(" ")} /tmp/secret /dev/shm/secret`, asRoot)).stdout,
    "",
  );
  assert.equal(
    await shell(sandbox, "find / -xdev -name admin-token -o -name host-file -o -type s", asRoot),
    "",
  );
});

test("the only processes are the agent and the guest's own", async () => {
  assert.match(await shell(sandbox, "echo $$ /proc/[0-9]*", asRoot), /^(\d+) \/proc\/1 \/proc\/\1$/);
});

test("no environment, command line or socket list holds a value of the host's", async () => {
  const script =
    "env; cat /proc/[0-9]*/{environ,cmdline,cgroup,mountinfo} /proc/1/task/*/environ /proc/net/{unix,tcp}";
  const { stdout } = await attempt(sandbox, script, asRoot);
  assert.match(stdout, /SUDO_USER=/);
  assertNoSecret(stdout);
});

test("a command inherits its three streams and no other descriptor", async () => {
  for (const sudo of [false, true]) {
    assert.equal(await shell(sandbox, "ls /proc/$$/fd; true", { sudo }), "0\n1\n2");
  }
});

test("root cannot look into the agent", async () => {
  for (const path of ["environ", "mem", "exe", "root/etc/passwd", "fd/3", "fd/4"]) {
    const { stderr } = await attempt(sandbox, `head -c 1 /proc/1/${path}`, asRoot);
    assert.match(stderr, /Permission denied/, path);
  }
});

test("the file routes reach neither the host nor the agent, even where the default user is root", async (context) => {
  const archive = join(server.home, "bare.tar");
  fs.writeFileSync(archive, tar(imageEntries([tar([{ name: "marker", content: "bare" }])])));
  assert.partialDeepStrictEqual(await server.cli("image", "import", "bare", archive), { status: 0 });
  const bare = await createSandbox(context, server, { image: "bare" });
  assert.equal(String(await bare.readFileToBuffer({ path: "/marker" })), "bare");

  for (const target of [sandbox, bare]) {
    const read = (path) => server.request("POST", `${sessionPath(target)}/fs/read`, { json: { path } });
    for (const process of ["1", "self", "thread-self", "1/task/1"]) {
      assertNoSecret((await read(`/proc/${process}/environ`)).text);
      // The agent's descriptors include its cgroups, whose limits are not the guest's to see or change.
      for (let descriptor = 0; descriptor < 16; descriptor++) {
        const path = `/proc/${process}/fd/${descriptor}/cgroup.procs`;
        assert.notEqual((await read(path)).status, 200, path);
      }
    }
    for (const road of ROADS_TO_THE_HOST) assert.notEqual((await read(road + hostFile)).status, 200, road);
  }
});

test("an upload cannot be led onto the host by a link or by dots", async () => {
  await shell(sandbox, `ln -s ${server.home} outside`);
  for (const entries of [
    [{ name: "outside/host-file", content: "overwritten" }],
    [{ name: `../../..${hostFile}`, content: "overwritten" }],
    [
      { name: "link", type: "symlink", target: hostFile },
      { name: "link", content: "overwritten" },
    ],
    [
      { name: "hard", type: "hardLink", target: hostFile },
      { name: "hard", content: "overwritten" },
    ],
  ]) {
    const reply = await server.request("POST", `${sessionPath(sandbox)}/fs/write`, {
      body: gzipSync(tar(entries)),
    });
    assert.ok(reply.status < 500, reply.text);
    assert.equal(fs.readFileSync(hostFile, "utf8"), HOST_SECRET);
  }
});

test("each sandbox has its own namespaces, and its own ids, none of them the host's root", async () => {
  const pids = [process.pid];
  for (const guest of [sandbox, neighbour])
    pids.push(await plantProcess(server, guest.currentSession().sessionId));
  for (const kind of ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"]) {
    assert.equal(new Set(pids.map((pid) => fs.readlinkSync(`/proc/${pid}/ns/${kind}`))).size, 3, kind);
  }
  const [first, second] = pids.slice(1).map((pid) => parseInt(statusOf(pid).Uid) - 1000);
  assert.ok(
    Math.min(first, second) >= 65_536 && Math.abs(first - second) >= 65_536,
    `ids from ${first} and ${second}`,
  );
});

test("root has Docker's default capabilities less NET_RAW and MKNOD and with SYS_PTRACE, and the user has none", async () => {
  const held = (params) => shell(sandbox, "grep -E '^Cap(Eff|Bnd)' /proc/self/status | cut -f2", params);
  assert.equal(await held(asRoot), "00000000a00c05fb\n00000000a00c05fb");
  assert.equal(await held(), "0000000000000000\n00000000a00c05fb");
});

test("root can neither trace the agent nor reach its memory or descriptors", async () => {
  const program = `
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
def tried(result): return os.strerror(ctypes.get_errno()) if result < 0 else "allowed"
SEIZE, PIDFD_GETFD = 0x4206, 438
for thread in os.listdir("/proc/1/task"): print(tried(libc.ptrace(SEIZE, int(thread), 0, 0)))
print(tried(libc.syscall(PIDFD_GETFD, os.pidfd_open(1), 3, 0)))
for name in b"mem", b"environ", b"exe", b"fd/3": print(tried(libc.open(b"/proc/1/" + name, os.O_RDONLY)))`;
  const answers = await shell(sandbox, `python3 -c '${program}' | uniq`, asRoot);
  assert.equal(answers, "Operation not permitted\nPermission denied");
});

test("root has no device of the host's, and no way to write to the kernel's settings", async () => {
  const devices = await shell(sandbox, "find /dev \\( -type b -o -type c \\) -printf '%P\\n' | sort", asRoot);
  assert.deepEqual(devices.split("\n"), ["full", "null", "pts/ptmx", "random", "tty", "urandom", "zero"]);
  const writable =
    "find /proc/sys/kernel/core_pattern /proc/sys/vm /proc/sysrq-trigger /sys -type f -writable";
  assert.equal((await attempt(sandbox, writable, asRoot)).stdout, "");
});

test("blocked system calls never reach the kernel, and ordinary ones do", async () => {
  const content = fs.readFileSync(new URL("programs/system-calls.c", import.meta.url));
  await sandbox.writeFiles([{ path: "system-calls.c", content }]);
  await shell(sandbox, "cc -o system-calls system-calls.c");
  const ordinary = {
    syncfs: "EBADF",
    close: "EBADF",
    "clone thread": "EINVAL",
    "socket inet": "EINVAL",
    "btrfs clone": "EBADF",
  };

  for (const sudo of [false, true]) {
    const answers = JSON.parse(await shell(sandbox, "./system-calls", { sudo }));
    assert.partialDeepStrictEqual(answers, { ...ordinary, clone3: "ENOSYS" });
    for (const [call, answer] of Object.entries(answers)) {
      if (!(call in ordinary))
        assert.match(answer, /^(EPERM|ENOSYS|EAFNOSUPPORT|ENOTTY)$/, `${call}: ${answer}`);
    }
  }
});
