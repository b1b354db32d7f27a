// A shell in the sandbox. This page holds the WebSocket, and a frame with no origin (screen.js) draws it.

import { addressOf, route, send } from "../lib/api.js";
import { button, empty, fill, h, problem } from "../lib/dom.js";

/** @import { Tab } from "../lib/types.js" */

/** A history file would put what was typed on the sandbox's disk, where any key that can read would find it. */
const NO_HISTORY = [
  "HISTFILE=",
  "NODE_REPL_HISTORY=",
  ...[
    "PYTHON_HISTORY",
    "PSQL_HISTORY",
    "MYSQL_HISTFILE",
    "SQLITE_HISTORY",
    "REDISCLI_HISTFILE",
    "LESSHISTFILE",
  ].map((name) => `${name}=/dev/null`),
];
const SHELL = {
  command: "sh",
  args: ["-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"],
  env: ["TERM=xterm-256color", ...NO_HISTORY],
};

/** @param {Tab} tab */
export async function terminalTab({ user, sandbox, session, signal }) {
  if (user.role === "read")
    return empty("This key can only read", "A terminal needs a key with the role run.");
  if (!(await fetch("xterm/xterm.js", { method: "HEAD", signal })).ok) {
    const advice = [
      "xterm.js is embedded when the server is built with ",
      h("code", {}, "make"),
      ". Meanwhile, use ",
    ];
    return empty("This build has no terminal", advice, h("code", {}, `forkyard shell ${sandbox.name}`), ".");
  }
  if (sandbox.status !== "running") {
    return empty("The sandbox is not running", "Fork it to get a running copy, and open a shell there.");
  }

  const [status, screen] = [h("div", { class: "bar" }), h("div")];
  const say = (/** @type {string} */ text) => h("p", { class: "muted", role: "status" }, text);
  const offer = (/** @type {Element} */ remark) =>
    fill(status, remark, button("Open a shell", open, { class: "primary" }));
  const open = async () => {
    fill(status, say("Shift+Tab moves the focus out of the terminal."));
    try {
      offer(say(await runShell(session.id, screen, signal)));
    } catch (error) {
      offer(problem(error));
    }
  };
  offer(
    say(
      "A shell wakes a paused sandbox, runs as its user, is not recorded, and ends when you leave this view.",
    ),
  );
  return [status, screen];
}

/**
 * Says how the shell ended, once it has.
 *
 * @param {string} sessionId
 * @param {HTMLElement} screen
 * @param {AbortSignal} signal
 */
async function runShell(sessionId, screen, signal) {
  const { token } = await send("POST", route`v2/sandboxes/sessions/${sessionId}/interactive`);
  const port = await openFrame(screen);
  signal.throwIfAborted();
  // The reply's own address may be under the server's public name, which this page's policy would refuse.
  const socket = new WebSocket(addressOf(route`forkyard/v1/sessions/${sessionId}/terminal`, { token }));
  socket.binaryType = "arraybuffer";
  signal.addEventListener("abort", () => socket.close());

  let started = false;
  // The port keeps the frame's messages until they have a listener. The first is the size.
  socket.onopen = () => {
    port.onmessage = ({ data }) => {
      if (typeof data === "string") return socket.send(new TextEncoder().encode(data));
      const kind = started ? { type: "resize" } : { type: "start", ...SHELL };
      socket.send(JSON.stringify({ ...kind, cols: data.cols, rows: data.rows }));
      started = true;
    };
  };
  let ending = "The connection was lost.";
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") ending = `The shell ended with code ${JSON.parse(data).code}.`;
    else port.postMessage(data, [data]);
  };
  await new Promise((resolve) => (socket.onclose = resolve));
  port.onmessage = null;
  return ending;
}

/** @param {HTMLElement} screen */
async function openFrame(screen) {
  const frame = h("iframe", { src: "screen.html", sandbox: "allow-scripts", title: "Terminal" });
  fill(screen, frame);
  await new Promise((resolve) => (frame.onload = resolve));
  const { port1, port2 } = new MessageChannel();
  frame.focus();
  // The frame has no origin to name.
  frame.contentWindow?.postMessage("", "*", [port2]);
  return port1;
}
