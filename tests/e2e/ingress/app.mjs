// A web server for a sandbox to run, with good and bad manners: node app.mjs HOST PORT...

import { createHash } from "node:crypto";
import http from "node:http";
import { buffer } from "node:stream/consumers";

import { WebSocketServer } from "ws";

const [host, ...ports] = process.argv.slice(2);
const describe = ({ method, url, headers, socket }) => ({ method, url, headers, port: socket.localPort });
const polls = [];
let held = 0;

const ROUTES = {
  /** Says how many requests are being held. */
  held: (request, response) => response.end(String(held)),
  /** Reads nothing and never ends; with `?begin` it sends the headers and one chunk. */
  hold(request, response) {
    held += 1;
    response.on("close", () => (held -= 1));
    if (request.url.endsWith("?begin")) response.write("begun");
  },
  /** Sends for as long as it is read. */
  flood(request, response) {
    const piece = Buffer.alloc(64 << 10);
    response.on("drain", () => response.write(piece)).write(piece);
  },
  /** Sends each piece of the body back as it comes. */
  mirror(request, response) {
    response.flushHeaders();
    request.pipe(response);
  },
  hash: async (request, response) =>
    response.end(
      createHash("sha256")
        .update(await buffer(request))
        .digest("hex"),
    ),
  /** Sends the request's body as the whole response, framing and all. */
  raw: async (request) => request.socket.end(await buffer(request)),
  /** Sends the request's trailers back. */
  async trailers(request, response) {
    await buffer(request);
    response.writeHead(200, { trailer: request.headers.trailer }).addTrailers(request.trailers);
    response.end();
  },
  /** Answers once `release` is asked for; with `?begin` it sends the headers and one chunk at once. */
  poll(request, response) {
    polls.push(response);
    if (request.url.endsWith("?begin")) response.write("begun, ");
  },
  polls: (request, response) => response.end(String(polls.length)),
  release(request, response) {
    for (const waiting of [...polls.splice(0), response]) waiting.end("released");
  },
  refuse: (request, response) => response.writeHead(413, { connection: "close" }).end("too large"),
};

const echo = new WebSocketServer({ noServer: true });
for (const port of ports) {
  const server = http.createServer({ maxHeaderSize: 1 << 20 }, (request, response) => {
    const route = ROUTES[/\w*/y.exec(request.url.slice(1))[0]];
    return route ? route(request, response) : response.end(JSON.stringify(describe(request)));
  });
  server.on("upgrade", (request, socket, head) =>
    echo.handleUpgrade(request, socket, head, (client) => {
      client.send(JSON.stringify(describe(request)));
      client.on("message", (data, binary) => client.send(data, { binary }));
    }),
  );
  server.listen(Number(port), host);
}
