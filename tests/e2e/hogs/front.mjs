// Hogs of the server's own connections, descriptors and memory.
//
// Each takes the holder of a key, and gives `{held, refusal, release}`: what it got, the reply that turned it
// away, and a function that closes its connections. Commands and sandboxes last until they are stopped.

import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { text } from "node:stream/consumers";

import WebSocket from "ws";

import { apiOf, times } from "../support/api.mjs";
import { until } from "../support/poll.mjs";

const SESSIONS = "/v2/sandboxes/sessions";
const MAX_JSON_BYTES = 4 << 20;
const AT_ONCE = 8;
const PRINT_AND_SLEEP = "echo; exec sleep 3600";

async function read(response) {
  const body = await text(response);
  const isJson = response.headers["content-type"]?.startsWith("application/json");
  return {
    status: response.statusCode,
    headers: response.headers,
    text: body,
    json: isJson && JSON.parse(body),
  };
}

/** Begins a request on a connection of its own. */
export function begin(holder, method, path, { headers, ...options } = {}) {
  headers = { authorization: `Bearer ${holder.token}`, connection: "keep-alive", ...headers };
  return http.request(holder.url + path, { method, headers, agent: false, ...options }).on("error", () => {});
}

/** Resolves to `{status, headers, text, json}`. */
export async function replyTo(request) {
  const [response] = await once(request, "response");
  return read(response);
}

/** `take` gives `{refusal}`, or else what it now holds, with `close` if there is a way to. */
async function untilRefused(take, most = Infinity) {
  const held = [];
  let refusal;
  while (!refusal && held.length < most) {
    for (const taken of await times(Math.min(AT_ONCE, most - held.length), take)) {
      if (taken.refusal) refusal = taken.refusal;
      else held.push(taken);
    }
  }
  return { held, refusal, release: () => held.forEach(({ close }) => close?.()) };
}

/** Keeps the response to a request open and unread. */
async function keepOpen(request) {
  const [response] = await once(request.end(), "response");
  const close = () => request.destroy();
  if (response.statusCode === 200) return { response: response.on("error", () => {}), close };
  return { refusal: await read(response).finally(close) };
}

const unlessRefused = (reply) => (reply.status === 200 ? reply.json : { refusal: reply });

/**
 * Connections that each send `opening` and no more. The server closes some: see each one's `socket.closed`.
 * With `inTurn` each few are answered before the next connect, so that the last are the last to fall idle.
 */
export function holdConnections({ url }, count, opening = "", { inTurn = false } = {}) {
  const { hostname, port } = new URL(url);
  const connect = async () => {
    const socket = net.connect(port, hostname).on("error", () => {});
    await once(socket, "connect");
    socket.resume().write(opening, "latin1");
    if (inTurn) await once(socket, "data");
    return { socket, close: () => socket.destroy() };
  };
  return untilRefused(connect, count);
}

/** Bodies of 4 MiB that lack their last byte. Each has a promise of its `reply`, and none waits for that. */
export function holdBodies(holder, count, { path = "/v2/sandboxes", chunked = false } = {}) {
  const spaces = Buffer.alloc(MAX_JSON_BYTES - 1, " ");
  const send = async () => {
    const headers = {
      "content-type": "application/json",
      ...(!chunked && { "content-length": MAX_JSON_BYTES }),
    };
    const request = begin(holder, "POST", path, { headers });
    const reply = replyTo(request).catch((error) => ({ error }));
    await Promise.race([reply, new Promise((resolve) => request.write(spaces, resolve))]);
    return { reply, socket: request.socket, close: () => request.destroy() };
  };
  return untilRefused(send, count);
}

/** Readers of a route that begins its response and does not end it. */
export function holdStreams(holder, path, most) {
  return untilRefused(() => keepOpen(begin(holder, "GET", path)), most);
}

/** Followers of one command's log. */
export async function holdFollowers(holder, sessionId, { most, shell = "bash" } = {}) {
  const { command } = await apiOf(holder).run(sessionId, { command: shell, args: ["-c", PRINT_AND_SLEEP] });
  return holdStreams(holder, `${SESSIONS}/${sessionId}/cmd/${command.id}/logs`, most);
}

/** Commands that have each written a line, and so have a spool file. */
export function holdCommands(holder, sessionId, most) {
  const command = { command: "bash", args: ["-c", PRINT_AND_SLEEP] };
  return untilRefused(async () => unlessRefused(await apiOf(holder).attempt.run(sessionId, command)), most);
}

export function holdSandboxes(holder, request, most) {
  return untilRefused(async () => unlessRefused(await apiOf(holder).attempt.create(request)), most);
}

/** Terminals in each of the sessions in turn. */
export async function holdTerminals(holder, sessionIds, most) {
  const tickets = await Promise.all(
    sessionIds.map((id) => holder.call("POST", `${SESSIONS}/${id}/interactive`)),
  );
  let opened = 0;
  const open = () =>
    new Promise((resolve, reject) => {
      const { url, token } = tickets[opened++ % tickets.length];
      const socket = new WebSocket(`${holder.url}${new URL(url).pathname}?token=${token}`).on(
        "error",
        reject,
      );
      socket.on("unexpected-response", (_, response) =>
        resolve(read(response).then((refusal) => ({ refusal }))),
      );
      socket.on("open", () => {
        socket.send(JSON.stringify({ type: "start", command: "sleep", args: ["3600"] }));
        resolve({ socket, close: () => socket.terminate() });
      });
    });
  return untilRefused(open, most);
}

/** Visitors of a preview's page, which must begin its response and not end it. `localAddress` is theirs. */
export function holdVisitors({ url }, page, { most, localAddress } = {}) {
  const { host, pathname } = new URL(page);
  const options = { headers: { host }, agent: false, localAddress };
  return untilRefused(() => keepOpen(http.request(url + pathname, options).on("error", () => {})), most);
}

/**
 * Connections from a sandbox to the gateway, which gives them 30 s to name a host. It dials nothing meanwhile.
 * Gives only how many were `held` when one was reset.
 */
export async function holdOutboundConnections(holder, sessionId) {
  const policy = { mode: "custom", allowedDomains: ["site.example"] };
  await holder.call("POST", `${SESSIONS}/${sessionId}/network-policy`, { json: policy });
  const script =
    "n=0; while { exec {fd}<>/dev/tcp/203.0.113.7/443; } 2>/dev/null; do ((++n)); done; echo $n; sleep 3600";
  const { command } = await apiOf(holder).run(sessionId, { command: "bash", args: ["-c", script] });
  const path = `/forkyard/v1/sessions/${sessionId}/commands/${command.id}/output`;
  const [, count] = await until("a connection to be reset", async () => {
    const reply = await holder.request("GET", path, { query: { follow: false } });
    return /"data":"(.+?)"/.exec(reply.text);
  });
  return { held: Number(atob(count)) };
}
