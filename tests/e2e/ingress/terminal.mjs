// A client of the interactive protocol that keeps every frame.

import { once } from "node:events";

import WebSocket from "ws";

import { until } from "../support/poll.mjs";

export class Terminal {
  /** Binary messages as buffers, and text messages parsed. */
  frames = [];

  /** Connects with the reply of the `interactive` route, and sends `start` if it is given. */
  static async open({ url, token }, start) {
    const terminal = new Terminal(new WebSocket(`${url}?token=${encodeURIComponent(token)}`));
    await once(terminal.socket, "open");
    if (start) terminal.send({ type: "start", ...start });
    return terminal;
  }

  constructor(socket) {
    this.socket = socket;
    this.closed = new Promise((resolve) => socket.on("close", resolve));
    socket.on("message", (data, binary) => this.frames.push(binary ? data : JSON.parse(data)));
  }

  get bytes() {
    return Buffer.concat(this.frames.filter(Buffer.isBuffer));
  }

  send(message) {
    this.socket.send(JSON.stringify(message));
  }

  type(keys) {
    this.socket.send(Buffer.from(keys));
  }

  shows(text) {
    return until(`the terminal to show ${text}`, () => this.bytes.includes(text));
  }

  /** Waits for the close, and gives the output with the code of the last frame if that is an exit. */
  async end() {
    await this.closed;
    const last = this.frames.at(-1);
    return { output: this.bytes.toString(), code: last?.type === "exit" ? last.code : undefined };
  }
}
