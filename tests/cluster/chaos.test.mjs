// Under load, a node dies, another is cut off, and PostgreSQL and S3 crash. The cluster keeps its promises.
//
// The sandboxes report to a witness outside the cluster, so what ran, and when, is not the cluster's own word.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { apiOf, times } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { POSTGRES_PORT } from "./services/postgres.mjs";
import { S3_PORT } from "./services/s3.mjs";
import { HUB } from "./support/network.mjs";
import { LINK_PORT } from "./support/node.mjs";
import {
  SMALL,
  createDrive,
  fileInSnapshot,
  run,
  startSmallCluster,
  stopSafely,
  waited,
} from "./support/small.mjs";

const WORKERS = 8;
/** Each drive is fought over by two workers. The rest have none. */
const DRIVES = 2;
const ROUNDS_BETWEEN_FAULTS = 3;

/** Each command's report, in order of arrival: `{token, session, sandbox, drive}`. */
const reports = [];
const witness = http.createServer((request, response) => {
  reports.push(Object.fromEntries(new URL(request.url, "http://witness").searchParams));
  response.end();
});
await once(witness.listen(8080, HUB), "listening");

const cluster = await startSmallCluster(["--egress-allow", `${HUB}/32`, "--lease", "15s"]);
const api = apiOf(cluster);
const refusals = new Map();

/** As a client does, it repeats a call after a 5xx or a lost connection. Gives the first other reply. */
function persist(call, isFinal = ({ status }) => status < 500) {
  return until("a call to be answered", async () => {
    const reply = await call().catch((error) => (assert.match(error.message, /fetch failed|terminated/), {}));
    const kind = [reply.status ?? "cut", reply.json?.error?.code].join(" ").trim();
    if (reply.status !== 200) refusals.set(kind, (refusals.get(kind) ?? 0) + 1);
    return isFinal(reply) ? reply : sleep(200);
  });
}

class Worker {
  rounds = 0;
  /** Each snapshot that was reported safe, with the token that was last written before it. */
  safe = [];
  /** The tokens that were written to the drive before a stop that gave a snapshot. */
  onDrive = [];

  constructor(number) {
    this.name = `worker-${number}`;
    this.hasKeys = number % 2 === 0;
    this.drive = number < 2 * DRIVES ? `drive-${number % DRIVES}` : "";
  }

  async create() {
    const mounts = this.drive ? { "/data": { drive: this.drive } } : {};
    const { session } = await api.create({ ...SMALL, name: this.name, mounts });
    await run(cluster, session, "mkdir -p /data; touch /log");
    await stopSafely(cluster, session);
  }

  /** Two callers ask at once, as when two requests find a sandbox stopped. */
  resume() {
    return until(`${this.name} to resume`, async () => {
      const replies = await times(2, () => persist(() => api.attempt.resume(this.name)));
      return replies.find(({ status }) => status === 200)?.json.session ?? sleep(200 * Math.random());
    });
  }

  /** As the SDKs do, it runs the command in a new session if that has stopped. Gives the session and the log. */
  async run(token) {
    for (;;) {
      const session = await this.resume();
      const report = (token) =>
        `wget -qO- 'http://${HUB}:8080/?token=${token}&session=${session.id}&sandbox=${this.name}&drive=${this.drive}'`;
      const script = `${report(token)}; echo ${token} | tee -a /data/log >>/log; cat /log
        while ${report("")}; sleep 0.2; do :; done >/dev/null 2>&1 &`;
      const keyed = apiOf(cluster, { "idempotency-key": randomUUID() });
      // With no key, only a node's own 503 says that the command did not run.
      const { status, text, json } = await (this.hasKeys
        ? persist(() => keyed.attempt.run(session.id, waited(script)))
        : persist(
            () => api.attempt.run(session.id, waited(script)),
            ({ status }) => status !== 503,
          ));
      if (status === 200) return { session, log: text.includes('"exitCode":0') ? text : undefined };
      if (!/^sandbox_stopp/.test(json?.error?.code)) {
        assert.ok(!this.hasKeys, `a command with a key got ${status}: ${text}`);
        return { session };
      }
    }
  }

