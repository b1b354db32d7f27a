// Webhooks are signed, retried within bounds, independent of each other, and kept inside the network's limits.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import test from "node:test";

import { HOST, startHttpsHost } from "./network/https-host.mjs";
import { apiOf } from "./support/api.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { auditOf, eventsOf } from "./support/record.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { listen } from "./support/served-images.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, holderOf, newHolder, newProject, uniqueName } from "./support/teams.mjs";

const WEBHOOKS = `${OURS}/webhooks`;

const receivers = new Map();
const host = await startHttpsHost(async (request, response) => {
  const { arrivals, answer } = receivers.get(request.url);
  arrivals.push({ headers: request.headers, body: await text(request), at: Date.now() });
  answer(response, arrivals.length);
});
const server = await startServer({ ...host, flags: [...host.flags, "--webhook-retries", "1s,2s"] });

function receiver(answer = (response) => response.writeHead(204).end()) {
  const path = `/${uniqueName("hook")}`;
  receivers.set(path, { url: `https://${HOST}${path}`, arrivals: [], answer });
  return receivers.get(path);
}

async function newcomer() {
  return newHolder(server, "admin", await newProject(server));
}

/** Gives the receiver, with the webhook's `id` and `secret` and a way to list its deliveries. */
async function subscribe(holder, answer, types) {
  const target = receiver(answer);
  const { webhook, secret } = await holder.call("POST", WEBHOOKS, { json: { url: target.url, types } });
  const deliveries = async (query) =>
    (await holder.call("GET", `${WEBHOOKS}/${webhook.id}/deliveries`, { query })).deliveries;
  const settled = (state) => until(`a delivery to be ${state}`, async () => (await deliveries({ state }))[0]);
  return { ...target, id: webhook.id, secret, deliveries, settled };
}

async function comeAndGo(holder) {
  const { sandbox } = await apiOf(holder).create();
  await apiOf(holder).delete(sandbox.name);
}

