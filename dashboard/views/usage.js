// What a session has used over time, and the processes that it has now.

import { get, route } from "../lib/api.js";
import { button, empty, h, note, table } from "../lib/dom.js";
import { bytes, duration, MIB } from "../lib/format.js";
import { later, live } from "../lib/live.js";
import { wake } from "./actions.js";
import { plot } from "./plot.js";

/** @import { Child, ProcessList, SandboxReply, Session, Tab, UsageSample } from "../lib/types.js" */

/** @param {Tab} tab */
export async function usageTab(tab) {
  const { session, signal } = tab;
  const history = () => get(route`forkyard/v1/sessions/${session.id}/usage`, {}, signal);
  return [
    await live(signal, history, ({ samples }) => plots(session, samples)),
    // A guest in trouble may not answer, and that is when the plots matter most.
    later(() =>
      live(
        signal,
        () => census(tab),
        (answer) => answer && [h("h2", { class: "section" }, "Processes"), censusView(tab, answer)],
      ),
    ),
  ];
}

/**
 * @param {Tab} tab
 * @returns {Promise<ProcessList | "paused" | undefined>}
 */
async function census({ sandbox: { name }, session: { id }, signal }) {
  /** @type {SandboxReply} */
  const { session } = await get(route`v2/sandboxes/${name}`, {}, signal);
  if (session.id !== id || session.status !== "running") return undefined;
  return session.pausedAt ? "paused" : get(route`forkyard/v1/sessions/${id}/processes`, {}, signal);
}

/**
 * @param {Tab} tab
 * @param {ProcessList | "paused"} answer
 * @returns {Child}
 */
function censusView(tab, answer) {
  if (answer !== "paused") return processes(answer);
  const offer = tab.user.role !== "read" && button("Resume", () => wake(tab.sandbox.name));
  return h("div", { class: "bar" }, note("The sandbox is paused, so it cannot list them."), offer);
}

/**
 * @param {Session} session
 * @param {UsageSample[]} samples
 */
function plots({ vcpus, memory }, samples) {
  if (samples.length < 2) return empty("Nothing to plot", "This session has not been measured twice.");
  const level = (/** @type {keyof UsageSample} */ field) =>
    samples.map((sample) => ({ at: sample.at, value: sample[field] }));
  /** A total's growth in each second holds for the whole time between two samples, hence two points. */
  const rate = (/** @type {keyof UsageSample} */ field) =>
    samples.slice(1).flatMap((sample, index) => {
      const before = samples[index];
      const value = (Math.max(sample[field] - before[field], 0) * 1000) / Math.max(sample.at - before.at, 1);
      return [before, sample].map(({ at }) => ({ at, value }));
    });
  const traffic = [
    { name: "in", points: rate("ingressBytes") },
    { name: "out", points: rate("egressBytes") },
  ];
  return h(
    "div",
    { class: "plots" },
    plot("CPU", [{ points: rate("cpuMs") }], (value) => `${Math.round(value / 10)}%`, vcpus * 1000),
    plot("Memory", [{ points: level("memoryBytes") }], bytes, memory * MIB),
    plot("Added to disk", [{ points: level("diskBytes") }], bytes),
    plot("Network", traffic, (value) => `${bytes(value)}/s`),
  );
}

/** @param {ProcessList} list */
function processes({ processes, truncated }) {
  const rows = processes.map(({ pid, user, state, cpuMs, memoryBytes, command }) => [
    String(pid),
    user,
    state,
    duration(cpuMs),
    bytes(memoryBytes),
    h("code", {}, command),
  ]);
  if (rows.length === 0) return note("Nothing is running.");
  return [
    table(["PID", "User", "State", "CPU time", "Memory", "Command"], rows),
    note("As the guest reports them.", truncated && " There are more, which use less memory."),
  ];
}
