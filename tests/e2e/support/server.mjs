// A server under test: starting and ending it, and calling it over HTTP, by the SDK or by command line.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { ENGINE_FLAGS } from "../engines/engine.mjs";
import { until } from "./poll.mjs";
import { E2E_IMAGE, E2E_ROOT, FORKYARD_BIN, execute, succeed } from "./programs.mjs";

const LOG_LINES_SHOWN = 40;

/**
 * Starts a server that has the default image and no sandboxes, points the SDK at it, and takes it
 * down after the file's last test. Call it once, at the top of a file.
 *
 * A lane's files use the same data directory, so that the image is imported only once. Each file begins
 * with the records as that import left them, whichever files ran before it.
 *
 * - `flags`, `env`: further arguments and variables for `forkyard serve`.
 * - `keepRecords`: begin with what the last server left instead.
 * - `resolvConf`: the text of the server's own /etc/resolv.conf.
 */
export async function startServer({ resolvConf, keepRecords, ...settings } = {}) {
  const home = join(E2E_ROOT, "shared");
  const Kind = await kindOfServer();
  if (!keepRecords) await Kind.resetRecords(home);
  const server = new Kind(home, settings);
  test.afterEach((context) => server.reportLog(context));
  test.after(() => server.dispose());
  if (resolvConf !== undefined) await server.bindPrivately("/etc/resolv.conf", resolvConf);
  const engine = process.env.E2E_ENGINE;
  if (engine) server.flags = [...ENGINE_FLAGS, ...server.flags];
  await server.start();
  if (engine) await server.requireEngine(engine);
  if (process.env.E2E_OFFLINE) await server.redirectSdk();
  return server;
}

async function kindOfServer() {
  if (process.env.E2E_UNIT) return (await import("../../slow/unit.mjs")).Unit;
  if (process.env.E2E_CLUSTER) return (await import("../../cluster/support/cluster.mjs")).Cluster;
  return Server;
}

/** The flags with which sandboxes trust the host's extra CAs, to reach the package registries. */
export function hostAuthorityFlags() {
  return fs.globSync("/usr/local/share/ca-certificates/**/*.crt").flatMap((file) => ["--extra-ca", file]);
}

/**
 * A server with a new data directory and no image, not yet started, that lasts for one test.
 * Its settings are `flags`, `env`, and `binary` for another program than the one under test.
 */
export function emptyServer(context, settings) {
  const home = fs.mkdtempSync(join(E2E_ROOT, "empty-"));
  const server = new Server(home, settings);
  context.after(async () => {
    server.reportLog(context);
    await server.dispose();
    fs.rmSync(home, { recursive: true });
  });
  return server;
}

export class Server {
  /** The command line that `serve` and `down` run under. */
  prefix = [];
  #port = 0;
  #child;
  #exit;
  #namespaceHolder;
  #logReported = 0;

  /** Puts the records back as they were after the import, and deletes the volumes that they do not name. */
  static async resetRecords(home) {
    const [records, saved] = [join(home, "data", "server"), join(home, "records")];
    if (!fs.existsSync(saved)) {
      const server = new Server(home);
      try {
        await server.start();
        await server.importDefaultImageOnce();
      } finally {
        await server.dispose();
      }
      fs.renameSync(records, saved);
    }
    fs.rmSync(records, { recursive: true, force: true });
    await succeed(["cp", "--archive", saved, records]);
    await succeed([FORKYARD_BIN, "repair", "--delete-unknown", "--data-dir", join(home, "data")]);
  }

  constructor(home, { flags = [], env = {}, binary = FORKYARD_BIN } = {}) {
    this.binary = binary;
    this.home = home;
    this.dataDir = join(home, "data");
    this.flags = flags;
    this.env = env;
    fs.mkdirSync(home, { recursive: true });
    fs.chmodSync(home, 0o755);
    fs.writeFileSync(join(home, "log"), "");
  }

  get pid() {
    return this.#child.pid;
  }

  get port() {
    return this.#port;
  }

  get running() {
    return this.#child?.exitCode === null && this.#child.signalCode === null;
  }

  /** What the server and its keeper have written to stderr, across restarts. */
  get log() {
    return fs.readFileSync(join(this.home, "log"), "utf8");
  }

  /** The variables that configure a client. */
  get clientEnv() {
    return { FORKYARD_URL: this.url, FORKYARD_TOKEN: this.token };
  }

  /** Puts the server into a lasting mount namespace of its own, in which the file `path` holds `content`. */
  async bindPrivately(path, content) {
    const source = join(this.home, "bound");
    fs.writeFileSync(source, content, { mode: 0o644 });
    const script = 'mount --bind "$0" "$1" && echo bound && exec cat';
    const holder = spawn("unshare", ["--mount", "sh", "-c", script, source, path], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    const [answer] = await Promise.race([once(holder.stdout, "data"), once(holder, "exit")]);
    assert.equal(String(answer), "bound\n", `could not bind ${path}`);
    this.#namespaceHolder = holder;
    this.prefix = ["nsenter", `--mount=/proc/${holder.pid}/ns/mnt`];
  }

  /** Starts the server, on the port that it last had. `args` replaces all the arguments after `serve`. */
  async start(args = ["--data-dir", this.dataDir, "--listen", `127.0.0.1:${this.#port}`, ...this.flags]) {
    const announcement = join(this.home, "stdout");
    // Files rather than pipes, which a keeper that outlives its server would hold open.
    const outputs = [fs.openSync(announcement, "w"), fs.openSync(join(this.home, "log"), "a")];
    const [program, ...rest] = [...this.prefix, this.binary, "serve", ...args];
    this.#child = spawn(program, rest, {
      env: { ...process.env, ...this.env },
      stdio: ["ignore", ...outputs],
    });
    this.#exit = once(this.#child, "exit");
    for (const output of outputs) fs.closeSync(output);

