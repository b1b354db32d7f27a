/** Our side: the API's routes, as the SDKs call them. */

import { HttpClient } from "./http.mjs";
import { API_PORT } from "./server.mjs";

/** @typedef {{ name: string, currentSessionId: string }} Sandbox */

const JSON_BODY = ["content-type: application/json"];
const HOUR_MS = 60 * 60 * 1000;
/** Enough for the last record of a command's stream. */
const TAIL_BYTES = 4096;

export class Forkyard {
  #http;
  /** @type {Set<string>} */
  #names = new Set();

  /** @param {string} token */
  constructor(token, port = API_PORT) {
    this.#http = new HttpClient(port, [`authorization: Bearer ${token}`]);
  }

  /** The least that a request can cost. */
  ping() {
    return this.#http.request("GET", "/healthz");
  }

  /**
   * Creates what SDK 2.9 does by default, a persistent sandbox whose network allows all, but to last the run.
   *
   * @param {object} [settings]
   */
  async create(settings = {}) {
    return this.#own(await this.#call("POST", "/v2/sandboxes", { timeout: HOUR_MS, ...settings }));
  }

  /**
   * @param {Sandbox} sandbox
   * @param {number} count
   * @returns {Promise<Sandbox[]>}
   */
  async forkLive({ name }, count) {
    const { forks } = await this.#call("POST", `/forkyard/v1/sandboxes/${name}/forks`, { count, live: true });
    return forks.map(this.#own, this);
  }

  /**
   * @param {Sandbox} sandbox
   * @returns {Promise<{ session: { nodeId?: string }, snapshot: { id: string } }>}
   */
  stop(sandbox) {
    return this.#call("POST", `${sessionOf(sandbox)}/stop`, {});
  }

  /**
   * @param {string} name
   * @param {object[]} steps
   * @returns {Promise<string>} Its snapshot's id.
   */
  async buildTemplate(name, steps) {
    return (await this.#call("PUT", `/forkyard/v1/templates/${name}`, { steps })).template.snapshotId;
  }

  /** @param {string} snapshotId */
  async isSafe(snapshotId) {
    return (await this.#call("GET", `/v2/sandboxes/snapshots/${snapshotId}`)).snapshot.safe;
  }

  /** @param {string} name */
  async statusOf(name) {
    return (await this.#call("GET", `/v2/sandboxes/${name}`)).sandbox.status;
  }

  /** @param {Sandbox} sandbox */
  async resume({ name }) {
    return this.#own(await this.#call("GET", `/v2/sandboxes/${name}?resume=true`));
  }

  /**
   * @param {Sandbox} sandbox
   * @param {object} [options]
   * @returns {Promise<string>} The snapshot's id.
   */
  async checkpoint({ name }, options = {}) {
    return (await this.#call("POST", `/forkyard/v1/sandboxes/${name}/checkpoints`, options)).snapshot.id;
  }

  /** @param {string} id */
  removeSnapshot(id) {
    return this.#call("DELETE", `/v2/sandboxes/snapshots/${id}`);
  }

  /** @param {Sandbox} sandbox */
  pause({ name }) {
    return this.#call("POST", `/forkyard/v1/sandboxes/${name}/pause`, {});
  }

  /**
   * @param {string} from The id of a snapshot.
   * @param {string} to
   * @returns {Promise<string[]>}
   */
  async changedPaths(from, to) {
    const { changes } = await this.#call(
      "GET",
      `/forkyard/v1/diff?from=snapshot:${from}&to=snapshot:${to}&patch=false`,
    );
    return changes.map((/** @type {{ path: string }} */ { path }) => path);
  }

  /**
   * @param {Sandbox} sandbox
   * @param {Buffer} archive A gzipped tar.
   * @param {string} directory
   */
  async upload(sandbox, archive, directory) {
    const headers = ["content-type: application/gzip", `x-cwd: ${directory}`];
    await this.#http.request("POST", `${sessionOf(sandbox)}/fs/write`, { headers, body: archive });
  }

  /**
   * Runs a command, which must succeed, to its end. Gives its standard output.
   *
   * @param {Sandbox} sandbox
   * @param {string[]} command
   */
  async run(sandbox, command) {
    const stream = await this.#follow(sandbox, command);
    const records = stream.split("\n").flatMap((line) => (line === "" ? [] : JSON.parse(line)));
    if (records.at(-1).command?.exitCode !== 0) throw new Error(`${command[0]} failed: ${stream}`);
    return records.map((record) => (record.stream === "stdout" ? record.data : "")).join("");
  }

  /**
   * The same, but it only counts the bytes of the stream.
   *
   * @param {Sandbox} sandbox
   * @param {string[]} command
   */
  async drain(sandbox, command) {
    let length = 0;
    let tail = Buffer.alloc(0);
    await this.#follow(sandbox, command, (bytes) => {
      length += bytes.length;
      tail = Buffer.concat([tail.subarray(-TAIL_BYTES), bytes.subarray(-TAIL_BYTES)]);
    });
    const last = tail.toString().trimEnd().split("\n").at(-1) ?? "";
    if (JSON.parse(last).command?.exitCode !== 0) throw new Error(`${command[0]} failed: ${last}`);
    return length;
  }

  /**
   * Starts a command and leaves it running. Gives its route.
   *
   * @param {Sandbox} sandbox
   * @param {string[]} command
   */
  async launch(sandbox, [command, ...args]) {
    const commands = `${sessionOf(sandbox)}/cmd`;
    return `${commands}/${(await this.#call("POST", commands, { command, args })).command.id}`;
  }

  /** @param {string} route As `launch` gave it. */
  async isRunning(route) {
    return typeof (await this.#call("GET", route)).command.exitCode !== "number";
  }

  /**
   * The milliseconds from asking for a sandbox until a command has run in it. Its removal does not count.
   *
   * @param {() => Promise<Sandbox>} [make]
   * @param {string[]} [command]
   */
  async timeToFirstCommand(make = () => this.create(), command = ["true"]) {
    const start = performance.now();
    const sandbox = await make();
    await this.run(sandbox, command);
    const elapsed = performance.now() - start;
    await this.remove(sandbox);
    return elapsed;
  }

  /** @param {{ name: string }} sandbox */
  async remove({ name }) {
    this.#names.delete(name);
    await this.#call("DELETE", `/v2/sandboxes/${name}?deleteOrphanSnapshots=true`);
  }

  async removeAll() {
    const names = [...this.#names].values();
    const removeSome = async () => {
      for (const name of names) await this.remove({ name });
    };
    await Promise.all(Array.from({ length: 16 }, removeSome));
  }

  /** @param {{ sandbox: Sandbox }} reply */
  #own({ sandbox }) {
    this.#names.add(sandbox.name);
    return sandbox;
  }

  /**
   * @param {Sandbox} sandbox
   * @param {string[]} command
   * @param {import("./http.mjs").Sink} [sink]
   */
  #follow(sandbox, [command, ...args], sink) {
    const body = JSON.stringify({ command, args, wait: true, logs: true });
    return this.#http.request("POST", `${sessionOf(sandbox)}/cmd`, { headers: JSON_BODY, body, sink });
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [json]
   */
  async #call(method, path, json) {
    const options = json && { headers: JSON_BODY, body: JSON.stringify(json) };
    return JSON.parse(await this.#http.request(method, path, options));
  }
}

/** @param {Sandbox} sandbox */
function sessionOf(sandbox) {
  return `/v2/sandboxes/sessions/${sandbox.currentSessionId}`;
}
