// Backing up and restoring, with the commands of docs/backup.md.

import fs from "node:fs";

import { succeed } from "./programs.mjs";

/** The server must be down. */
export async function backUp(server, archive) {
  const copy = `${archive}.directory`;
  await succeed(["cp", "-a", "--sparse=always", server.dataDir, copy]);
  await succeed([
    "tar",
    "--create",
    "--sparse",
    "--numeric-owner",
    "--file",
    archive,
    "--directory",
    copy,
    ".",
  ]);
}

/** The server must never have been started. */
export async function restore(archive, server) {
  fs.mkdirSync(server.dataDir, 0o700);
  await succeed(["tar", "--extract", "--numeric-owner", "--file", archive, "--directory", server.dataDir]);
}
