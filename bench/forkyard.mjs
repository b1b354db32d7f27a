/** Our side: a server with default settings, called over HTTP. */

import { execFileSync, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

import { Forkyard as Client } from "forkyard";

/** @typedef {{ name: string, currentSessionId: string }} Sandbox */

/**
 * Starts a server that has the image. It runs until `bench/run` takes it down.
 *
 * @param {string} binary
 * @param {string} image The path of an OCI archive.
 * @param {string} work A directory for the server's data.
 * @param {string} authority The file of a CA for the gateway to trust.
 */
export async function startForkyard(binary, image, work, authority) {
  const dataDir = join(work, "data");
  const flags = ["--data-dir", dataDir, "--listen", "127.0.0.1:0"];
  // Not --extra-ca, which would add to what every start writes.
  const env = { ...process.env, SSL_CERT_FILE: authority };
  const server = spawn(binary, ["serve", ...flags], { env, stdio: ["ignore", "pipe", "inherit"] });
  const { value: announcement } = await createInterface(server.stdout)[Symbol.asyncIterator]().next();
  const url = announcement?.match(/http:\S+/)?.[0];
  if (!url) throw new Error("the server did not start");
  server.stdout.destroy();
  server.unref();

  const token = readFileSync(join(dataDir, "admin-token"), "utf8").trim();
  execFileSync(binary, ["image", "import", "default", image], {
    env: { FORKYARD_URL: url, FORKYARD_TOKEN: token },
  });
  return new Forkyard(url, token);
}

export class Forkyard {
  #url;
  #headers;

  /**
   * @param {string} url
   * @param {string} token
   */
  constructor(url, token) {
    this.client = new Client({ url, token });
    this.#url = url;
    this.#headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  }

  /**
   * Creates what SDK 2.9 does by default: a persistent sandbox whose network allows all.
   *
   * @param {object} [settings]
   * @returns {Promise<Sandbox>}
   */
  async create(settings = {}) {
    return JSON.parse(await this.#request("POST", "/v2/sandboxes", settings)).sandbox;
  }

  /**
   * Runs a command, which must succeed, to its end. Gives its standard output.
   *
   * @param {Sandbox} sandbox
   * @param {string} command
   * @param {string[]} args
   */
  async run(sandbox, command, ...args) {
    const path = `/v2/sandboxes/sessions/${sandbox.currentSessionId}/cmd`;
    const stream = await this.#request("POST", path, { command, args, wait: true, logs: true });
    const records = stream.split("\n").flatMap((line) => (line === "" ? [] : JSON.parse(line)));
    if (records.at(-1).command?.exitCode !== 0) throw new Error(`${command} failed: ${stream}`);
    return records.map((record) => (record.stream === "stdout" ? record.data : "")).join("");
  }

  /**
   * The milliseconds from asking for a sandbox until `true` has run in it. Its removal does not count.
   *
   * @param {() => Promise<Sandbox>} make
   */
  async timeToFirstCommand(make) {
    const start = performance.now();
    const sandbox = await make();
    await this.run(sandbox, "true");
    const elapsed = performance.now() - start;
    await this.remove(sandbox);
    return elapsed;
  }

  /** @param {Sandbox} sandbox */
  async remove(sandbox) {
    await this.#request("DELETE", `/v2/sandboxes/${sandbox.name}?deleteOrphanSnapshots=true`);
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   */
  async #request(method, path, body) {
    /** @type {http.IncomingMessage} */
    const response = await new Promise((resolve, reject) => {
      const request = http.request(this.#url + path, { method, headers: this.#headers }, resolve);
      request.on("error", reject).end(JSON.stringify(body));
    });
    const reply = await text(response);
    if (response.statusCode !== 200)
      throw new Error(`${method} ${path} answered ${response.statusCode}: ${reply}`);
    return reply;
  }
}
