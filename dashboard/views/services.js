// The commands that a sandbox keeps running, each with a link to its latest run in the timeline.

import { get, route } from "../lib/api.js";
import { badge, empty, h, table } from "../lib/dom.js";
import { commandLine } from "../lib/format.js";
import { live } from "../lib/live.js";
import { hrefOf } from "../lib/place.js";

/** @import { SandboxRecord, SandboxReply, Service, Tab } from "../lib/types.js" */

const HEADINGS = ["Name", "State", "Port", "Restarts", "Command", "Latest run"];

/** @param {Tab} tab */
export function servicesTab({ sandbox: { name }, signal }) {
  /** @returns {Promise<[SandboxReply, { services: Service[] }]>} */
  const load = () =>
    Promise.all([
      get(route`v2/sandboxes/${name}`, {}, signal),
      get(route`forkyard/v1/sandboxes/${name}/services`, {}, signal),
    ]);
  return live(signal, load, ([{ sandbox }, { services }]) =>
    services.length > 0
      ? table(
          HEADINGS,
          services.map((service) => row(sandbox, service)),
        )
      : empty(
          "No services",
          "A service starts with its sandbox, and again if it dies. Add one with an SDK or ",
          h("code", {}, "forkyard service set"),
          ".",
        ),
  );
}

/**
 * @param {SandboxRecord} sandbox
 * @param {Service} service
 */
function row(sandbox, { name, state, port, restarts, command, args, commandId }) {
  const href = hrefOf({ sandbox: sandbox.name, tab: "timeline", command: commandId });
  return [
    h("strong", {}, name),
    badge(sandbox.pausedAt && state === "running" ? "paused" : state),
    port?.toString(),
    String(restarts),
    h("code", {}, commandLine(command, args)),
    // The id keeps the focus on it when a restart changes its address.
    commandId && h("a", { href, id: `service-${name}`, "aria-label": `Output of ${name}` }, "Output"),
  ];
}
