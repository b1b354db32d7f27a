// The hosts under site.example. They run in the test's own process, which so sees and paces all that they do.

import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import tls from "node:tls";

import { WebSocketServer } from "ws";

import { succeed } from "../support/programs.mjs";
import { CERTIFY } from "./internet.mjs";

/** Port 443 speaks HTTP/2 and HTTP/1.1, this one only the latter, and port 80 has no TLS. */
export const HTTP1_PORT = 8443;
/** Upgrades to TLS as Postgres does, and then echoes. */
export const POSTGRES_PORT = 5432;
/** Speaks first, as SSH does, and then echoes. */
export const BANNER_PORT = 22;
/** The first labels of the hosts whose certificates must not be accepted. */
export const UNTRUSTED = ["expired", "misnamed", "unsigned"];

const NAMES = ["site", "*.site", "*.eu.site", "*.us.site", "*.a.eu.site"].map(
  (name) => `DNS:${name}.example`,
);
const SSL_REQUEST = Buffer.from("0000000804d2162f", "hex");

async function certify(directory) {
  const signed = "-CA authority.pem -CAkey authority-key.pem";
  const leaf = `-subj /CN=site -addext subjectAltName=${NAMES} -addext basicConstraints=CA:FALSE`;
  const script = `${CERTIFY} ${leaf} ${signed} -keyout site-key.pem -out site.pem
    openssl req -x509 -key site-key.pem ${leaf} -out unsigned.pem
    openssl req -new -key site-key.pem ${leaf} | openssl x509 -req ${signed} -copy_extensions copy -days 0 -out expired.pem`;
  await succeed(["sh", "-efc", script], { cwd: directory });
  const read = (name) => fs.readFileSync(join(directory, `${name}.pem`));
  const key = read("site-key");
  return {
    good: { key, cert: read("site") },
    expired: { key, cert: read("expired") },
    unsigned: { key, cert: read("unsigned") },
    misnamed: { key: read("key"), cert: read("certificate") },
  };
}

function upgradeLikePostgres(socket, identity) {
  socket.once("data", (request) => {
    if (!request.equals(SSL_REQUEST)) return socket.end("in the clear");
    socket.write("S");
    const secured = new tls.TLSSocket(socket, { isServer: true, ...identity });
    secured.on("error", () => {}).pipe(secured);
  });
}

export async function startSites(internet) {
  const sites = new Sites();
  await sites.listen(internet);
  return sites;
}

/** A request that no handler takes is recorded and answered with "upstream". WebSockets echo. */
class Sites {
  #handlers = new Map();
  #requests = [];
  #connections = 0;
  #webSockets = new WebSocketServer({ noServer: true });

  async listen(internet) {
    const { good, ...bad } = await certify(internet.directory);
    /** From when the expired certificate is so. */
    this.expiry = new X509Certificate(bad.expired.cert).validToDate.getTime() + 1000;
    const SNICallback = (name, done) => done(null, tls.createSecureContext(bad[name.split(".")[0]] ?? good));
    const web = (server) => {
      server.on("request", (request, response) => this.#answer(request, response));
      server.on("upgrade", (request, socket, head) => this.#echo(request, socket, head));
      return (socket) => server.emit("connection", socket);
    };
    for (const [port, serve] of [
      [80, web(http.createServer())],
      [443, web(http2.createSecureServer({ ...good, SNICallback, allowHTTP1: true }))],
      [HTTP1_PORT, web(https.createServer(good))],
      [POSTGRES_PORT, (socket) => upgradeLikePostgres(socket, good)],
      [BANNER_PORT, (socket) => socket.write("banner ", () => socket.pipe(socket))],
    ]) {
      await internet.accept(port, (socket) => {
        this.#connections++;
        serve(socket);
      });
    }
  }

  /** Hands over every request whose path begins with the segment `/name`. */
  serve(name, handler) {
    this.#handlers.set(name, handler);
  }

  /** Gives `{request, response}` for the next request to `/held`, as soon as its head has arrived. */
  hold() {
    return new Promise((resolve) =>
      this.serve("held", (request, response) => resolve({ request, response })),
    );
  }

  /** The requests since the last call, each `{name, host, method, url, headers, body}`. `name` is the SNI. */
  requests() {
    return this.#requests.splice(0);
  }

  /** The one request since the last call. */
  request() {
    const requests = this.requests();
    assert.equal(requests.length, 1, `expected one request, got ${JSON.stringify(requests)}`);
    return requests[0];
  }

  /** How many connections were made since the last call. */
  connections() {
    const count = this.#connections;
    this.#connections = 0;
    return count;
  }

  #record({ socket, method, url, headers }, body) {
    const host = headers[":authority"] ?? headers.host;
    this.#requests.push({ name: socket.servername, host, method, url, headers, body });
  }

  async #answer(request, response) {
    const handler = this.#handlers.get(request.url.split(/[/?]/)[1]);
    if (handler) return handler(request, response);
    this.#record(request, await text(request).catch(() => "broken off"));
    response.end("upstream");
  }

  #echo(request, socket, head) {
    this.#record(request);
    this.#webSockets.handleUpgrade(request, socket, head, (peer) => {
      peer.on("error", () => {});
      peer.on("message", (data, binary) => peer.send(data, { binary }));
    });
  }
}
