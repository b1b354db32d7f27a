// What a session has used over time, and the processes that it has now.

import { get, route } from "../lib/api.js";
import { button, empty, fill, h, note, table } from "../lib/dom.js";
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
        () => census(tab, false),
        (answer) => answer && [h("h2", { class: "section" }, "Processes"), censusView(tab, answer)],
      ),
    ),
  ];
}

/**
 * Listing processes wakes a sandbox and puts off its idle pause. This never does the first, and does the second
 * only if the user asked.
 *
 * @param {Tab} tab
 * @param {boolean} asked
 * @returns {Promise<ProcessList | "paused" | "unasked" | undefined>}
 */
async function census({ sandbox: { name }, session: { id }, signal }, asked) {
  /** @type {SandboxReply} */
  const { sandbox, session } = await get(route`v2/sandboxes/${name}`, {}, signal);
  if (session.id !== id || session.status !== "running") return undefined;
  if (session.pausedAt) return "paused";
  if (sandbox.idlePause && !asked) return "unasked";
  return get(route`forkyard/v1/sessions/${id}/processes`, {}, signal);
}

/**
 * @param {Tab} tab
 * @param {Awaited<ReturnType<typeof census>>} answer
 * @returns {Child}
 */
function censusView(tab, answer) {
  if (answer === "paused") {
    const offer = tab.user.role !== "read" && button("Resume", () => wake(tab.sandbox.name));
    return h("div", { class: "bar" }, note("The sandbox is paused, and listing them would wake it."), offer);
  }
  if (answer !== "unasked") return answer && processes(answer);
  const list = h("div");
  const ask = () =>
    fill(
      list,
      later(async () => censusView(tab, await census(tab, true))),
    );
  const reason = note("Listing them counts as use, which puts off the sandbox's idle pause.");
  return [h("div", { class: "bar" }, reason, button("List processes", ask)), list];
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
