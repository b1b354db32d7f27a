/**
 * Requests to a server, and its refusals as errors.
 *
 * This uses `node:http` because `fetch` gives up on a reply after five minutes, which a template's
 * build or a quiet command's output can outlast.
 */

import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";

/** @import { Readable } from "node:stream" */
/** @import * as api from "./api.js" */
/** @import { Server } from "./settings.js" */

/**
 * @typedef {object} RequestOptions
 * @property {Record<string, string | number | boolean | undefined>} [query]
 * @property {object} [body] Sent as JSON.
 * @property {Readable} [upload] Sent as it is.
 * @property {string} [idempotencyKey]
 * @property {AbortSignal} [signal]
 */

/** @implements {api.ForkyardError} */
export class ForkyardError extends Error {
  name = "ForkyardError";

  /**
   * @param {number} status
   * @param {{ code: string, message: string }} error
   * @param {string} [retryAfter] The header's seconds.
   */
  constructor(status, { code, message }, retryAfter) {
    super(message);
    this.status = status;
    this.code = code;
    this.retryAfter = retryAfter === undefined ? undefined : Number(retryAfter) * 1000;
  }
}

export class Connection {
  #server;
  #token;

  /**
   * @param {Server} server
   * @param {string} token
   */
  constructor(server, token) {
    this.#server = server;
    this.#token = token;
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions} [options]
   * @returns {Promise<any>} The reply's JSON.
   */
  async call(method, path, options) {
    return this.#readJson(await this.open(method, path, options));
  }

  /**
   * @param {string} path
   * @param {RequestOptions} options
   * @returns {AsyncGenerator<any>} The records of a command's stream. One that reports an error is thrown.
   */
  async *stream(path, options) {
    const response = await this.open("GET", path, options);
    for await (const line of jsonLines(response)) {
      if (line.stream === "error") throw new ForkyardError(Number(response.statusCode), line.data);
      yield line;
    }
  }

  /**
   * @param {string} path
   * @param {RequestOptions} options
   * @returns {AsyncGenerator<any>} The data of server-sent events.
   */
  async *events(path, options) {
    yield* jsonLines(await this.open("GET", path, options), "data: ");
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions} [options]
   * @returns {Promise<http.IncomingMessage>} A successful reply, unread.
   */
  async open(method, path, options = {}) {
    const response = await this.#send(method, path, options);
    const status = Number(response.statusCode);
    if (status < 300) return response;
    const error = (await this.#readJson(response))?.error;
    if (typeof error?.code !== "string") throw this.#unexpected(response);
    throw new ForkyardError(status, error, response.headers["retry-after"]);
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions} options
   * @returns {Promise<http.IncomingMessage>}
   */
  #send(method, path, { query = {}, body, upload, idempotencyKey, signal }) {
    const { secure, host, port } = this.#server;
    const search = new URLSearchParams();
    for (const [name, value] of Object.entries(query)) if (value !== undefined) search.set(name, `${value}`);
    if (search.size > 0) path += `?${search}`;
    const headers = {
      authorization: `Bearer ${this.#token}`,
      "content-type": upload ? "application/x-tar" : "application/json",
      ...(idempotencyKey !== undefined && { "idempotency-key": idempotencyKey }),
    };
    return new Promise((resolve, reject) => {
      const request = (secure ? https : http).request({ host, port, method, path, headers, signal }, resolve);
      request.on("error", reject);
      if (!upload) return request.end(JSON.stringify(body));
      request.on("close", () => upload.destroy());
      upload.on("error", (error) => request.destroy(error)).pipe(request);
    });
  }

  /**
   * @param {http.IncomingMessage} response
   * @returns {Promise<any>}
   */
  async #readJson(response) {
    try {
      return await json(response);
    } catch (error) {
      throw error instanceof SyntaxError ? this.#unexpected(response) : error;
    }
  }

  /** @param {http.IncomingMessage} response */
  #unexpected({ statusCode }) {
    const { host, port } = this.#server;
    const message = `${host}:${port} answered ${statusCode}, but not as a Forkyard server does`;
    return new ForkyardError(Number(statusCode), { code: "unexpected_reply", message });
  }
}

/**
 * Parses a stream that has one JSON value on each line that starts with `prefix`.
 *
 * @param {Readable} stream
 * @param {string} [prefix]
 * @returns {AsyncGenerator<any>}
 */
async function* jsonLines(stream, prefix = "") {
  let partial = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const lines = chunk.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) {
      if (line.trim() && line.startsWith(prefix)) yield JSON.parse(line.slice(prefix.length));
    }
  }
}
