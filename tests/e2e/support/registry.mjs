// Debian's docker-registry on loopback, and images that buildah makes for it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { X509Certificate, randomUUID, sign } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { until } from "./poll.mjs";
import { E2E_ROOT, succeed } from "./programs.mjs";
import { listen } from "./served-images.mjs";

assert.ok(process.env.E2E_OFFLINE, "these tests must run in a network namespace with no way out");

export const LOGIN = { username: "robot", password: "pass:word 1" };

export const workspace = fs.mkdtempSync(join(E2E_ROOT, "registry-"));
process.on("exit", () => fs.rmSync(workspace, { recursive: true }));

/** Runs a bash script in `workspace`. What buildah keeps goes there, or into private mounts. */
export function withBuildah(script) {
  const prelude = `for path in /run /dev/shm /var/lib; do mount -t tmpfs tmpfs "$path"; done
    buildah() { command buildah --root "$PWD/storage" --storage-driver vfs "$@"; }`;
  const command = ["unshare", "--mount", "bash", "-ec", `${prelude}\n${script}`];
  return succeed(command, { cwd: workspace, env: { TMPDIR: workspace } });
}

/** All registries serve the same images. Gives `{host, requests}`, where `requests(pattern)` counts them. */
export async function startRegistry(port, auth) {
  const host = `127.0.0.1:${port}`;
  const [config, log] = ["json", "log"].map((extension) => join(workspace, `${port}.${extension}`));
  const storage = { filesystem: { rootdirectory: join(workspace, "images") } };
  fs.writeFileSync(config, JSON.stringify({ version: 0.1, storage, http: { addr: host }, auth }));
  const child = spawn("docker-registry", ["serve", config], {
    stdio: ["ignore", fs.openSync(log, "w"), "ignore"],
  });
  test.after(() => child.kill());
  await until("the registry to listen", () => fetch(`http://${host}/v2/`).catch(() => false));
  const requests = (pattern) =>
    fs
      .readFileSync(log, "utf8")
      .split("\n")
      .filter((line) => line.includes('"forkyard/') && pattern.test(line)).length;
  return { host, requests };
}

/** The `auth` of a registry that takes `LOGIN` with each request. */
export async function passwordAuth() {
  const path = join(workspace, "htpasswd");
  const salt = `$2b$04$${".".repeat(22)}`;
  const hash = await succeed(["perl", "-e", "print crypt($ARGV[0], $ARGV[1])", LOGIN.password, salt]);
  fs.writeFileSync(path, `${LOGIN.username}:${hash}\n`);
  return { htpasswd: { realm: "tests", path } };
}

/** The `auth` of a registry whose token service opens `public/*` to all, and the rest to `LOGIN`. */
export async function tokenAuth() {
  const [key, cert] = ["token.key", "token.crt"].map((name) => join(workspace, name));
  const certify = "openssl req -x509 -noenc -days 2 -newkey rsa:2048 -subj /CN=tokens".split(" ");
  await succeed([...certify, "-keyout", key, "-out", cert]);
  const x5c = [new X509Certificate(fs.readFileSync(cert)).raw.toString("base64")];
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

  const host = await listen(({ url, headers }, response) => {
    const query = new URL(url, "http://any").searchParams;
    const [type, name, action] = query.get("scope").split(":");
    const known = headers.authorization === `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}`;
    if (headers.authorization && !known) return response.writeHead(401).end();
    const access = known || name.startsWith("public/") ? [{ type, name, actions: [action] }] : [];
    const exp = Math.round(Date.now() / 1000) + 3600;
    const claims = { iss: "tokens", aud: query.get("service"), exp, jti: randomUUID(), access };
    const signed = `${encode({ alg: "RS256", x5c })}.${encode(claims)}`;
    const signature = sign("sha256", Buffer.from(signed), fs.readFileSync(key)).toString("base64url");
    response.end(JSON.stringify({ token: `${signed}.${signature}` }));
  });
  return {
    token: { realm: `http://${host}/token`, service: "tests", issuer: "tokens", rootcertbundle: cert },
  };
}
