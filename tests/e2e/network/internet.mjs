// A stand-in for the internet, on documentation addresses, linked to the tests' own network namespace.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { E2E_ROOT, succeed } from "../support/programs.mjs";

assert.ok(process.env.E2E_OFFLINE, "these tests must run in a network namespace with no way out");

/** The server's own address. Its name is server.example. */
export const SERVER = "203.0.113.1";
/** The host behind nearly every other name. See hosts.mjs for what it serves. */
export const OUTSIDE = "203.0.113.2";
/** An address at which packets vanish. */
export const SILENT = "203.0.113.3";
/** The address of site.example and every name beneath it. The test itself answers there. */
export const SITES = "203.0.113.4";
export const ECHO_PORT = 7;
/** What repositories under /private ask for. */
export const CREDENTIALS = { username: "reader", password: `p@ss 'w"ord$(id)` };

export const CERTIFY = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2`;

/**
 * Gives:
 * - `directory`: what the outside host serves by HTTP and HTTPS.
 * - `authority`: the file of the CA that certifies it as secure.example.
 * - `resolvConf`: settings for its name server.
 * - `arrivals()`: the lookups, echo connections and echo datagrams since the last call.
 * - `accept(port, serve)`: has this process serve the connections to a port of `SITES`.
 */
export async function startInternet() {
  const directory = fs.mkdtempSync(join(E2E_ROOT, "internet-"));
  fs.chmodSync(directory, 0o755);
  const script = (text) => succeed(["sh", "-ec", text], { cwd: directory });
  await script(`touch arrivals
    ${CERTIFY} -subj /CN=authority -keyout authority-key.pem -out authority.pem \
      -addext keyUsage=critical,keyCertSign
    ${CERTIFY} -subj /CN=host -keyout key.pem -out certificate.pem -CA authority.pem -CAkey authority-key.pem \
      -addext subjectAltName=DNS:secure.example -addext basicConstraints=CA:FALSE
    chmod 644 authority.pem`);

  const program = fileURLToPath(new URL("hosts.mjs", import.meta.url));
  const addressed = `ip link set lo up; ip address add ${OUTSIDE} dev lo; ip address add ${SITES} dev lo; exec "$@"`;
  const hosts = spawn("unshare", ["--net", "sh", "-ec", addressed, "sh", process.execPath, program], {
    cwd: directory,
    stdio: ["ignore", "pipe", "inherit", "ipc"],
  });
  process.on("exit", () => hosts.kill());
  const [answer] = await Promise.race([once(hosts.stdout, "data"), once(hosts, "exit")]);
  assert.equal(String(answer), "ready\n");
  await script(`ip link add uplink up type veth peer name uplink netns ${hosts.pid}
    ip address add ${SERVER}/24 dev uplink
    ip neighbour add ${SILENT} lladdr 02:00:00:00:00:03 dev uplink
    nsenter --net --target ${hosts.pid} sh -ec 'ip address add ${OUTSIDE}/24 dev uplink; ip link set uplink up'`);

  const journal = join(directory, "arrivals");
  return {
    directory,
    authority: join(directory, "authority.pem"),
    resolvConf: `nameserver ${OUTSIDE}\n`,
    arrivals() {
      const lines = fs.readFileSync(journal, "utf8").split("\n").filter(Boolean);
      fs.truncateSync(journal);
      return lines;
    },
    async accept(port, serve) {
      hosts.send(port);
      const [, listener] = await once(hosts, "message");
      listener.on("connection", (socket) => serve(socket.setNoDelay().on("error", () => {})));
    },
  };
}
