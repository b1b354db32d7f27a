// What a session has used over time, and the processes that it has now.

import { get, route } from "../lib/api.js";
import { empty, h, note, table } from "../lib/dom.js";
import { bytes, duration, MIB } from "../lib/format.js";
import { later, live } from "../lib/live.js";
import { plot } from "./plot.js";

/** @import { ProcessList, Session, Tab, UsageSample } from "../lib/types.js" */

/** @param {Tab} tab */
export async function usageTab({ session, signal }) {
  const { id } = session;
  const history = () => get(route`forkyard/v1/sessions/${id}/usage`, {}, signal);
  const census = async () => {
    const now = await get(route`v2/sandboxes/sessions/${id}`, {}, signal);
    return now.session.status === "running" && get(route`forkyard/v1/sessions/${id}/processes`, {}, signal);
  };
  return [
    await live(signal, history, ({ samples }) => plots(session, samples)),
    // A guest in trouble may not answer, and that is when the plots matter most.
    later(() =>
      live(signal, census, (list) => list && [h("h2", { class: "section" }, "Processes"), processes(list)]),
    ),
  ];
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
