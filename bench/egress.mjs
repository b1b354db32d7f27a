/**
 * The rows that download through the gateway, beside the same client outside any sandbox.
 *
 * Both reach one upstream, over a link to a network namespace of its own.
 */

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

/** @import { Forkyard } from "./forkyard.mjs" */
/** @import { Row } from "./rows.mjs" */

const execute = promisify(execFile);

/** As in the file `hosts`. */
const [HOST, ADDRESS] = ["upstream.example", "203.0.113.2"];
const RAW_PORT = 8443;
const BYTES = 256 << 20;
/** Each is long enough to vary little. */
const ROUNDS = 15;
const HOUR_MS = 60 * 60 * 1000;
const DOWNLOAD = readFileSync(new URL("download.cjs", import.meta.url), "utf8");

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

/** @param {string} work */
async function startUpstream(work) {
  const program = fileURLToPath(new URL("upstream.mjs", import.meta.url));
  const upstream = spawn("unshare", ["--net", process.execPath, program, `${RAW_PORT}`, `${BYTES}`], {
    cwd: work,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const [answer] = await Promise.race([once(upstream.stdout, "data"), once(upstream, "exit")]);
  if (String(answer) !== "ready\n") throw new Error("the upstream did not start");
  const link = `ip link add uplink up type veth peer name uplink netns ${upstream.pid}
    ip address add 203.0.113.1/24 dev uplink
    nsenter --net --target ${upstream.pid} sh -ec 'ip address add ${ADDRESS}/24 dev uplink; ip link set uplink up'`;
  await execute("sh", ["-ec", link]);
  return upstream;
}

/**
 * @param {Forkyard} forkyard
 * @param {string} work The directory that `certifyUpstream` was given.
 * @returns {AsyncGenerator<Row>}
 */
export async function* egressRows(forkyard, work) {
  const upstream = await startUpstream(work);
  const authority = readFileSync(join(work, "authority.pem"), "utf8");
  const injecting = [{ transform: [{ headers: { authorization: "injected" } }] }];

  for (const { kind, port, rules, ...row } of [
    {
      name: "passthrough",
      work: "Download 256 MiB under a domain rule, after a ClientHello but with no cipher",
      target: 1 / 0.7,
      ...{ kind: "raw", port: RAW_PORT, rules: [] },
    },
    {
      name: "https",
      work: "Download 256 MiB by HTTPS under a domain rule",
      ...{ kind: "https", port: 443, rules: [] },
    },
    {
      name: "intercepted",
      work: "Download 256 MiB by HTTPS from a host with an injected header",
      ...{ kind: "https", port: 443, rules: injecting },
    },
  ]) {
    const sandbox = await forkyard.create({ timeout: HOUR_MS, networkPolicy: { allow: { [HOST]: rules } } });
    const args = ["--eval", DOWNLOAD, kind, HOST, `${port}`, `${BYTES}`, authority];
    yield {
      ...row,
      peer: "direct",
      bytes: BYTES,
      rounds: ROUNDS,
      ours: async () => Number(await forkyard.run(sandbox, "node", ...args)),
      theirs: async () => Number((await execute(process.execPath, args)).stdout),
    };
    await forkyard.remove(sandbox);
  }
  upstream.stdin.end();
}
