// A load balancer with no affinity: each request goes to a node at random.

import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { pipeline } from "node:stream";

/** `backends` gives the `{host, port}` of each node that is in service. */
export async function startBalancer(backends) {
  const pick = () => {
    const choice = backends();
    return choice[Math.floor(Math.random() * choice.length)];
  };
  const limits = { requestTimeout: 0, keepAliveTimeout: 600_000, maxHeaderSize: 1 << 20 };
  const balancer = http.createServer(limits, (request, response) => {
    const { method, url: path, rawHeaders: headers } = request;
    const backend = pick();
    if (!backend) return response.writeHead(503).end();
    const onward = http.request({ ...backend, method, path, headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
      pipeline(answer, response, () => {});
    });
    onward.on("error", () => (response.headersSent ? response.destroy() : response.writeHead(502).end()));
    response.on("close", () => response.writableFinished || onward.destroy());
    request.pipe(onward);
  });
  balancer.on("upgrade", ({ method, url, headers }, socket, head) => {
    const onward = net.connect(pick());
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    onward.write(`${method} ${url} HTTP/1.1\r\n${lines.join("")}\r\n`);
    onward.write(head);
    pipeline(socket, onward, socket, () => {});
  });
  await once(balancer.listen(0, "127.0.0.1"), "listening");
  return balancer;
}
