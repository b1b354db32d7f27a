// An image of BusyBox alone, which a new node fetches at once, and ways to use its sandboxes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";

import { apiOf } from "../../e2e/support/api.mjs";
import { imageEntries, tar } from "../../e2e/support/archives.mjs";
import { until } from "../../e2e/support/poll.mjs";
import { FORKYARD_BIN, succeed } from "../../e2e/support/programs.mjs";
import { openCluster } from "./cluster.mjs";

const BUSYBOX = "/bin/busybox";

/** With these a stop answers while the bucket is away, and gives a snapshot that is not safe. */
export const STOP_BEFORE_UPLOAD = ["--stop-waits-for", "disk"];

export const SMALL = { image: "small", timeout: 60 * 60 * 1000 };

/** A running cluster with a short lease, and only the small image. Call it once, at the top of a file. */
export async function startSmallCluster(flags = ["--lease", "8s"], size = undefined) {
  const cluster = await openCluster({ flags, size });
  await cluster.start();
  await importSmallImage(cluster);
  return cluster;
}

export async function importSmallImage(server) {
  const applets = execFileSync(BUSYBOX, ["--list"], { encoding: "utf8" }).match(/^(?!busybox).+/gm);
  const layer = tar([
    ...["bin", "etc"].map((name) => ({ name, type: "directory", mode: 0o755 })),
    { name: "bin/busybox", content: fs.readFileSync(BUSYBOX), mode: 0o755 },
    ...applets.map((name) => ({ name: `bin/${name}`, type: "symlink", target: "busybox" })),
  ]);
  const archive = join(server.home, "small.tar");
  fs.writeFileSync(archive, tar(imageEntries([layer], { User: "0", Env: ["PATH=/bin"] })));
  await succeed([FORKYARD_BIN, "image", "import", SMALL.image, archive], { env: server.clientEnv });
}

/** The body that runs a script and waits for it. */
export function waited(script) {
  return { command: "sh", args: ["-ec", script], wait: true, logs: true };
}

/** Runs a script that must succeed, and gives its output. */
export async function run(server, session, script) {
  const stream = await apiOf(server).run(session.id, waited(script));
  const records = stream.trim().split("\n").map(JSON.parse);
  assert.equal(records.at(-1).command?.exitCode, 0, stream);
  return records.map(({ data }) => data ?? "").join("");
}

/** The same in a sandbox, which is resumed if need be. */
export async function runIn(server, name, script) {
  return run(server, (await apiOf(server).resume(name)).session, script);
}

export function createDrive(server, name) {
  return server.request("POST", `/v1/drives/${name}`, { json: {}, query: { projectId: server.projectId } });
}

export function untilSafe(server, { id }) {
  return until(`${id} to be safe`, async () => (await apiOf(server).getSnapshot(id)).snapshot.safe);
}

/** Stops a session, and gives its snapshot once that is safe. */
export async function stopSafely(server, session) {
  const { snapshot } = await apiOf(server).stop(session.id);
  await untilSafe(server, snapshot);
  return snapshot;
}

export async function fileInSnapshot(server, { id }, path) {
  const { status, text } = await server.request("GET", `/forkyard/v1/snapshots/${id}/file`, {
    query: { path },
  });
  assert.equal(status, 200, text);
  return text;
}