/** As the Standard Webhooks specification tells a receiver to. */
function verified({ headers, body, at }, secret) {
  const key = Buffer.from(/^whsec_(.*)/.exec(secret)[1], "base64");
  const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`;
  assert.equal(
    headers["webhook-signature"],
    `v1,${createHmac("sha256", key).update(signed).digest("base64")}`,
  );
  assert.ok(Math.abs(at / 1000 - headers["webhook-timestamp"]) < 300);
  return JSON.parse(body);
}

test("the project's new events arrive signed and in order, beside a receiver that never answers", async () => {
  const holder = await newcomer();
  await comeAndGo(holder);
  const stuck = await subscribe(holder, () => {});
  const [all, some] = [await subscribe(holder), await subscribe(holder, undefined, ["sandbox.deleted"])];
  await comeAndGo(await newcomer());
  await comeAndGo(holder);
  const events = await eventsOf(holder, { after: 4 });
  const received = ({ arrivals, secret }) => arrivals.map((arrival) => verified(arrival, secret));
  await untilEqual(() => [received(all), received(some)], [events, events.slice(-1)]);
  assert.deepEqual(await stuck.deliveries({ state: "delivered" }), []);
  assert.partialDeepStrictEqual(await some.settled("delivered"), {
    id: some.arrivals[0].headers["webhook-id"],
    event: events.at(-1),
    attempts: 1,
    status: 204,
  });

  const files = ["records.db", "records.db-wal"].map((file) =>
    fs.readFileSync(join(server.dataDir, "server", file)),
  );
  const elsewhere = [...files, server.log, JSON.stringify(await auditOf(holder))];
  for (const secret of [all.secret.slice(6), all.url])
    assert.ok(!elsewhere.some((it) => it.includes(secret)));
  assert.ok(!(await holder.request("GET", WEBHOOKS)).text.includes(all.secret));

  for (const { id } of [stuck, all]) await holder.call("DELETE", `${WEBHOOKS}/${id}`);
  await comeAndGo(holder);
  await until("the next delivery", () => some.arrivals.length === 2);
  assert.equal(all.arrivals.length, events.length);
});

test("retries back off, outlast a crash and come to an end, and a redirect is not followed", async () => {
  const [holder, target] = [await newcomer(), receiver()];
  const types = ["sandbox.deleted"];
  const moved = await subscribe(
    holder,
    (response) => response.writeHead(307, { location: target.url }).end(),
    types,
  );
  const mended = await subscribe(
    holder,
    (response, count) => response.writeHead(count > 1 ? 200 : 500).end(),
    types,
  );
  const cut = await subscribe(holder, (response, count) => count > 1 && response.end(), types);
  await comeAndGo(holder);
  await until("the first attempts", async () => cut.arrivals.length && (await moved.deliveries()).length);
  await server.restart({ signal: "SIGKILL" });

  const { attempts, status, nextAttemptAt } = await moved.settled("failed");
  assert.deepEqual([attempts, status, nextAttemptAt, target.arrivals], [3, 307, undefined, []]);
  const [first, last] = [moved.arrivals[0], moved.arrivals.at(-1)];
  assert.ok(last.at - first.at >= 3000);
  assert.equal(last.headers["webhook-id"], first.headers["webhook-id"]);
  assert.deepEqual(verified(last, moved.secret), verified(first, moved.secret));
  assert.equal((await mended.settled("delivered")).status, 200);
  assert.equal((await cut.settled("delivered")).event.type, "sandbox.deleted");
});

test("a 410 disables the webhook for good, and ends its retries", async () => {
  const holder = await newcomer();
  const gone = await subscribe(holder, (response, count) => response.writeHead(count > 1 ? 410 : 500).end());
  const witness = await subscribe(holder);
  await comeAndGo(holder);
  const states = async () => [...new Set((await gone.deliveries()).map(({ state }) => state))];
  await untilEqual(states, ["failed"]);
  const count = gone.arrivals.length;
  await server.restart();
  await comeAndGo(holder);
  await until("the other webhook's deliveries", () => witness.arrivals.length >= 8);
  assert.equal(gone.arrivals.length, count);
  assert.ok((await gone.deliveries()).some(({ status }) => status === 410));
  const { webhooks } = await holder.call("GET", WEBHOOKS);
  assert.deepEqual(
    webhooks.map(({ disabledAt }) => typeof disabledAt),
    ["number", "undefined"],
  );
});

test("Retry-After, or an answer that means load, pauses all of a webhook's deliveries", async () => {
  const holder = await newcomer();
  const pausing = (status, retryAfter) =>
    subscribe(holder, (response, count) =>
      response.writeHead(count > 1 ? 204 : status, retryAfter?.()).end(),
    );
  const paused = [
    [await pausing(503, () => ({ "retry-after": "4" })), 4000],
    [await pausing(429, () => ({ "retry-after": new Date(Date.now() + 5000).toUTCString() })), 3900],
    [await pausing(502), 1000],
  ];
  await comeAndGo(holder);
  for (const [{ deliveries, arrivals }, pause] of paused) {
    await untilEqual(async () => (await deliveries({ state: "delivered" })).length, 4);
    assert.ok(arrivals[1].at - arrivals[0].at >= pause - 10);
  }
});

test("a denied range and the ceiling refuse a webhook, and stop one that was made before", async () => {
  const holder = await newcomer();
  const create = (json) => holder.request("POST", WEBHOOKS, { json });
  const local = await listen(() => assert.fail("a denied address was reached"));
  assertRefusal(await create({ url: `http://${local}/` }), 400, "bad_request", "--egress-allow");
  const earlier = await subscribe(holder, undefined, ["sandbox.deleted"]);
  await holder.call("PUT", `${OURS}/network-ceiling`, { json: { allow: ["other.example"] } });
  assertRefusal(await create({ url: earlier.url }), 400, "bad_request", "ceiling");
  await comeAndGo(holder);
  assert.match((await earlier.settled("failed")).error, /ceiling/);
  assert.deepEqual(earlier.arrivals, []);
});

test("bad requests are refused by name, and a project has only so many webhooks", async () => {
  const [holder, { url }] = [await newcomer(), receiver()];
  const create = (json) => holder.request("POST", WEBHOOKS, { json });
  for (const [json, named] of [
    [{ url: HOST }, "https://host/path"],
    [{ url: "file:///etc/passwd" }, "https://host/path"],
    [{ url: `https://user:password@${HOST}/` }, "password"],
    [{ url, types: [] }, "`types`"],
    [{ url, types: ["sandbox.made"] }, "sandbox.created"],
  ]) {
    assertRefusal(await create(json), 400, "bad_request", named);
  }
  for (let count = 0; count < 16; count++) await subscribe(holder);
  assertRefusal(await create({ url }), 400, "bad_request", "at most 16");
});

test("the command line makes, lists, inspects and deletes a webhook", async () => {
  const [holder, target] = [await newcomer(), receiver()];
  const cli = (...args) => holderOf(server, holder.token).cli("webhook", ...args);
  const made = await cli("create", target.url, "--type", "Sandbox.Created");
  const [id] = /hook_\w+/.exec(made.stderr);
  assert.match((await cli("list")).stdout, new RegExp(`${id} +${target.url} +sandbox.created`));
  await comeAndGo(holder);
  await until("the delivery", async () =>
    /sandbox\.created +delivered +1 .* 204/.test((await cli("deliveries", id)).stdout),
  );
  assert.equal(verified(target.arrivals[0], made.stdout.trim()).type, "sandbox.created");
  assert.equal((await cli("rm", id)).status, 0);
  assert.match((await cli("deliveries", id)).stderr, /There is no webhook/);
});
