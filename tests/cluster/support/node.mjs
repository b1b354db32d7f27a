// One node of a cluster, on a machine of its own.

import fs from "node:fs";
import { join } from "node:path";

import { execute, succeed } from "../../e2e/support/programs.mjs";
import { Server } from "../../e2e/support/server.mjs";

export const [API_PORT, LINK_PORT, METRICS_PORT] = [7440, 7441, 9464];

export class Node extends Server {
  /** Whether the balancer sends it requests. */
  inService = false;

  constructor(home, machine, cluster) {
    super(home, { env: { ...cluster.s3.env, ...cluster.env } });
    this.cluster = cluster;
    this.machine = machine;
    this.prefix = machine.prefix;
  }

  get id() {
    return fs.readFileSync(join(this.dataDir, "server/node"), "utf8").trim();
  }

  get settings() {
    const { access, url, port, flags } = this.cluster;
    const at = (port) => `${this.machine.address}:${port}`;
    return [
      ...["--data-dir", this.dataDir, "--listen", at(API_PORT), "--cluster-listen", at(LINK_PORT)],
      ...["--metrics-listen", at(METRICS_PORT)],
      ...[
        "--public-url",
        url,
        "--preview-domain",
        `http://localhost:${port}`,
        ...access,
        ...flags,
        ...this.flags,
      ],
    ];
  }

  async start() {
    await super.start(this.settings);
    this.inService = true;
    this.ended().then(() => (this.inService = false));
  }

  /** By default as for a restart, which does not drain it. */
  kill(signal = "SIGUSR1") {
    return super.kill(signal);
  }

  /** Runs a command with the node's settings, to its end. `change` is applied to each of them. */
  attempt(command, change = (flag) => flag) {
    return execute([...this.prefix, this.binary, command, ...this.settings.map(change)], { env: this.env });
  }

  /** Hands its sandboxes over, and leaves the cluster. */
  async down() {
    await succeed([...this.prefix, this.binary, "down", ...this.settings], { env: this.env });
  }

  /** Ends the server and its sandboxes, with nothing saved. */
  async abandon() {
    if (this.running) await this.kill("SIGKILL");
    if (fs.existsSync(join(this.dataDir, "keeper"))) await super.down("--abandon");
  }

  /** As when a machine is lost for good. Starting it again makes a new node. */
  async destroy() {
    await this.abandon();
    fs.rmSync(this.dataDir, { recursive: true, force: true });
  }

  async dispose() {
    await this.abandon().finally(() => this.machine.end());
  }
}
