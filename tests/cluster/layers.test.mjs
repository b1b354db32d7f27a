// What goes into the bucket, how it is checked, and when it leaves the bucket and the nodes.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { apiOf } from "../e2e/support/api.mjs";
import { footprint } from "../e2e/support/host.mjs";
import { until, untilEqual } from "../e2e/support/poll.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { S3_PORT } from "./services/s3.mjs";
import {
  STOP_BEFORE_UPLOAD,
  SMALL,
  fileInSnapshot,
  run,
  runIn,
  startSmallCluster,
  stopSafely,
} from "./support/small.mjs";

const MIB = 1 << 20;
const cluster = await startSmallCluster();
const { nodes, s3 } = cluster;
const api = apiOf(cluster);

const fill = (path, mebibytes) => `head -c ${mebibytes * MIB} /dev/urandom >${path}`;

async function snapshotAfter(node, name, script) {
  const { session } = await apiOf(node).create({ ...SMALL, name });
  await run(node, session, script);
  return stopSafely(node, session);
}

async function hasCopy(node, { id }) {
  return (await footprint(node)).subvolumes.some((path) => path.includes(id));
}

test("a layer holds only what changed, and lasts for as long as a snapshot builds on it", async () => {
  const first = await snapshotAfter(nodes[0], "chain", fill("/large", 20));
  const { session } = await api.resume("chain");
  const sum = await run(
    cluster,
    session,
    "echo x | dd of=/large seek=99 conv=notrunc status=none; md5sum /large >/sum; cat /sum",
  );
  const second = await stopSafely(cluster, session);
  const sizes = await s3.layers();
  assert.ok(sizes.get(first.id) > 20 * MIB && sizes.get(second.id) < MIB / 4, [...sizes].join(" "));

  const unneeded = await snapshotAfter(nodes[0], "unneeded", "true");
  for (const { id } of [first, unneeded]) await api.deleteSnapshot(id);
  await until("a collection", async () => !(await s3.layers()).has(unneeded.id));
  await nodes[0].down();
  await nodes[0].destroy();
  await cluster.start();
  assert.equal(await runIn(nodes[0], "chain", "md5sum /large"), sum);

  await cluster.deleteSandboxes();
  const kinds = async () => [...(await s3.layers()).keys()].map((id) => id.split("_")[0]);
  await untilEqual(kinds, ["img"]);
  for (const node of nodes) await until("the copy to go", async () => !(await hasCopy(node, second)));
});

test("a finished session's output outlasts its node", async () => {
  const { session } = await apiOf(nodes[0]).create({ ...SMALL, persistent: false });
  const { command } = await api.run(session.id, { command: "echo", args: ["for the record"] });
  await api.logs(session.id, command.id);
  await nodes[0].down();
  await nodes[0].destroy();
  assert.match(await api.logs(session.id, command.id), /for the record/);
  await cluster.start();
});

test("with no retention, output reaches the bucket only if its sandbox is held", async (t) => {
  const { logRetention } = (await api.project()).project;
  t.after(() => api.updateProject({ logRetention }));
  await api.updateProject({ logRetention: 0 });
  const { session: passing } = await apiOf(nodes[0]).create(SMALL);
  await run(cluster, passing, "echo fleeting");
  await stopSafely(cluster, passing);
  const { session } = await apiOf(nodes[0]).create({ ...SMALL, name: "evidence" });
  const { command } = await api.run(session.id, { command: "echo", args: ["for the record"] });
  await api.logs(session.id, command.id);
  await api.hold("evidence");

  await nodes[0].down();
  await nodes[0].destroy();
  assert.match(await api.logs(session.id, command.id), /for the record/);
  assert.equal((await s3.layers()).has(passing.id), false);
  await api.release("evidence");
  await until("the output to go", async () => !(await s3.layers()).has(session.id));
  await cluster.start();
});

test("a layer that was altered is never used, and its sandbox is not given up", async () => {
  const [snapshot, other] = [
    await snapshotAfter(nodes[0], "altered", "echo ours >/note"),
    await snapshotAfter(nodes[0], "other", "echo another >/note"),
  ];
  await nodes[0].down();
  await s3.copy(snapshot.id, "saved");
  await s3.copy(other.id, snapshot.id);
  assertRefusal(await apiOf(nodes[1]).attempt.resume("altered"), 500, "internal_error");
  assert.equal(await hasCopy(nodes[1], snapshot), false);

  await s3.copy("saved", snapshot.id);
  assert.equal(await runIn(nodes[1], "altered", "cat /note"), "ours\n");
  await cluster.start();
});

test("a node over its budget drops its copies, but for those in use or not yet safe", async () => {
  const [node] = nodes;
  await node.restart({ flags: ["--cache-budget", "1MiB", ...STOP_BEFORE_UPLOAD] });
  const used = await snapshotAfter(node, "used", fill("/large", 2));
  const { session } = await apiOf(node).resume("used");
  const { session: later } = await apiOf(node).create(SMALL);
  const idle = await snapshotAfter(node, "idle", `${fill("/large", 2)}; echo kept >/note`);
  await node.machine.cut(S3_PORT);
  const { snapshot: unsafe } = await api.stop(later.id);
  await fileInSnapshot(node, idle, "/note");

  await until("the copy to go", async () => !(await hasCopy(node, idle)));
  assert.deepEqual([await hasCopy(node, used), await hasCopy(node, unsafe)], [true, true]);
  await node.machine.heal();
  assert.equal(await fileInSnapshot(node, idle, "/note"), "kept\n");
  await stopSafely(node, session);
});

test("a stop and a checkpoint answer only with a safe snapshot", async () => {
  const node = nodes[1];
  const { session } = await apiOf(node).create({ ...SMALL, name: "careful" });
  assert.equal((await api.checkpoint("careful", {})).snapshot.safe, true);

  await node.machine.cut(S3_PORT);
  const stop = apiOf(node).stop(session.id);
  const stopped = until("the stop", async () => (await api.get("careful")).sandbox.status === "stopped");
  assert.equal(await Promise.race([stop, stopped]), true);
  await node.machine.heal();
  assert.equal((await stop).snapshot.safe, true);
});

test("a template's build outlasts a bucket that is away for longer than a request waits", async () => {
  const node = nodes[1];
  await node.machine.cut(S3_PORT);
  const steps = [{ command: "sh", args: ["-c", "echo built >/note"] }];
  const building = apiOf(node).putTemplate("slow", { sandbox: { image: SMALL.image }, steps });
  assert.equal(await Promise.race([building, sleep(65_000, "waiting")]), "waiting");
  await node.machine.heal();
  assert.equal(
    await fileInSnapshot(nodes[2], { id: (await building).template.snapshotId }, "/note"),
    "built\n",
  );
});
