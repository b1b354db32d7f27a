// An HTTPS host that a test serves from its own process, on a documentation address in its own network namespace.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import https from "node:https";
import { join } from "node:path";

import { E2E_ROOT, succeed } from "../support/programs.mjs";
import { serveNames } from "./name-server.mjs";

assert.ok(process.env.E2E_OFFLINE, "these tests must run in a network namespace with no way out");

export const HOST = "service.example";

const ADDRESS = "203.0.113.9";
const CERTIFY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";

/**
 * Serves `listener` as `hosts`, at the address that every name resolves to. Gives the settings with which
 * `startServer` finds it, trusts it and lets sandboxes reach it; its `web` server; and the `directory` that has
 * authority.pem, certificate.pem and key.pem.
 */
export async function startHttpsHost(listener, hosts = [HOST]) {
  const cwd = fs.mkdtempSync(join(E2E_ROOT, "host-"));
  const script = `ip address add ${ADDRESS}/32 dev lo
    ${CERTIFY} -subj /CN=authority -keyout authority-key.pem -out authority.pem
    ${CERTIFY} -subj /CN=host -keyout key.pem -out certificate.pem -CA authority.pem -CAkey authority-key.pem \
      -addext subjectAltName=DNS:${hosts.join(",DNS:")} -addext basicConstraints=CA:FALSE
    chmod a+rX . authority.pem`;
  await succeed(["sh", "-ec", script], { cwd });
  const [key, cert] = ["key.pem", "certificate.pem"].map((file) => fs.readFileSync(join(cwd, file)));
  const web = https.createServer({ key, cert }, listener).listen(443);
  const sockets = [web, ...serveNames(() => [ADDRESS], ADDRESS)];
  await Promise.all(sockets.map((socket) => once(socket, "listening")));
  return {
    web,
    directory: cwd,
    resolvConf: `nameserver ${ADDRESS}\n`,
    flags: ["--extra-ca", join(cwd, "authority.pem"), "--egress-allow", `${ADDRESS}/32`],
  };
}
