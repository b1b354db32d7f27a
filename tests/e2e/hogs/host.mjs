// Hogs of what the kernel shares, and a host that is small enough to run short of it.
//
// Each hog takes the holder of a key, needs only the programs of a small disk's image, and gives the
// sandboxes that it made, as `{name, session}`. They hold what they took until they are stopped.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";

import { apiOf, times } from "../support/api.mjs";
import { limitsOf } from "../support/host.mjs";
import { until } from "../support/poll.mjs";
import { succeed } from "../support/programs.mjs";
import { begin, outputOf, start } from "./scripts.mjs";

const CGROUPS = "/sys/fs/cgroup";

/** A test's `skip` option. On version 2 a group that holds the tests can have no limited children. */
export const NEEDS_CGROUP_V1 =
  fs.existsSync(`${CGROUPS}/cgroup.controllers`) && "a small host needs cgroup v1";

function ownGroup(controller) {
  const memberships = fs.readFileSync("/proc/self/cgroup", "utf8").split("\n");
  const own = memberships.map((line) => line.split(":")).find(([, names]) => names === controller);
  return join(CGROUPS, controller, own[2]);
}

/**
 * Restarts a server from `startOnSmallDisk`, which must have no sandboxes, in cgroups beneath our own that
 * have `memory` bytes and `processes` ids. With `terminals`, it is also told that sandboxes can have only
 * so many. Gives functions that read and take the first two.
 */
export async function shrinkHost(context, server, { memory, processes, terminals }) {
  const name = `small-host-${randomUUID()}`;
  const groups = ["memory", "pids"].map((controller) => join(ownGroup(controller), name));
  for (const group of groups) fs.mkdirSync(group);
  context.after(async () => {
    const isEmpty = (group) => fs.readFileSync(join(group, "cgroup.procs"), "utf8") === "";
    await until("the small host to be empty", () => groups.every(isEmpty));
    for (const group of groups) fs.rmdirSync(group);
  });
  fs.writeFileSync(join(groups[0], "memory.limit_in_bytes"), `${memory}`);
  const limitProcesses = (count) => fs.writeFileSync(join(groups[1], "pids.max"), `${count}`);
  limitProcesses(processes);

  // A server keeps its cgroups until it is taken down.
  await server.down();
  await server.ended();
  if (terminals !== undefined) await pretendTerminals(server, terminals);
  const enter = 'echo 0 >"$0/cgroup.procs" && echo 0 >"$1/cgroup.procs" && shift && exec "$@"';
  const [outside, start] = [server.prefix, server.start];
  // Only `serve` runs inside, so that `down` works whatever is left there.
  server.start = (...args) => {
    server.prefix = ["sh", "-c", enter, ...groups, ...outside];
    return start(...args).finally(() => (server.prefix = outside));
  };
  await server.start();
  const inForce = limitsOf(server.pid);
  assert.deepEqual([inForce.memory, inForce.processes], [memory, processes]);

  const read = (group, file) => fs.readFileSync(join(group, file), "utf8");
  return {
    processes: () => Number(read(groups[1], "pids.current")),
    limitProcesses,
    sharedMemory: () => Number(/^total_shmem (\d+)/m.exec(read(groups[0], "memory.stat"))[1]),
    /** Runs `action` while something other than a sandbox holds so many bytes of the host's memory. */
    async whileMemoryIsTaken(bytes, action) {
      const take =
        'mount -t tmpfs tmpfs /mnt && head -c "$0" /dev/zero >/mnt/taken && echo taken && exec cat';
      const args = ["-c", enter, ...groups, "unshare", "--mount", "sh", "-c", take, `${bytes}`];
      const taker = spawn("sh", args, { stdio: ["pipe", "pipe", "inherit"] });
      const exit = once(taker, "exit");
      try {
        assert.equal(String(await Promise.race([once(taker.stdout, "data"), exit])), "taken\n");
        await action();
      } finally {
        taker.kill();
        await exit;
      }
    },
  };
}

/** The real setting is the whole machine's, so it is covered in the server's mount namespace. */
async function pretendTerminals(server, count) {
  assert.equal(server.prefix[0], "nsenter");
  const file = join(server.home, "pty-max");
  const reserve = Number(fs.readFileSync("/proc/sys/kernel/pty/reserve", "utf8"));
  fs.writeFileSync(file, `${reserve + count}\n`);
  await succeed([...server.prefix, "mount", "--bind", file, "/proc/sys/kernel/pty/max"]);
}

async function inEach(holder, count, script) {
  const sandboxes = await times(count, () => start(holder));
  await Promise.all(sandboxes.map((sandbox) => begin(holder, sandbox.session, script)));
  return sandboxes;
}

/** Creates and deletes sandboxes until one is refused, and gives that reply. */
export function untilRefused(holder) {
  return until("a sandbox to be refused", async () => {
    const reply = await apiOf(holder).attempt.create({ persistent: false }, "v3");
    if (reply.status !== 200) return reply;
    await apiOf(holder).delete(reply.json.sandbox.name);
  });
}

/** Forks for as long as it can, or until there is a file /enough, in several sandboxes at once. */
export function useUpProcesses(holder, count = 3) {
  return inEach(holder, count, "until [ -e /enough ]; do sleep 3600 & done 2>/dev/null");
}

/** Opens terminals for as long as it can, in several sandboxes at once, and keeps trying. */
export function useUpTerminals(holder, count = 4) {
  return inEach(holder, count, "while :; do exec {terminal}<>/dev/ptmx || sleep 0.2; done 2>/dev/null");
}

/** Puts `size` into the /dev/shm of each sandbox in turn, where it belongs to no process. */
export async function fillSharedMemory(holder, count = 1, size = "2G") {
  const sandboxes = await times(count, () => start(holder));
  for (const sandbox of sandboxes) await outputOf(holder, sandbox, `head -c ${size} /dev/zero >/dev/shm/hog`);
  return sandboxes;
}

/** Keeps 16 direct writes under way, over the same 64 MiB. `prepare` is given the sandbox first. */
export async function floodDisk(holder, prepare = () => {}) {
  const sandbox = await start(holder, { persistent: false });
  await apiOf(holder).write(sandbox.session, "/tmp/dd", fs.readFileSync("/usr/bin/dd"), 0o755);
  await prepare(sandbox);
  const write = "/tmp/dd if=/dev/zero of=/tmp/flood-$n bs=1M count=4 oflag=direct conv=notrunc status=none";
  await begin(
    holder,
    sandbox.session,
    `for n in {1..16}; do until [ -e /tmp/enough ]; do ${write}; done & done; wait`,
  );
  return [sandbox];
}
