// The program behind `startInternet`: every outside host, in a network namespace of its own.

import dgram from "node:dgram";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";

import { answerGit } from "./git.mjs";
import { CREDENTIALS, ECHO_PORT, OUTSIDE, SERVER, SITES } from "./internet.mjs";
import { serveNames } from "./name-server.mjs";

const record = (arrival) => fs.appendFileSync("arrivals", `${arrival}\n`);

function lookUp(name) {
  record(`dns ${name}`);
  if (name === "missing.example") return undefined;
  if (name === "server.example") return [SERVER];
  if (name === "loopback.example") return ["127.0.0.1"];
  if (name === "mapped.example") return [`::ffff:${SERVER}`];
  if (/(^|\.)site\.example$/.test(name)) return [SITES];
  if (name === "many.example") return Array.from({ length: 100 }, (_, last) => `198.51.100.${last}`);
  return [OUTSIDE];
}

/** Sends everything back, and says goodbye once the client has finished. */
function echo(socket) {
  record("tcp");
  socket.on("error", () => {});
  socket.on("end", () => socket.end("bye"));
  socket.pipe(socket, { end: false });
}

async function serveGit(request, response, url) {
  const expected = `Basic ${btoa(`${CREDENTIALS.username}:${CREDENTIALS.password}`)}`;
  if (url.pathname.startsWith("/private") && request.headers.authorization !== expected) {
    return response.writeHead(401, { "www-authenticate": "Basic" }).end();
  }
  const { status, headers, body } = await answerGit(process.cwd(), request);
  response.writeHead(status, headers).end(body);
}

/** Serves files and repositories. `?redirect=` sends the client on, `?cut` stops halfway, and `?stall` waits there. */
function serveWeb(request, response) {
  const url = new URL(request.url, "http://any");
  const file = `.${url.pathname}`;
  if (url.searchParams.has("redirect")) {
    const location = url.searchParams.get("redirect") || request.url;
    return response.writeHead(302, { location }).end();
  }
  if (url.pathname.includes(".git/")) return serveGit(request, response, url);
  if (!fs.existsSync(file)) return response.writeHead(404).end();
  const content = fs.readFileSync(file);
  response.writeHead(200, { "content-length": content.length });
  if (url.searchParams.has("stall")) {
    return response.write(content.subarray(0, content.length / 2), () => fs.writeFileSync("stalled", ""));
  }
  if (!url.searchParams.has("cut")) return response.end(content);
  response.write(content.subarray(0, content.length / 2), () => response.destroy());
}

const udpEcho = dgram.createSocket("udp4", (payload, from) => {
  record("udp");
  udpEcho.send(payload, from.port, from.address);
});
const tls = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("certificate.pem") };
const sockets = [
  net.createServer({ allowHalfOpen: true }, echo).listen({ host: OUTSIDE, port: ECHO_PORT, backlog: 4096 }),
  udpEcho.bind(ECHO_PORT, OUTSIDE),
  http.createServer(serveWeb).listen(80, OUTSIDE),
  https.createServer(tls, serveWeb).listen(443, OUTSIDE),
  ...serveNames(lookUp),
];
await Promise.all(sockets.map((socket) => once(socket, "listening")));

// A socket stays in this namespace when it is handed to the test's process.
process.on("message", (port) => {
  const listener = net.createServer().listen({ host: SITES, port, backlog: 4096 }, () => {
    process.send(port, listener, () => listener.close());
  });
});
console.log("ready");
