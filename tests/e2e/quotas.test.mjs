// A project's quotas hold under races, forks of many and restarts, and bind no other project.

import assert from "node:assert/strict";
import test from "node:test";

import { apiOf, keptSnapshots, times } from "./support/api.mjs";
import { until } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { startServer } from "./support/server.mjs";
import { newHolder, newProject } from "./support/teams.mjs";

const server = await startServer();

async function limitedTo(quotas) {
  const place = await newProject(server);
  const holder = await newHolder(server, "admin", place);
  const api = apiOf(holder);
  await api.updateProject({ quotas });
  const usage = async () => {
    const { runningSandboxes, vcpus, startsPerMinute } = (await api.project()).project.usage;
    return { runningSandboxes, vcpus, startsPerMinute };
  };
  return { place, holder, api, usage };
}

/** Gives the seconds of `Retry-After`. */
function assertOver(reply, quota) {
  assertRefusal(reply, 429, "quota_exceeded", `\`${quota}\``);
  assert.match(reply.headers.get("retry-after"), /^[1-9]\d*$/);
  return Number(reply.headers.get("retry-after"));
}

test("of racing creates exactly the quota start, and a stop makes room for one", async () => {
  const { place, api, usage } = await limitedTo({ runningSandboxes: 3 });
  const replies = await times(20, () => api.attempt.create());
  const started = replies.filter(({ status }) => status === 200).map(({ json }) => json);
  assert.equal(started.length, 3);
  for (const reply of replies.filter(({ status }) => status !== 200)) assertOver(reply, "runningSandboxes");
  assert.partialDeepStrictEqual(await usage(), { runningSandboxes: 3, vcpus: 6 });

  const neighbour = await newHolder(server, "run", { ...place, environment: "preview" });
  await apiOf(neighbour).create();

  const [{ sandbox, session }] = started;
  await api.stop(session.id);
  await api.create({ name: "instead" });
  assertOver(await api.attempt.resume(sandbox.name), "runningSandboxes");
  assertOver(await api.attempt.putTemplate("built", { steps: [{ command: "true" }] }), "runningSandboxes");
  await api.delete("instead");
  assert.equal((await api.resume(sandbox.name)).resumed, true);
});

test("a fork of many is refused whole, and leaves nothing", async () => {
  const { holder, api, usage } = await limitedTo({ vcpus: 4 });
  await api.create({ name: "source", resources: { vcpus: 1 } });
  assertOver(await api.attempt.forks("source", { count: 4, live: true }), "vcpus");
  assert.equal(assertOver(await api.attempt.forks("source", { count: 5 }), "vcpus"), 60);
  assert.deepEqual(await keptSnapshots(holder), []);

  const race = await times(4, () => api.attempt.forks("source", { count: 2 }));
  assert.deepEqual(race.map(({ status }) => status).sort(), [200, 429, 429, 429]);
  assert.equal((await holder.listSandboxes()).length, 3);
  assert.deepEqual(await usage(), { runningSandboxes: 3, vcpus: 3, startsPerMinute: 3 });
});

test("a rollback needs no room but its own, and one that is refused stops nothing", async () => {
  const { api } = await limitedTo({ runningSandboxes: 1, vcpus: 2 });
  await api.create({ name: "box" });
  const { snapshot } = await api.checkpoint("box");
  const { session } = await api.rollback("box", snapshot.id);
  await api.updateProject({ quotas: { startsPerMinute: 0 } });
  assertOver(await api.attempt.rollback("box", snapshot.id), "startsPerMinute");
  assert.equal((await api.session(session.id)).session.status, "running");
});

test("a start that fails and a session that times out give their room back", async () => {
  const { api, usage } = await limitedTo({ runningSandboxes: 1 });
  const source = { type: "tarball", url: `${server.url}/absent.tgz` };
  assertRefusal(await api.attempt.create({ source }), 400, "source_failed");
  await api.create({ timeout: 1000, persistent: false });
  await until("the session to time out", async () => (await usage()).runningSandboxes === 0);
  await api.create();
});

test("quotas and their usage outlast a crash", async () => {
  const { api, usage } = await limitedTo({ runningSandboxes: 2, startsPerMinute: 2 });
  const [{ session }] = await times(2, () => api.create({ persistent: false }));
  await server.restart({ signal: "SIGKILL" });
  assertOver(await api.attempt.create(), "runningSandboxes");
  await api.stop(session.id);
  assert.ok(assertOver(await api.attempt.create(), "startsPerMinute") <= 60);
  assert.deepEqual(await usage(), { runningSandboxes: 1, vcpus: 2, startsPerMinute: 2 });

  const { project } = await api.updateProject({ quotas: { startsPerMinute: null } });
  assert.deepEqual(project.quotas, { runningSandboxes: 2 });
  await api.create();
});

test("racing changes to a project all take effect, and a bad one is refused by name", async () => {
  const { api } = await limitedTo({});
  const quotas = { runningSandboxes: 0, vcpus: 7, startsPerMinute: 9 };
  const changes = Object.entries(quotas).map(([name, value]) => ({ quotas: { [name]: value } }));
  await Promise.all([...changes, { logRetention: 5 }].map(api.updateProject));
  assert.partialDeepStrictEqual((await api.project()).project, { quotas, logRetention: 5 });
  assertOver(await api.attempt.create(), "runningSandboxes");
  for (const bad of [{ vcpus: -1 }, { vcpus: 1.5 }, { memory: 1 }]) {
    const reply = await api.attempt.updateProject({ quotas: bad });
    assertRefusal(reply, 400, "bad_request", `quotas.${Object.keys(bad)}`);
  }
});
