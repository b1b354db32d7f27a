// Driving the command line: through pipes, on a real terminal, and by way of a proxy.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";

import { until } from "./poll.mjs";
import { FORKYARD_BIN } from "./programs.mjs";

/** Starts a program whose stdin stays open. `ended` gives `{status, stdout, stderr, bytes}`. */
export function start([program, ...args], { env, cwd } = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => {
    const chunks = [];
    stream.on("data", (chunk) => chunks.push(chunk));
    return () => Buffer.concat(chunks);
  });
  // It may end without reading all its input.
  child.stdin.on("error", () => {});
  let closed = false;
  const ended = once(child, "close").then(([status]) => {
    closed = true;
    return { status, stdout: String(stdout()), stderr: String(stderr()), bytes: [stdout(), stderr()] };
  });
  const printed = (pattern) =>
    until(`the output ${pattern}`, () => {
      const match = pattern.exec(String(stdout()));
      assert.ok(match || !closed, `it ended without printing ${pattern}:\n${stdout()}${stderr()}`);
      return match;
    });
  return { child, ended, printed, type: (keys) => child.stdin.write(keys) };
}

/** The ways to run `forkyard` as a client of `server`. `options` are those of `start`. */
export function commandLineOf(server, options) {
  const launch = (command) =>
    start(command, { ...options, env: { ...server.clientEnv, FORKYARD_BIN, ...options?.env } });
  const begin = (...args) => launch([FORKYARD_BIN, ...args]);
  const feed = (input, ...args) => {
    const { child, ended } = begin(...args);
    child.stdin.end(input);
    return ended;
  };
  const attempt = (...args) => feed("", ...args);
  const text = async (...args) => {
    const { status, stdout, stderr } = await attempt(...args);
    assert.equal(status, 0, `forkyard ${args.join(" ")} ended with ${status}:\n${stdout}${stderr}`);
    return stdout.trimEnd();
  };
  const prelude = 'forkyard() { "$FORKYARD_BIN" "$@"; }';
  return {
    begin,
    feed,
    attempt,
    text,
    json: async (...args) => JSON.parse(await text("--json", ...args)),
    async fails(args, status, message) {
      const outcome = await attempt(...args);
      assert.match(outcome.stderr, message);
      assert.equal(outcome.status, status);
    },
    /** Starts a bash script in which `forkyard` is the binary under test. */
    bash: (script) => launch(["bash", "-c", `${prelude}\n${script}`]),
    /** The same on a new terminal, which `type` types on. */
    onTerminal: (script) =>
      launch([
        "env",
        "SHELL=/bin/bash",
        "TERM=xterm",
        "script",
        "-qefc",
        `${prelude}\n${script}`,
        "/dev/null",
      ]),
  };
}

/**
 * Listens on loopback for the length of a test, and passes each connection on to `server`. `cuts` sees
 * each piece of a reply with the latest request, and says whether to break the connection off instead.
 * Gives the port.
 */
export async function proxyTo(context, server, { listener = net.createServer(), cuts = () => false }) {
  listener.on("getTicketKeys" in listener ? "secureConnection" : "connection", (near) => {
    const far = net.connect(server.port, "127.0.0.1");
    let request = "";
    near.on("data", (bytes) => (request = /^[A-Z]+ \/\S*/.exec(bytes.toString("latin1"))?.[0] ?? request));
    near.pipe(far);
    far.on("data", (bytes) => (cuts(request, bytes) ? near.destroy() : near.write(bytes)));
    near.on("error", () => {}).on("close", () => far.destroy());
    far.on("error", () => {}).on("close", () => near.end());
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  context.after(() => listener.close());
  return listener.address().port;
}
