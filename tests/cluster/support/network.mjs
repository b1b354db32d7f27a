// A bridge in the test's network namespace, and machines on it that are namespaces of their own.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";

import { succeed } from "../../e2e/support/programs.mjs";

assert.ok(process.env.E2E_OFFLINE, "these tests must run in a network namespace with no way out");

/** The test's own address on the bridge. */
export const HUB = "198.51.100.1";

const script = (text, prefix = []) => succeed([...prefix, "sh", "-ec", text]);

await script(`ip link add hub type bridge; ip address add ${HUB}/24 dev hub; ip link set hub up`);
let machines = 1;

export class Machine {
  static async start(name) {
    const number = ++machines;
    const command = ["--net", "--mount", "--uts", "sh", "-c", `hostname ${name} && echo && exec cat`];
    const holder = spawn("unshare", command, { stdio: ["pipe", "pipe", "inherit"] });
    await once(holder.stdout, "data");
    const machine = new Machine(holder, `198.51.100.${number}`);
    await script(`ip link add port${number} master hub up type veth peer name eth0 netns ${holder.pid}`);
    await machine.run(`ip link set lo up; ip link set eth0 up
      ip address add ${machine.address}/24 dev eth0; ip route add default via ${HUB}`);
    return machine;
  }

  constructor(holder, address) {
    this.holder = holder;
    this.address = address;
    this.prefix = ["nsenter", "--target", `${holder.pid}`, "--net", "--mount", "--uts"];
  }

  run(text) {
    return script(text, this.prefix);
  }

  /** Drops, without a word to either side, every packet to or from these TCP ports. */
  cut(...ports) {
    const rules = ["sport", "dport"].map((side) => `tcp ${side} { ${ports.join(", ")} } drop;`).join(" ");
    const chain = (hook) => `chain ${hook} { type filter hook ${hook} priority 0; ${rules} };`;
    return this.run(`nft 'table ip cut { ${chain("input")} ${chain("output")} }'`);
  }

  heal() {
    return this.run("nft flush ruleset");
  }

  end() {
    this.holder.kill();
  }
}