    [, this.url] = await until("the server to listen", () => {
      assert.ok(this.running, `the server ended while starting:\n${this.log}`);
      return /^Forkyard is listening on (https?:\S+)\n/m.exec(fs.readFileSync(announcement, "utf8"));
    });
    this.#port = Number(new URL(this.url).port);
    this.readFirstKey();
  }

  readFirstKey() {
    this.token = fs.readFileSync(join(this.dataDir, "admin-token"), "utf8").trim();
    const claims = JSON.parse(Buffer.from(this.token.split(".")[1], "base64url"));
    this.teamId = claims.owner_id;
    this.projectId = claims.project_id;
  }

  /** Ends the server alone, and returns its exit code. Sandboxes keep running. */
  kill(signal = "SIGTERM") {
    this.#child.kill(signal);
    return this.ended();
  }

  /** Waits for the server to end, and returns its exit code. */
  async ended() {
    const [code] = await this.#exit;
    return code;
  }

  async restart({ signal, flags = this.flags } = {}) {
    await this.kill(signal);
    this.flags = flags;
    await this.start();
  }

  /** Runs `forkyard down`, and waits for the server to end. */
  async down(...flags) {
    await succeed([...this.prefix, this.binary, "down", "--data-dir", this.dataDir, ...flags]);
    await this.#exit;
  }

  async dispose() {
    try {
      if (fs.existsSync(join(this.dataDir, "keeper"))) await this.down();
    } finally {
      this.#child?.kill("SIGKILL");
      this.#namespaceHolder?.kill();
    }
  }

  /** Attaches what was logged during a test to its result, if it failed. */
  reportLog(context) {
    const log = this.log;
    const lines = log.slice(this.#logReported).split("\n").filter(Boolean);
    this.#logReported = log.length;
    if (!context.passed) for (const line of lines.slice(-LOG_LINES_SHOWN)) context.diagnostic(line);
  }

  /** Points every version of the SDK in this process at the server. */
  async redirectSdk() {
    Object.assign(process.env, this.clientEnv);
    await import("forkyard/register");
  }

  /** Runs the command line as a client of this server; gives `{status, stdout, stderr}`. */
  cli(...args) {
    return execute([this.binary, ...args], { env: this.clientEnv });
  }

  /**
   * Makes one request, and gives the unread response. `json` is a value to send, `body` raw bytes.
   * `token: null` sends no key.
   */
  fetch(
    method,
    path,
    { json, body = JSON.stringify(json), query, headers, token = this.token, signal } = {},
  ) {
    const url = new URL(this.url + path);
    for (const [key, value] of Object.entries(query ?? {})) url.searchParams.append(key, value);
    const authorization = token === null ? {} : { authorization: `Bearer ${token}` };
    headers = { "content-type": "application/json", ...authorization, ...headers };
    return fetch(url, { method, headers, body, signal, duplex: "half" });
  }

  /** As `fetch`, but gives `{status, headers, text, json}`. */
  async request(method, path, options) {
    const response = await this.fetch(method, path, options);
    const text = await response.text();
    const isJson = response.headers.get("content-type")?.startsWith("application/json");
    return {
      status: response.status,
      headers: response.headers,
      text,
      json: isJson ? JSON.parse(text) : undefined,
    };
  }

  /** As `fetch`, for a request that must succeed; gives its JSON. */
  async call(method, path, options) {
    const { status, text, json } = await this.request(method, path, options);
    assert.equal(status, 200, `${method} ${path} answered ${status}: ${text}`);
    return json;
  }

  async listSandboxes(query) {
    const page = await this.call("GET", "/v2/sandboxes", {
      query: { project: this.projectId, limit: 50, ...query },
    });
    return page.sandboxes;
  }

  /** Deletes a sandbox with its snapshots, if it still exists. */
  async deleteSandbox(name) {
    const query = { projectId: this.projectId, deleteOrphanSnapshots: true };
    const { status, text } = await this.request("DELETE", `/v2/sandboxes/${name}`, { query });
    assert.ok(status === 200 || status === 404, `deleting ${name} answered ${status}: ${text}`);
  }

  async deleteSandboxes() {
    await until("every sandbox to be deleted", async () => {
      const sandboxes = await this.listSandboxes();
      for (const { name } of sandboxes) await this.deleteSandbox(name);
      return sandboxes.length === 0;
    });
  }

  /** Makes an engine the least that the first project's sandboxes can have. */
  requireEngine(engine) {
    return succeed([this.binary, "project", "set", "--minimum-engine", engine], { env: this.clientEnv });
  }

  async importDefaultImageOnce() {
    const marker = join(this.home, "imported");
    if (fs.existsSync(marker)) return;
    await succeed([this.binary, "image", "import", "default", E2E_IMAGE], { env: this.clientEnv });
    fs.writeFileSync(marker, "");
  }
}
