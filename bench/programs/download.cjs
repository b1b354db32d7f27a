/**
 * Downloads from the benchmark's upstream, and prints the milliseconds from dialling to the last byte.
 * Both sides run this with `node --eval`: KIND HOST PORT BYTES CERTIFICATE.
 *
 * `raw` sends a real ClientHello and then reads bytes that are not encrypted. A gateway that passes TLS
 * through cannot tell, and neither end spends its time on ciphers. `https` is an ordinary request.
 */

const assert = require("node:assert/strict");
const { once } = require("node:events");
const https = require("node:https");
const net = require("node:net");
const { duplexPair } = require("node:stream");
const tls = require("node:tls");

const [kind, host, port, bytes, authority] = process.argv.slice(1);
const secureContext = tls.createSecureContext({ ca: [...tls.getCACertificates(), authority] });
let received = 0;

/** @param {number} length */
function count(length) {
  received += length;
  return true;
}

async function raw() {
  const [socket, wire] = duplexPair();
  tls.connect({ socket, secureContext, servername: host });
  const [hello] = await once(wire, "data");
  const onread = { buffer: Buffer.alloc(1 << 20), callback: count };
  const connection = net.connect({ host, port: Number(port), onread });
  connection.write(hello);
  await once(connection, "end");
}

async function secure() {
  const agent = new https.Agent({ secureContext });
  const [response] = await once(https.get({ host, port, agent }), "response");
  response.on("data", (/** @type {Buffer} */ chunk) => count(chunk.length));
  await once(response, "end");
}

// It ends by itself, since `process.exit` can wait for ever on one of V8's threads.
const start = performance.now();
(kind === "raw" ? raw() : secure()).then(() => {
  assert.equal(received, Number(bytes));
  console.log(performance.now() - start);
});
