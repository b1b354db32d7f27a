// Three nodes, PostgreSQL and S3 behind a balancer. To a test it looks like one server.

import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { apiOf, times } from "../../e2e/support/api.mjs";
import { setAside } from "../../e2e/support/integrity.mjs";
import { untilEqual } from "../../e2e/support/poll.mjs";
import { E2E_ROOT } from "../../e2e/support/programs.mjs";
import { Server } from "../../e2e/support/server.mjs";
import { OURS } from "../../e2e/support/teams.mjs";
import { Postgres } from "../services/postgres.mjs";
import { S3 } from "../services/s3.mjs";
import { startBalancer } from "./balancer.mjs";
import { HUB, Machine } from "./network.mjs";
import { API_PORT, Node } from "./node.mjs";

const NODES = 3;

/** A cluster with no image and no node running yet, that lasts for the file or for one test. Only one can be open. */
export async function openCluster(settings, scope = test) {
  const cluster = new Cluster(fs.mkdtempSync(join(E2E_ROOT, "cluster-")), settings);
  scope.afterEach((context) => cluster.reportLog(context));
  scope.after(async () => {
    await cluster.dispose();
    fs.rmSync(cluster.home, { recursive: true });
  });
  await cluster.open();
  return cluster;
}

export class Cluster extends Server {
  nodes = [];
  #balancer;
  #bindings = [];
  #wasReset = false;

  /** The first time, it imports the default image and has every node fetch it. */
  static async resetRecords(home) {
    const cluster = new Cluster(home);
    const copy = (from, to) => cluster.postgres.query(`CREATE DATABASE ${to} TEMPLATE ${from}`, "postgres");
    try {
      if (fs.existsSync(join(home, "imported"))) {
        await cluster.postgres.start();
        await cluster.postgres.query("DROP DATABASE forkyard", "postgres");
        return await copy("first", "forkyard OWNER forkyard");
      }
      await cluster.start();
      await cluster.importDefaultImageOnce();
      for (const node of cluster.nodes) await apiOf(node).create({ persistent: false });
      await cluster.deleteSandboxes();
      for (const node of cluster.nodes) await node.down();
      await copy("forkyard", "first");
    } finally {
      await cluster.dispose();
    }
  }

  constructor(home, settings) {
    super(home, settings);
    this.size = settings?.size ?? NODES;
    this.postgres = new Postgres(join(home, "postgres"), HUB);
    this.s3 = new S3(join(home, "s3"), HUB);
    this.keyFile = join(home, "cluster-key");
    fs.writeFileSync(this.keyFile, "a key that only these tests' nodes share\n");
  }

  get port() {
    return this.#balancer.address().port;
  }

  get running() {
    return this.nodes.some((node) => node.running);
  }

  get log() {
    return this.nodes.map((node) => node.log).join("");
  }

  /** The flags that name the cluster. */
  get access() {
    return [
      ...["--database-url", this.postgres.url, "--cluster-key", this.keyFile],
      ...["--bucket", this.s3.bucket, "--s3-endpoint", this.s3.endpoint],
    ];
  }

  bindPrivately(path, content) {
    const source = join(this.home, "bound");
    fs.writeFileSync(source, content, { mode: 0o644 });
    this.#bindings.push(`mount --bind ${source} ${path}`);
  }

  /** Starts all but the nodes. */
  async open() {
    const isNew = !fs.existsSync(join(this.home, "postgres"));
    await Promise.all([isNew ? this.postgres.create() : this.postgres.start(), this.s3.start()]);
    // `resetRecords` has put a copy of the first database in its place.
    this.#wasReset = !isNew;
    if (!isNew) this.env = { FORKYARD_ADOPT_BUCKET: await this.s3.read("generation"), ...this.env };
    this.#balancer = await startBalancer(() =>
      this.nodes.flatMap(({ inService, machine }) =>
        inService ? { host: machine.address, port: API_PORT } : [],
      ),
    );
    this.url = `http://127.0.0.1:${this.port}`;
    this.nodes = await times(this.size, async (number) => {
      const machine = await Machine.start(`node-${number}`);
      for (const binding of this.#bindings) await machine.run(binding);
      return new Node(join(this.home, `node-${number}`), machine, this);
    });
  }

  /** Starts the nodes that are not running, and waits until they are the only members. */
  async start() {
    if (!this.#balancer) await this.open();
    await Promise.all(this.nodes.map((node) => node.running || node.start()));
    const [{ token, teamId, projectId }] = this.nodes;
    Object.assign(this, { token, teamId, projectId });
    await untilEqual(() => this.states(), Object.fromEntries(this.nodes.map(({ id }) => [id, "ready"])));
    if (this.#wasReset) await this.#removeSetAside();
  }

  /** What the last file left, of which the restored database knows nothing. */
  async #removeSetAside() {
    this.#wasReset = false;
    for (const node of this.nodes) {
      for (const id of await setAside(node)) await node.call("DELETE", `${OURS}/pool/volumes/${id}`);
    }
  }

  /** Each member's state, by its id. */
  async states() {
    const { nodes } = await this.call("GET", "/forkyard/v1/nodes");
    return Object.fromEntries(nodes.map(({ id, state }) => [id, state]));
  }

  nodeOf(session) {
    return this.nodes.find(({ id }) => id === session.nodeId);
  }

  async kill(signal) {
    return Math.max(...(await Promise.all(this.nodes.map((node) => node.kill(signal)))));
  }

  async dispose() {
    await Promise.all(this.nodes.map((node) => node.dispose()));
    this.#balancer?.close();
    await Promise.all([this.postgres.crash(), this.s3.crash()]);
  }

  reportLog(context) {
    for (const node of this.nodes) node.reportLog(context);
  }
}