  async round() {
    const token = randomUUID();
    const { session, log } = await this.run(token);
    const last = this.safe.at(-1);
    if (log && last) assert.ok(log.includes(last.token), `${this.name} went back before ${last.id}`);
    await sleep(500 * Math.random());

    const { snapshot } = (await persist(() => api.attempt.stop(session.id))).json;
    this.rounds++;
    if (!snapshot || !log) return;
    if (this.drive) this.onDrive.push(token);
    await sleep(300 * Math.random());
    const { json } = await persist(() => api.attempt.getSnapshot(snapshot.id));
    if (json.snapshot.safe) this.safe.push({ id: snapshot.id, token });
  }
}

/** Once a session of a sandbox, or a drive's writer, has been followed by another, it is never heard again. */
function assertOneAtATime(owner) {
  for (const [name, own] of Map.groupBy(reports, (report) => report[owner])) {
    const turns = own.map(({ session }) => session).filter((session, at, all) => session !== all[at - 1]);
    if (name) assert.deepEqual(turns, [...new Set(turns)], `${name} had two writers`);
  }
}

test("no safe snapshot is lost, nothing has two writers, no command runs twice, and errors can be retried", async (context) => {
  await times(DRIVES, (number) => createDrive(cluster, `drive-${number}`));
  const workers = Array.from({ length: WORKERS }, (_, number) => new Worker(number));
  for (const worker of workers) await worker.create();

  let isOver = false;
  const load = Promise.all(
    workers.map(async (worker) => {
      while (!isOver) await worker.round();
    }),
  );
  const progress = (some = workers, rounds = ROUNDS_BETWEEN_FAULTS) => {
    const targets = some.map((worker) => worker.rounds + rounds);
    return Promise.race([load, until("progress", () => some.every((it, at) => it.rounds >= targets[at]))]);
  };
  /** The node of a session that has just run a command. */
  const busyNode = () =>
    until("a busy node", async () => {
      const { session } = (await persist(() => api.attempt.session(reports.at(-1).session))).json;
      return session.status === "running" && cluster.nodeOf(session);
    });
  const faults = {
    async kill() {
      await (await busyNode()).destroy();
      await progress();
    },
    async partition() {
      const node = await busyNode();
      await node.machine.cut(POSTGRES_PORT, S3_PORT, LINK_PORT);
      assert.equal(await node.ended(), 1);
      await progress();
      await node.machine.heal();
    },
    async postgres() {
      await cluster.postgres.crash();
      await cluster.postgres.start();
    },
    async s3() {
      await cluster.s3.crash();
      await sleep(20_000);
      await cluster.s3.start();
    },
  };
  try {
    await progress();
    for (const fault of Object.values(faults)) {
      await fault();
      await cluster.start();
      await progress();
    }
  } finally {
    isOver = true;
  }
  await load;

  const tokens = reports.map(({ token }) => token).filter(Boolean);
  assert.deepEqual(tokens, [...new Set(tokens)]);
  assertOneAtATime("sandbox");
  assertOneAtATime("drive");
  // Clients resume after a 410 or `sandbox_stopping`, and the 409 is the fight over a drive.
  const allowed =
    /^(cut|502|503 unavailable|410 sandbox_stopped|422 sandbox_(stopping|unresponsive)|409 drive_attached)$/;
  for (const kind of refusals.keys()) assert.match(kind, allowed);
  assert.ok(refusals.has("503 unavailable"));

  // From here on, all that is read comes from the bucket.
  for (const node of cluster.nodes) await node.destroy();
  await cluster.start();
  for (const { name, safe, drive, onDrive } of workers) {
    assert.ok(safe.length > 0, `${name} has no safe snapshot`);
    for (const { id, token } of safe)
      assert.ok((await fileInSnapshot(cluster, { id }, "/log")).includes(token));
    if (!drive) continue;
    const { session } = await api.create({ ...SMALL, mounts: { "/data": { drive, mode: "snapshot" } } });
    const log = await run(cluster, session, "cat /data/log");
    assert.deepEqual(
      onDrive.filter((token) => !log.includes(token)),
      [],
    );
  }
  const safe = workers.flatMap((worker) => worker.safe).length;
  context.diagnostic(
    `${tokens.length} commands, ${safe} safe snapshots, refusals: ${[...refusals].join("; ")}`,
  );
});
