// Just enough of a DNS server: A and IPv4-mapped AAAA records with no lifetime, over UDP and TCP.

import dgram from "node:dgram";
import net from "node:net";

const HEADER_BYTES = 12;
const UDP_LIMIT = 512;
const [TYPE_A, TYPE_AAAA] = [1, 28];
const MAPPED = "::ffff:";
const [RESPONSE, TRUNCATED, NO_SUCH_NAME] = [0x8180, 0x0200, 3];

const words = (...values) => Buffer.from(values.flatMap((value) => [value >> 8, value & 0xff]));

function encode(address) {
  const octets = address.replace(MAPPED, "").split(".").map(Number);
  if (!address.startsWith(MAPPED)) return { type: TYPE_A, data: octets };
  return { type: TYPE_AAAA, data: [...words(0, 0, 0, 0, 0, 0xffff), ...octets] };
}

function respond(query, lookUp, limit) {
  const labels = [];
  let at = HEADER_BYTES;
  for (; query[at] > 0; at += query[at] + 1) labels.push(query.toString("ascii", at + 1, at + 1 + query[at]));
  const addresses = lookUp(labels.join(".").toLowerCase());
  const records = (addresses ?? [])
    .map(encode)
    .filter(({ type }) => type === query.readUInt16BE(at + 1))
    .map(({ type, data }) => Buffer.from([...words(0xc00c, type, 1, 0, 0, data.length), ...data]));
  const message = (flags, answers) =>
    Buffer.concat([
      words(query.readUInt16BE(0), RESPONSE | flags, 1, answers.length, 0, 0),
      query.subarray(HEADER_BYTES, at + 5),
      ...answers,
    ]);
  const whole = message(addresses ? 0 : NO_SUCH_NAME, records);
  return whole.length <= limit ? whole : message(TRUNCATED, []);
}

/** `lookUp` gives a name's addresses, or nothing if there is no such name. Returns the two sockets. */
export function serveNames(lookUp, address) {
  const udp = dgram.createSocket("udp4", (query, from) =>
    udp.send(respond(query, lookUp, UDP_LIMIT), from.port, from.address),
  );
  const tcp = net.createServer((socket) => {
    let waiting = Buffer.alloc(0);
    socket.on("error", () => {});
    socket.on("data", (data) => {
      waiting = Buffer.concat([waiting, data]);
      while (waiting.length > 2 && waiting.length >= 2 + waiting.readUInt16BE(0)) {
        const response = respond(waiting.subarray(2), lookUp, Infinity);
        socket.write(Buffer.concat([words(response.length), response]));
        waiting = waiting.subarray(2 + waiting.readUInt16BE(0));
      }
    });
  });
  return [udp.bind(53, address), tcp.listen(53, address)];
}
