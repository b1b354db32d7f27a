// Files that cannot be packed into a layer stay on their node, and wait for it if it leaves.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { assertRefusal } from "../e2e/support/refusals.mjs";
import { METRICS_PORT } from "./support/node.mjs";
import { SMALL, createDrive, run, runIn, startSmallCluster } from "./support/small.mjs";

const cluster = await startSmallCluster(["--lease", "15s"], 2);
const [holder, other] = cluster.nodes;
const api = apiOf(other);

const mounting = (drive, mode) => ({ ...SMALL, persistent: false, mounts: { "/data": { drive, mode } } });
// Each half can be stored. One in the other is too deep.
const HALF = "d/".repeat(1100);
const halves = (top) => `mkdir -p ${top}; cd ${top}; echo old >note; mkdir -p upper/${HALF} lower/${HALF}`;
const tooDeep = (top) => `cd ${top}; echo new >note; mv lower upper/${HALF}`;

/** Runs a script in a sandbox of its own. Gives the node that it ran on, and its output. */
async function onDrive(through, drive, script, mode) {
  const { session } = await apiOf(through).create(mounting(drive, mode));
  const output = await run(through, session, script);
  await apiOf(through).stop(session.id);
  return [session.nodeId, output];
}

async function untilPinned(count) {
  const metrics = async () =>
    (await fetch(`http://${holder.machine.address}:${METRICS_PORT}/metrics`)).text();
  await until(`${count} pinned`, async () =>
    (await metrics()).includes(`\nforkyard_pinned_layers ${count}\n`),
  );
}

test("a drive and a snapshot that cannot be stored stay on their node, and the operator is told", async () => {
  for (const drive of ["mended", "given-up"]) {
    await createDrive(cluster, drive);
    await onDrive(holder, drive, halves("/data"));
  }
  const mounts = { "/data": { drive: "mended" }, "/more": { drive: "given-up" } };
  const { session } = await apiOf(holder).create({ ...SMALL, name: "deep", mounts });
  await run(holder, session, halves("/root"));
  await api.checkpoint("deep", {});
  await run(holder, session, ["/root", "/data", "/more"].map(tooDeep).join("; "));
  const { snapshot } = await api.stop(session.id);

  assert.equal(snapshot.safe, false);
  assertRefusal(await api.attempt.holdSnapshot(snapshot.id), 409, "conflict", "cannot be stored");
  assert.match(holder.log, /ERROR .*the drive drv_\w+ is pinned to this node/);
  const explanation = await other.call("GET", "/forkyard/v1/sandboxes/deep/explanation");
  assert.match(JSON.stringify(explanation), new RegExp(`drive mended .*pinned to ${holder.id}`));
  await untilPinned(3);
  assert.deepEqual(await onDrive(other, "mended", "cat /data/note", "snapshot"), [holder.id, "new\n"]);
  await api.update("deep", { mounts: {} });
});

test("a drain names them, and they wait for their node however long it is away", async () => {
  const id = holder.id;
  assert.equal(await holder.kill("SIGTERM"), 1);
  assert.match(holder.log, /only in its data directory: snap_\w+, snap_\w+, snap_\w+\. Keep that/);
  await until("its lease to end", async () => !(id in (await cluster.states())));
  for (const attempt of [() => api.attempt.create(mounting("mended")), () => api.attempt.resume("deep")]) {
    const reply = await until("the other node to know", async () => {
      const reply = await attempt();
      return !reply.text.includes("cannot be reached") && reply;
    });
    assertRefusal(reply, 503, "unavailable", `--give-up-node ${id}`);
  }

  await cluster.start();
  assert.notEqual(holder.id, id);
  assert.equal(await runIn(other, "deep", "cat /root/note"), "new\n");
  await api.stop((await api.get("deep")).session.id);
});

test("a drive is stored again once its files allow, and those of a node that is given up go back", async () => {
  const halve = `cd /data; cat note; mv upper/${HALF}lower .`;
  assert.deepEqual(await onDrive(other, "mended", halve), [holder.id, "new\n"]);
  const id = holder.id;
  await holder.destroy();
  await until("its lease to end", async () => !(id in (await cluster.states())));
  assert.deepEqual(await onDrive(other, "mended", "cat /data/note"), [other.id, "new\n"]);

  await other.restart({ flags: ["--give-up-node", id] });
  assert.deepEqual(await onDrive(other, "given-up", "cat /data/note"), [other.id, "old\n"]);
  await until("the sandbox to fall back", async () => (await api.attempt.resume("deep")).status === 200);
  assert.equal(await runIn(other, "deep", "cat /root/note"), "old\n");
});
