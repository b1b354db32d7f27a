// A server whose data directory is on a small filesystem of its own, with an image to match.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";

import { keepersOf } from "./host.mjs";
import { imageOf } from "./program-image.mjs";
import { FORKYARD_BIN, execute, succeed } from "./programs.mjs";
import { emptyServer } from "./server.mjs";

const PROGRAMS = ["bash", "cat", "cmp", "fallocate", "head", "rm", "sleep", "tee"];

/**
 * Starts a server on a new ext4 filesystem that only its own mount namespace sees. The filesystem's
 * file is sparse, so what the server and its guests reserve without writing costs nothing.
 */
export async function startOnSmallDisk(context, size, flags) {
  const server = emptyServer(context, { flags });
  const [file, disk] = [join(server.home, "disk.ext4"), join(server.home, "disk")];
  fs.mkdirSync(disk);
  await succeed(["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_journal_init", file, size]);
  const script = 'mount -o loop,noinit_itable "$0" "$1" && echo mounted && exec cat';
  const holder = spawn("unshare", ["--mount", "sh", "-c", script, file, disk], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const [answer] = await Promise.race([once(holder.stdout, "data"), once(holder, "exit")]);
  assert.equal(String(answer), "mounted\n");
  context.after(() => holder.kill());

  // The server takes paths as its namespace has them. This process reaches the same files through /proc.
  const [dataDir, outside] = [`${disk}/data`, `/proc/${holder.pid}/root`];
  const filler = `${outside}${disk}/filler`;
  const start = server.start.bind(server);
  server.prefix = ["nsenter", `--mount=/proc/${holder.pid}/ns/mnt`];
  server.dataDir = outside + dataDir;
  server.start = () =>
    start(["--data-dir", dataDir, "--listen", `127.0.0.1:${server.port}`, ...server.flags]);
  server.down = () => succeed([...server.prefix, FORKYARD_BIN, "down", "--data-dir", dataDir]);
  await server.start();
  await server.call("PUT", "/forkyard/v1/images/default", { body: await imageOf(PROGRAMS) });

  return {
    server,
    /** The keeper, and any children that it has forked for requests. */
    keepers: () => keepersOf({ dataDir }),
    /** The size of the disks' pool as the host sees it. */
    poolBytes: () => fs.statSync(`${server.dataDir}/keeper/pool`).size,
    /** Takes every block, as root, which includes those that ext4 keeps from other users. */
    async fill() {
      await execute(["fallocate", "--length", size, filler]);
      assert.match((await execute(["sh", "-c", 'cat /dev/zero >>"$0"', filler])).stderr, /No space left/);
    },
    empty: () => fs.rmSync(filler, { force: true }),
  };
}
