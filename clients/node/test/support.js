/** A stub server, and a way to run programs under the preload. */

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import os from "node:os";
import { join } from "node:path";

assert.deepEqual(Object.keys(os.networkInterfaces()), ["lo"], "run these tests with `make test-client`");

export function makeKey(claims) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  return `${encode({ alg: "HS256" })}.${encode(claims)}.c2lnbmF0dXJl`;
}

export const KEY = makeKey({ owner_id: "team_ours", project_id: "prj_ours", exp: 4102444800 });

export function makeDirectory(t) {
  const directory = mkdtempSync(join(os.tmpdir(), "forkyard-client-"));
  t.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

/** Makes a self-signed certificate for a subject such as `DNS:localhost`. */
export function makeCertificate(t, subject) {
  const cwd = makeDirectory(t);
  const request = "req -x509 -newkey ed25519 -nodes -subj /CN=stub -keyout key -out cert -addext";
  execFileSync("openssl", [...request.split(" "), `subjectAltName=${subject}`], { cwd, stdio: "pipe" });
  const path = join(cwd, "cert");
  return { path, cert: readFileSync(path), key: readFileSync(join(cwd, "key")) };
}

/** Answers every request with an empty list of sandboxes, and records it. */
export async function startStub(t, { certificate, host = "127.0.0.1", port = 0 } = {}) {
  const requests = [];
  const server = certificate ? https.createServer(certificate) : http.createServer();
  server.on("request", ({ url, headers, socket }, response) => {
    requests.push({ url, headers, servername: socket.servername });
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ sandboxes: [], pagination: { count: 0, next: null, prev: null } }));
  });
  await once(server.listen(port, host), "listening");
  t.after(() => server.close());
  return { requests, port: server.address().port };
}

/** Runs a program under the preload, with no environment but the key and `env`. */
export function run(source, env, type = "module", preloads = ["forkyard/register"]) {
  const args = [
    ...preloads.map((preload) => `--import=${preload}`),
    `--input-type=${type}`,
    "--eval",
    source,
  ];
  const options = { cwd: new URL("..", import.meta.url), env: { FORKYARD_TOKEN: KEY, ...env } };
  return new Promise((resolve, reject) => {
    execFile(process.execPath, args, options, (error, stdout, stderr) =>
      error ? reject(Object.assign(error, { stdout, stderr })) : resolve(stdout.trim()),
    );
  });
}
