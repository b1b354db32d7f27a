// What only the microvm engine has: its programs on the host, its shared root and its scratch disk.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import test from "node:test";

import { ENGINE_FLAGS } from "../e2e/engines/engine.mjs";
import { ECHO_PORT, OUTSIDE, startInternet } from "../e2e/network/internet.mjs";
import { apiOf } from "../e2e/support/api.mjs";
import { footprint, idleFootprint, openFilesOf, statusOf, sandboxProcesses } from "../e2e/support/host.mjs";
import { until, untilEqual } from "../e2e/support/poll.mjs";
import { attempt, createSandbox, detach, shell } from "../e2e/support/sandboxes.mjs";
import { startServer } from "../e2e/support/server.mjs";
import "../e2e/support/unprepared.mjs";

const OPEN_FILES = 8000;
const SKEW_MS = 2000;
const STORAGE = "/var/lib/docker";
const MICROVM = { __engine: "microvm", resources: { vcpus: 1 } };

const internet = await startInternet();
const server = await startServer({ flags: [...ENGINE_FLAGS, "--disk-limit", "128MiB"] });
const api = apiOf(server);
server.prefix = ["prlimit", `--nofile=${OPEN_FILES}`];
await server.restart();
const idle = await idleFootprint(server);

test("in one machine", async (context) => {
  const sandbox = await createSandbox(context, server, MICROVM);
  const named = (await sandboxProcesses(server)).map((pid) => [statusOf(pid).Name, pid]);
  const { virtiofsd, "qemu-system-x86": qemu } = Object.fromEntries(named);

  await context.test("QEMU and virtiofsd are nobody on the host, each under two filters", () => {
    const namespace = (pid, kind) => fs.readlinkSync(`/proc/${pid}/ns/${kind}`);
    const inherited = Number(statusOf(process.pid).Seccomp_filters);
    for (const pid of [qemu, virtiofsd]) {
      const { Uid, Gid, NoNewPrivs, Seccomp_filters: filters } = statusOf(pid);
      for (const id of `${Uid} ${Gid}`.split(/\s+/)) assert.ok(Number(id) >= 2 ** 27, id);
      assert.deepEqual([NoNewPrivs, Number(filters)], ["1", inherited + 2]);
      for (const kind of ["user", "mnt", "pid", "net", "ipc"]) {
        assert.notEqual(namespace(pid, kind), namespace(process.pid, kind));
      }
      assert.deepEqual(fs.readFileSync(`/proc/${pid}/net/dev`, "utf8").match(/\S+(?=:)/g), ["lo"]);
    }
    assert.notEqual(statusOf(qemu).Uid, statusOf(virtiofsd).Uid);
    assert.equal(BigInt(`0x${statusOf(qemu).CapPrm}`), 0n);
    // CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SETGID, SETUID and SETFCAP, in the slot's user namespace.
    assert.equal(BigInt(`0x${statusOf(virtiofsd).CapPrm}`), 0x800000dbn);
  });

  await context.test("virtiofsd sees only the guest's files, and QEMU no device but its link", () => {
    assert.equal(fs.readFileSync(`/proc/${virtiofsd}/root/etc/hostname`, "utf8"), "sandbox\n");
    const root = "boot dev guest lib lib64 proc run sys tmp usr".split(" ");
    assert.deepEqual(fs.readdirSync(`/proc/${qemu}/root`), root);
    assert.ok(!fs.readdirSync(`/proc/${qemu}/root/dev`).includes("kvm"));
    const devices = openFilesOf(qemu).filter((path) => path.startsWith("/dev/"));
    assert.deepEqual([...new Set(devices)].sort(), ["/dev/net/tun", "/dev/null"]);
  });

  await context.test("the kernel is Debian's, and loads a driver when it is needed", async () => {
    assert.match(await shell(sandbox, "uname -r"), /deb13-cloud-amd64$/);
    const script = "mount -t binfmt_misc none /mnt && cat /mnt/status && umount /mnt";
    assert.equal(await shell(sandbox, script, { sudo: true }), "enabled");
  });

  await context.test("its clock is the one that stamps its files", async () => {
    const before = Date.now();
    const times = await shell(sandbox, "date +%s%3N; touch /tmp/stamped; date -r /tmp/stamped +%s%3N");
    for (const time of times.split("\n").map(Number)) {
      assert.ok(
        time > before - SKEW_MS && time < Date.now() + SKEW_MS,
        `${time} is not soon after ${before}`,
      );
    }
  });

  await context.test(
    "more files than virtiofsd can hold open are listed, no two with one number",
    async () => {
      const script = `mkdir /tmp/new && (cd /tmp/new && touch {1..500})
      find /usr /opt /tmp/new -type f -links 1 -printf '%D:%i\\n' >/dev/shm/numbers || exit
      wc -l </dev/shm/numbers; sort /dev/shm/numbers | uniq -d | wc -l`;
      const [files, duplicates] = (await shell(sandbox, script)).split("\n").map(Number);
      assert.ok(files > OPEN_FILES, `only ${files} files`);
      assert.equal(duplicates, 0);
    },
  );

  await context.test("its root cannot send in another sandbox's name", async (inner) => {
    const neighbour = (await shell(await createSandbox(inner, server), "hostname -I")).trim();
    const program = `import socket
forged, own = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
forged.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
forged.bind(("${neighbour}", 0))
forged.sendto(b"forged", ("${OUTSIDE}", ${ECHO_PORT}))
own.sendto(b"own", ("${OUTSIDE}", ${ECHO_PORT}))
print(own.recv(9).decode())`;
    internet.arrivals();
    assert.equal(await shell(sandbox, `python3 -c '${program}'`, { sudo: true }), "own");
    assert.equal(internet.arrivals().length, 1);
  });
});

