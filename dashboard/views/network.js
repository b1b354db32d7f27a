// The connections and lookups that a session was allowed or denied, and the policy that decided.

import { get, route } from "../lib/api.js";
import { badge, empty, h, note, table } from "../lib/dom.js";
import { bytes, duration, time } from "../lib/format.js";
import { live } from "../lib/live.js";
import { choiceLinks, pager } from "../lib/place.js";

/** @import { ConnectionPage, ConnectionRecord, Place, Session, Tab } from "../lib/types.js" */

const PAGE_SIZE = 100;
const VERDICTS = { All: undefined, Allowed: "allowed", Denied: "denied" };
const HEADINGS = ["Time", "Verdict", "Kind", "Destination", "Rule", "Sent", "Received", "Lasted"];

/** @param {Tab} tab */
export async function networkTab({ place, session, signal }) {
  const { verdict, cursor } = place;
  const path = route`forkyard/v1/sessions/${session.id}/connections`;
  const load = () => get(path, { verdict, cursor, limit: String(PAGE_SIZE) }, signal);
  const verdicts = Object.entries(VERDICTS).map(([text, value]) => ({
    text,
    place: { ...place, verdict: value, cursor: undefined },
    current: value === verdict,
  }));
  return [
    h("div", { class: "bar" }, note(policyOf(session)), choiceLinks("filter", "Verdict", verdicts)),
    await live(signal, load, (page) => listing(place, page)),
  ];
}

/** @param {Session} session */
function policyOf({ networkPolicy = { mode: "allow-all" } }) {
  const { mode, allowedDomains = [], allowedCIDRs = [], deniedCIDRs = [] } = networkPolicy;
  if (mode !== "custom") return `The policy is ${mode}.`;
  const list = (/** @type {string} */ verb, /** @type {string[]} */ items) =>
    items.length > 0 && [` ${verb} `, items.map((item) => badge("tag", item))];
  return [
    "The policy is custom.",
    list("It allows", [...allowedDomains, ...allowedCIDRs]),
    list("It denies", deniedCIDRs),
  ];
}

/**
 * @param {Place} place
 * @param {ConnectionPage} page
 */
function listing(place, { connections, open, truncated, pagination }) {
  const rows = [
    ...connections.map((connection) => [...cells(connection), duration(connection.durationMs)]),
    ...open.slice(0, PAGE_SIZE).map((connection) => [...cells(connection), badge("running", "open")]),
  ];
  if (rows.length === 0) {
    const title = place.verdict === "denied" ? "Nothing was denied" : "No connections";
    return empty(
      title,
      "Each connection and lookup that the sandbox tries is listed here, with the rule that decided it.",
    );
  }
  return [
    table(HEADINGS, rows),
    open.length > PAGE_SIZE && note(`${open.length - PAGE_SIZE} more are open.`),
    truncated && note("The record reached its limit, so some are missing."),
    pager(place, pagination.next),
  ];
}

/** @param {ConnectionRecord} connection */
function cells({ at, verdict, protocol, host, address, port, rule, error, sentBytes, receivedBytes }) {
  return [
    time(at),
    badge(verdict),
    protocol === "dns" ? "lookup" : protocol.toUpperCase(),
    h("code", { class: "host", title: address }, host ?? address, port !== undefined && `:${port}`),
    [h("p", {}, rule), error && note(error)],
    sentBytes > 0 && bytes(sentBytes),
    receivedBytes > 0 && bytes(receivedBytes),
  ];
}
