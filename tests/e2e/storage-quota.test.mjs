// A project's storage quota counts all that it keeps. A running disk's limit counts only what that disk holds.

import assert from "node:assert/strict";
import test from "node:test";

import { finish, run, start } from "./hogs/scripts.mjs";
import { floodAudit, floodOutput, floodRecords } from "./hogs/storage.mjs";
import { apiOf } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";

const MIB = 1024 * 1024;
const server = await startServer({ flags: ["--disk-limit", "64MiB"] });

async function limitedTo(storageBytes) {
  const place = await newProject(server);
  const holder = await newHolder(server, "admin", place);
  const api = apiOf(holder);
  await api.updateProject({ quotas: { storageBytes } });
  const used = async () => (await api.project()).project.usage.storageBytes / MIB;
  const write = (session, path, mebibytes) =>
    run(holder, session, `head -c ${mebibytes}M /dev/zero >${path}`);
  return { place, holder, api, used, write };
}

const assertOver = (reply) => assertRefusal(reply, 429, "quota_exceeded", "`storageBytes`");

test("disks, snapshots, drives and output count, across a restart, and bind no other project", async () => {
  const { place, holder, api, used, write } = await limitedTo(100 * MIB);
  const about = (mebibytes) =>
    until(`${mebibytes} MiB to count`, async () => Math.abs((await used()) - mebibytes) < 8);
  await holder.request("POST", "/v1/drives/data");
  const first = await start(holder, { mounts: { "/data": { drive: "data" } } });
  await write(first.session, "/tmp/file", 30);
  await write(first.session, "/data/file", 20);
  await floodOutput(holder, first.session, "20M");
  await about(72);
  await api.stop(first.session);
  await server.restart();
  await about(72);

  const second = await start(holder);
  assert.match((await write(second.session, "/tmp/file", 50)).output, /Disk quota exceeded/);
  await about(100);
  assertOver(await api.attempt.create());
  assertOver(await api.attempt.checkpoint(second.name));
  assert.ok((await floodOutput(holder, second.session, "5M")).outputTruncated);
  await start(await newHolder(server, "run", { ...place, environment: "preview" }));

  const set = ["project", "set", "--team", place.team, "--project", place.project, "--storage"];
  assert.match((await server.cli(...set, "1GiB")).stdout, /Storage +\d+\.\d MiB of 1\.0 GiB/);
  await until("room to write", async () => (await write(second.session, "/tmp/more", 10)).exitCode === 0);
  assert.match((await server.cli(...set, "none")).stdout, /Storage +\d+\.\d MiB\n/);
});

test("records count, and a project that has no room for audit entries can still delete", async () => {
  const { holder, api, used } = await limitedTo(8 * MIB);
  const { name, session } = await start(holder);
  assertOver(await floodRecords(holder, session));
  assert.ok((await used()) < 40, `it holds ${await used()} MiB`);
  assertOver(await floodAudit(holder, session));
  await api.delete(name);
  await start(holder);
});

test("looking at a running sandbox's files costs it no room, and gives it none", async () => {
  const { holder, api, write } = await limitedTo(null);
  const { name, session } = await start(holder);
  for (let round = 0; round < 3; round++) {
    assert.deepEqual(await write(session, "/tmp/file", 40), { exitCode: 0, output: "" });
    await holder.call("GET", `${OURS}/sandboxes/${name}/files`, { query: { path: "/tmp" } });
  }
  await until("a second file to be refused", async () => {
    const { output } = await run(holder, session, "rm -f /tmp/more; fallocate --length 30M /tmp/more");
    return /Disk quota exceeded/.test(output);
  });
  await api.delete(name);
});

test("what only a checkpoint holds counts against the project, and not against the disk", async () => {
  const { holder, api, used, write } = await limitedTo(null);
  const { name, session } = await start(holder);
  for (let round = 0; round < 3; round++) {
    assert.deepEqual(await write(session, "/tmp/file", 40), { exitCode: 0, output: "" });
    await api.checkpoint(name);
  }
  await until("the checkpoints to count", async () => (await used()) >= 120);
  await server.restart();

  await finish(holder, session, "head -c 30M /dev/zero >/tmp/more");
  const isRefused = async () => /Disk quota exceeded/.test((await write(session, "/tmp/last", 4)).output);
  await until("a disk that is over its limit to be refused", isRefused);
  await finish(holder, session, "rm /tmp/file");
  await until("deleting to give room back", async () => !(await isRefused()));
  await api.delete(name);
});

test("a rollback keeps its room from the starts that race with it", async () => {
  const { holder, api } = await limitedTo(null);
  await api.updateProject({ quotas: { runningSandboxes: 1 } });
  const { name } = await start(holder);
  const { snapshot } = await api.checkpoint(name);
  let isOver = false;
  const race = async () => {
    while (!isOver) assertRefusal(await api.attempt.create(), 429, "quota_exceeded", "`runningSandboxes`");
  };
  const rollBack = async () => {
    for (let round = 0; round < 5; round++) {
      assert.equal((await api.rollback(name, snapshot.id)).session.status, "running");
    }
  };
  await Promise.all([race(), race(), rollBack().finally(() => (isOver = true))]);
});
