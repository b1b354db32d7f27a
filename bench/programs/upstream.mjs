/** The host that `download.cjs` reads from: RAW_PORT BYTES, in a directory with its key. It ends with its stdin. */

import { once } from "node:events";
import { readFileSync } from "node:fs";
import https from "node:https";
import net from "node:net";
import { Readable } from "node:stream";

const [rawPort, bytes] = process.argv.slice(2).map(Number);
const BLOCK = Buffer.alloc(4 << 20, "x");

/** @param {import("node:stream").Writable} client */
function sendPayload(client) {
  Readable.from(Array(bytes / BLOCK.length).fill(BLOCK)).pipe(client);
}

const identity = { key: readFileSync("key.pem"), cert: readFileSync("certificate.pem") };
const servers = [
  net.createServer((client) => client.once("data", () => sendPayload(client))).listen(rawPort),
  https
    .createServer(identity, (_, reply) => sendPayload(reply.setHeader("content-length", bytes)))
    .listen(443),
];
await Promise.all(servers.map((server) => once(server, "listening")));
console.log("ready");
process.stdin.resume().on("end", () => process.exit());
