// Reading events and the audit log.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

import { OURS } from "./teams.mjs";

export async function eventsOf(holder, query) {
  return (await holder.call("GET", `${OURS}/events`, { query: { limit: 1000, ...query } })).events;
}

/** Every entry that the holder may see, oldest first. */
export async function auditOf(holder, query) {
  const { status, text } = await holder.request("GET", `${OURS}/audit/export`, { query });
  assert.equal(status, 200, text);
  return text.split("\n").filter(Boolean).map(JSON.parse);
}

/** Follows the events as a browser would. Gives `{events, lastId, ended, close}`, which fill as they come. */
export async function follow(holder, options) {
  const abort = new AbortController();
  const response = await holder.fetch("GET", `${OURS}/events/stream`, { ...options, signal: abort.signal });
  assert.equal(response.headers.get("content-type"), "text/event-stream");
  const follower = { events: [], close: () => abort.abort() };
  const read = async () => {
    let fields = {};
    for await (const line of createInterface({ input: Readable.fromWeb(response.body) })) {
      const [, name, value] = /^(\w+): (.*)/.exec(line) ?? [];
      if (name) fields[name] = value;
      if (line !== "") continue;
      follower.lastId = fields.id;
      if (fields.data) follower.events.push(JSON.parse(fields.data));
      fields = {};
    }
  };
  follower.ended = read().catch((error) => assert.match(error.name, /AbortError|TypeError/));
  return follower;
}

/** Lets a retention of one second pass. */
export function aSecondPasses() {
  return sleep(1100);
}
