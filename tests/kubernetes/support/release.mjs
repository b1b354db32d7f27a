// Kubernetes, PostgreSQL and S3 for a whole file, and the chart's release among them.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Postgres } from "../../cluster/services/postgres.mjs";
import { S3 } from "../../cluster/services/s3.mjs";
import { REPOSITORY } from "../../e2e/support/programs.mjs";
import { ControlPlane, HOST } from "./control-plane.mjs";

export const CHART = join(REPOSITORY, "deploy/helm/forkyard");

const TIMEOUT_MS = 600_000;

/** As `until`, but seldom, since each look runs kubectl. */
export async function eventually(what, check) {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(1000)) {
    const value = await check();
    if (value) return value;
  }
  throw new Error(`gave up waiting for ${what}`);
}

export class Release {
  kubernetes = new ControlPlane();
  #postgres = new Postgres(join(this.kubernetes.directory, "postgres"), HOST);
  #s3 = new S3(join(this.kubernetes.directory, "s3"), HOST);
  /** The values that every release needs. */
  values = {
    image: { repository: "localhost/forkyard" },
    publicUrl: "https://forkyard.example.com",
    secretName: "cluster",
    bucket: { url: this.#s3.bucket, endpoint: this.#s3.endpoint, region: "us-east-1", secretName: "bucket" },
  };
  secrets = {
    cluster: { "database-url": this.#postgres.url, "cluster-key": randomBytes(32).toString("hex") },
    bucket: this.#s3.env,
  };

  async startServices() {
    await this.kubernetes.start();
    await Promise.all([this.#postgres.create(), this.#s3.start()]);
    for (const [name, stringData] of Object.entries(this.secrets)) {
      await this.kubernetes.create({ apiVersion: "v1", kind: "Secret", metadata: { name }, stringData });
    }
  }

  async stopServices() {
    await Promise.all([this.#postgres.crash(), this.#s3.crash()]);
    await this.kubernetes.stop();
  }

  /** Installs or upgrades, with `values` over the needed ones. Gives `{status, stdout, stderr}`. */
  attempt(values = {}) {
    const files = [this.values, values].flatMap((layer) => ["--values", this.kubernetes.file(layer)]);
    return this.kubernetes.helm("upgrade", "--install", "--reset-values", "forkyard", CHART, ...files);
  }

  /** Gives what Helm printed. A warning from the API server is a failure too. */
  async apply(values) {
    const { status, stdout, stderr } = await this.attempt(values);
    assert.deepEqual({ status, stderr }, { status: 0, stderr: "" });
    return stdout;
  }

  async uninstall() {
    const { status, stderr } = await this.kubernetes.helm("uninstall", "forkyard");
    assert.equal(status, 0, stderr);
  }

  /** The pods that are not being deleted. */
  async pods() {
    return (await this.kubernetes.get("pods")).filter((pod) => !pod.metadata.deletionTimestamp);
  }
}