test("the scratch disk is kept across a stop, counts against the quota, and cannot stop a boot", async (context) => {
  const sandbox = await createSandbox(context, server, MICROVM);
  const asRoot = (script) => shell(sandbox, script, { sudo: true });
  await asRoot(`echo unsynced >${STORAGE}/note`);
  await sandbox.stop();
  assert.equal(
    await asRoot(`stat --file-system --format %T ${STORAGE}; cat ${STORAGE}/note`),
    "ext2/ext3\nunsynced",
  );

  const fill = `dd if=/dev/zero of=${STORAGE}/big bs=1M count=200 oflag=direct`;
  assert.match((await attempt(sandbox, fill, { sudo: true })).stderr, /Input\/output error/);
  assert.match((await attempt(sandbox, "head -c 20M /dev/zero >big")).stderr, /Disk quota exceeded/);
  await sandbox.stop();
  assert.equal(await shell(sandbox, "echo booted"), "booted");
});

test("a stop has the host sync none of its pool, which would wait for other guests' writes", async (context) => {
  const sandbox = await createSandbox(context, server, MICROVM);
  const virtiofsd = (await sandboxProcesses(server)).find((pid) => statusOf(pid).Name === "virtiofsd");
  const tracer = spawn("strace", ["--follow-forks", "--trace=syncfs", `--attach=${virtiofsd}`]);
  let trace = "";
  tracer.stderr.on("data", (text) => (trace += text));
  const ended = once(tracer, "close");
  await until("the tracer to attach", () => trace.includes("attached"));
  await shell(sandbox, "sync --file-system / && echo unsynced >note");
  await sandbox.stop();
  await ended;
  assert.equal(trace.match(/syncfs\(/g).length, 1, trace);
  assert.equal(await shell(sandbox, "cat note"), "unsynced");
});

test("a disk that was filled under another engine boots, and can be emptied", async (context) => {
  const sandbox = await createSandbox(context, server);
  // Each session on a full disk gets a little room, until the grace is spent.
  for (let session = 0; session < 7; session++) {
    assert.match((await attempt(sandbox, "head -c 200M /dev/zero >>big")).stderr, /Disk quota exceeded/);
    await sandbox.stop();
  }
  await api.update(sandbox.name, { __engine: "microvm" });
  assert.match(await shell(sandbox, "rm big && uname -r"), /cloud-amd64$/);
});

test("a machine whose kernel panics is stopped with its files, and leaves nothing on the host", async (context) => {
  const sandbox = await createSandbox(context, server, MICROVM);
  const { sessionId } = sandbox.currentSession();
  await shell(sandbox, "echo written >/tmp/note");
  // The machine may be gone before it has answered.
  await detach(sandbox.currentSession(), "echo c >/proc/sysrq-trigger", { sudo: true }).catch(() => {});
  await untilEqual(async () => (await api.session(sessionId)).session.stopReason, "exited");
  assert.equal(await shell(sandbox, "cat /tmp/note"), "written");
  await server.deleteSandboxes();
  await untilEqual(() => footprint(server), idle);
});
