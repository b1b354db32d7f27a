/** The host that the egress rows download from, over a link to a network namespace of its own. */

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { promisify } from "node:util";

import { PROGRAMS } from "./paths.mjs";

const execute = promisify(execFile);

/** As in the file `hosts`. */
export const HOST = "upstream.example";
const ADDRESS = "203.0.113.2";
export const RAW_PORT = 8443;

/**
 * Makes the upstream's certificate, and gives the file of the CA that signed it.
 *
 * @param {string} work
 */
export async function certifyUpstream(work) {
  const certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
  const script = `${certify} -subj /CN=authority -keyout authority-key.pem -out authority.pem
    ${certify} -subj /CN=${HOST} -keyout key.pem -out certificate.pem -CA authority.pem -CAkey authority-key.pem \
      -addext subjectAltName=DNS:${HOST} -addext basicConstraints=CA:FALSE
    chmod 644 authority.pem`;
  await execute("sh", ["-ec", script], { cwd: work });
  return join(work, "authority.pem");
}

/**
 * Starts it, to run for as long as this process.
 *
 * @param {string} work The directory that `certifyUpstream` was given.
 * @param {number} bytes The size of every download.
 */
export async function startUpstream(work, bytes) {
  const program = [process.execPath, join(PROGRAMS, "upstream.mjs"), `${RAW_PORT}`, `${bytes}`];
  const upstream = spawn("unshare", ["--net", ...program], { cwd: work, stdio: ["pipe", "pipe", "inherit"] });
  const [answer] = await Promise.race([once(upstream.stdout, "data"), once(upstream, "exit")]);
  if (String(answer) !== "ready\n") throw new Error("the upstream did not start");
  upstream.stdout.destroy();
  upstream.unref();
  const link = `ip link add uplink up type veth peer name uplink netns ${upstream.pid}
    ip address add 203.0.113.1/24 dev uplink
    nsenter --net --target ${upstream.pid} sh -ec 'ip address add ${ADDRESS}/24 dev uplink; ip link set uplink up'`;
  await execute("sh", ["-ec", link]);
}
