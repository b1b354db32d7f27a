// A visitor of previews for whom every name resolves to the loopback address.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import WebSocket from "ws";

const lookup = (name, options, done) => done(null, [{ address: "127.0.0.1", family: 4 }]);

/** Begins a request on a connection of its own, and leaves its body to the caller. */
export function begin(url, options) {
  const request = (url.startsWith("https:") ? https : http).request(url, {
    lookup,
    agent: false,
    ...options,
  });
  return request.on("error", () => {});
}

/** Gives `{status, headers, text}`. */
export async function visit(url, { body, ...options } = {}) {
  const request = begin(url, { method: body === undefined ? "GET" : "POST", ...options });
  const [response] = await once(request.end(body), "response");
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

/** The request as the app saw it. */
export async function seenBy(url, options) {
  const reply = await visit(url, options);
  assert.equal(reply.status, 200, reply.text);
  return JSON.parse(reply.text);
}

/** Gives the open socket, and `next`, which resolves to each message in turn as `[data, isBinary]`. */
export async function connect(url, options) {
  const socket = new WebSocket(url, { lookup, ...options });
  const messages = on(socket, "message");
  const closed = new Promise((resolve) => socket.on("close", resolve));
  await once(socket, "open");
  return { socket, closed, next: async () => (await messages.next()).value };
}

export function assertProblem(reply, status, code) {
  assert.deepEqual([reply.status, reply.headers["x-vercel-error"]], [status, code], reply.text);
  assert.ok(reply.text.includes(code));
}

/** Plain requests and WebSockets reach the app with the same host and an untouched query, twice over. */
export async function assertEchoes(origin) {
  const target = "/socket?value=a%20b%2Fc%26d+e&empty=&%C3%A9";
  const plain = await seenBy(origin + target);
  assert.deepEqual([plain.headers.host, plain.url], [new URL(origin).host, target]);
  for (const round of ["first", "again"]) {
    const { socket, closed, next } = await connect(origin + target);
    const upgraded = JSON.parse((await next())[0]);
    assert.deepEqual([upgraded.headers.host, upgraded.url], [plain.headers.host, target]);
    const bytes = Buffer.alloc(300_000, Buffer.from([0, 255, 13, 10, 128]));
    socket.send(`${round} é`);
    socket.send(bytes);
    assert.deepEqual(await next(), [Buffer.from(`${round} é`), false]);
    assert.deepEqual(await next(), [bytes, true]);
    socket.close(1000);
    assert.equal(await closed, 1000);
  }
}
