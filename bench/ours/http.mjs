/**
 * Just enough of an HTTP/1.1 client for our own server, over connections that stay open.
 *
 * Node's own costs a good part of the shortest rows, and would copy every byte of the longest.
 */

import net from "node:net";

/** @typedef {(bytes: Buffer) => void} Sink Takes a part of a body, whose memory is then used again. */

const READ_BUFFER = Buffer.alloc(1 << 20);
const NEWLINE = 10;

export class HttpClient {
  /** @type {Connection[]} */
  #idle = [];
  #port;
  #headers;

  /**
   * @param {number} port On loopback.
   * @param {string[]} [headers] For every request.
   */
  constructor(port, headers = []) {
    this.#port = port;
    this.#headers = [`host: 127.0.0.1:${port}`, ...headers];
  }

  /**
   * Makes a request that must succeed. Gives the body of its response, unless `sink` took that.
   *
   * @param {string} method
   * @param {string} path
   * @param {{ headers?: string[], body?: string | Buffer, sink?: Sink }} [options]
   */
  async request(method, path, { headers = [], body = "", sink } = {}) {
    let connection = this.#idle.pop();
    while (connection?.closed) connection = this.#idle.pop();
    connection ??= new Connection(this.#port);

    const length = `content-length: ${Buffer.byteLength(body)}`;
    const head = [`${method} ${path} HTTP/1.1`, ...this.#headers, ...headers, length, "", ""].join("\r\n");
    /** @type {Buffer[]} */
    const parts = [];
    const response = new Response(sink ?? ((bytes) => parts.push(Buffer.from(bytes))));
    await connection.exchange(typeof body === "string" ? [head + body] : [head, body], response);
    this.#idle.push(connection);

    const text = Buffer.concat(parts).toString();
    if (response.status >= 300) throw new Error(`${method} ${path} answered ${response.status}: ${text}`);
    return text;
  }
}

class Connection {
  #socket;
  /** @type {{ response: Response, resolve: (value: void) => void, reject: (error: Error) => void } | undefined} */
  #waiting;

  /** @param {number} port */
  constructor(port) {
    const callback = (/** @type {number} */ length) => {
      if (this.#waiting?.response.feed(READ_BUFFER.subarray(0, length))) this.#waiting.resolve();
      return true;
    };
    this.#socket = net
      .connect({ host: "127.0.0.1", port, noDelay: true, onread: { buffer: READ_BUFFER, callback } })
      .on("error", (error) => this.#waiting?.reject(error))
      .on("close", () => this.#waiting?.reject(new Error("the server closed the connection")));
  }

  get closed() {
    return !this.#socket.writable;
  }

  /**
   * @param {(string | Buffer)[]} request
   * @param {Response} response
   */
  exchange(request, response) {
    for (const part of request) this.#socket.write(part);
    return new Promise((resolve, reject) => (this.#waiting = { response, resolve, reject }));
  }
}

/** Reads a response that has a length or comes in chunks. */
class Response {
  status = 0;
  /** @type {"head" | "sized" | "chunks" | "trailer" | "done"} */
  #stage = "head";
  #chunked = false;
  #length = 0;
  /** The bytes of the body that come before the next line. */
  #due = 0;
  #line = "";
  #sink;

  /** @param {Sink} sink */
  constructor(sink) {
    this.#sink = sink;
  }

  /**
   * @param {Buffer} bytes
   * @returns {boolean} Whether it is complete.
   */
  feed(bytes) {
    for (let at = 0; at < bytes.length;) {
      if (this.#due > 0) {
        const part = bytes.subarray(at, at + this.#due);
        this.#sink(part);
        this.#due -= part.length;
        at += part.length;
        continue;
      }
      const end = bytes.indexOf(NEWLINE, at) + 1 || bytes.length;
      this.#line += bytes.toString("latin1", at, end);
      at = end;
      if (!this.#line.endsWith("\n")) break;
      this.#take(this.#line.trimEnd().toLowerCase());
      this.#line = "";
    }
    return this.#stage === "done" || (this.#stage === "sized" && this.#due === 0);
  }

  /** @param {string} line */
  #take(line) {
    if (this.#stage === "head") {
      this.#takeHead(line);
    } else if (this.#stage === "trailer") {
      if (line === "") this.#stage = "done";
    } else if (line !== "") {
      this.#due = parseInt(line, 16);
      if (this.#due === 0) this.#stage = "trailer";
    }
  }

  /** @param {string} line */
  #takeHead(line) {
    const [name, value] = line.split(" ", 2);
    if (name === "http/1.1") this.status = Number(value);
    if (name === "content-length:") this.#length = Number(value);
    if (name === "transfer-encoding:") this.#chunked = true;
    if (line !== "") return;
    this.#stage = this.#chunked ? "chunks" : "sized";
    this.#due = this.#length;
  }
}
