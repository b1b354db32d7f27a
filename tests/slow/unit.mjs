// The server of the installed package, as its systemd unit runs it. For the emulated machine only.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { isAlive } from "../e2e/support/host.mjs";
import { until, untilEqual } from "../e2e/support/poll.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { Server } from "../e2e/support/server.mjs";
import "./emulated.mjs";

export const BINARY = "/usr/bin/forkyard";
export const SETTINGS = "/etc/forkyard/server.toml";
export const DEFAULT_DATA = "/var/lib/forkyard";
export const DEFAULT_URL = "http://127.0.0.1:7440";

/** An emulated processor that polled any faster would do little else. */
const PAUSE_MS = 500;

export async function unitProperty(name) {
  return (await succeed(["systemctl", "show", "--value", `--property=${name}`, "forkyard"])).trim();
}

export function untilServing() {
  return until("the unit to answer", async () => {
    await sleep(PAUSE_MS);
    return (await fetch(`${DEFAULT_URL}/healthz`).catch(() => undefined))?.ok;
  });
}

/** Everything on the machine that could be Forkyard's. */
export async function holdings() {
  const list = async (...command) => (await succeed(command)).split("\n").filter(Boolean);
  return {
    units: await list("systemctl", "list-units", "--no-legend", "forkyard*"),
    cgroups: await list("find", "/sys/fs/cgroup", "-ignore_readdir_race", "-name", "forkyard*", "-prune"),
    loopDevices: await list("losetup", "--all"),
  };
}

export function assertNothingHeld() {
  return untilEqual(holdings, { units: [], cgroups: [], loopDevices: [] });
}

/** The settings file that says the same as `flags`, each of which is followed by its value. */
function settingsFrom(flags) {
  const names = new Set(flags.filter((flag) => flag.startsWith("--")));
  const lines = [...names].map((name) => {
    const values = flags.filter((_, index) => flags[index - 1] === name);
    return `${name.slice(2)} = ${JSON.stringify(values.length === 1 ? values[0] : values)}\n`;
  });
  return lines.join("");
}

/** Stands in for a server that the tests would otherwise run as their own child. */
export class Unit extends Server {
  url = DEFAULT_URL;
  #pid;

  get pid() {
    return this.#pid;
  }

  get port() {
    return Number(new URL(this.url).port);
  }

  get running() {
    return isAlive(this.#pid);
  }

  get log() {
    return execFileSync("journalctl", ["--unit=forkyard", "--output=cat"], { encoding: "utf8" });
  }

  /** Spares the tests that pass the reading of the journal. */
  reportLog(context) {
    if (!context.passed) super.reportLog(context);
  }

  /** The whole machine is the tests' own. */
  bindPrivately(path, content) {
    fs.writeFileSync(path, content);
  }

  async start() {
    const inAdvance = process.env.FORKYARD_PREPARED === "0" ? ["--prepared", "--standbys"] : [];
    const prepared = inAdvance.filter((name) => !this.flags.includes(name)).flatMap((name) => [name, "0"]);
    fs.writeFileSync(SETTINGS, settingsFrom(["--data-dir", this.dataDir, ...prepared, ...this.flags]));
    const variables = Object.entries(this.env).map((pair) => pair.join("="));
    if (variables.length > 0) await succeed(["systemctl", "set-environment", ...variables]);
    await succeed(["systemctl", "start", "forkyard"]);
    if (variables.length > 0) await succeed(["systemctl", "unset-environment", ...variables]);
    await this.attach();
  }

  /** Waits for the server that systemd has started, and takes it as this one. */
  async attach() {
    await untilServing();
    this.#pid = Number(await unitProperty("MainPID"));
    this.readFirstKey();
  }

  async kill(signal = "SIGTERM") {
    process.kill(this.#pid, signal);
    await until("the server to end", () => !this.running);
    // Otherwise systemd would replace a server that was killed.
    await succeed(["systemctl", "stop", "forkyard"]);
    return signal === "SIGKILL" ? null : Number(await unitProperty("ExecMainStatus"));
  }

  async down() {
    await succeed([this.binary, "down", "--data-dir", this.dataDir]);
    await until("the unit to end", async () => (await unitProperty("MainPID")) === "0");
  }
}
