// Requests to the API. The key lives in this tab's session storage and leaves it only in a header.

/** @import { Place } from "./types.js" */

const KEY = "forkyard-key";
/** Relative, so that it holds behind a proxy that adds a prefix. */
const API = new URL("..", location.href);

export class ApiError extends Error {
  /** @param {{ code: string, message: string }} error */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** @type {(reason?: string) => void} */
let signedOut = () => {};

/** @param {typeof signedOut} listener */
export function whenSignedOut(listener) {
  signedOut = listener;
}

export const storedKey = () => sessionStorage.getItem(KEY);

/** @param {string} key */
export const signIn = (key) => sessionStorage.setItem(KEY, key);

/** @param {string} [reason] */
export function signOut(reason) {
  sessionStorage.removeItem(KEY);
  signedOut(reason);
}

/**
 * A template tag for paths, in which no value can add a segment or a query.
 *
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {Place} fields Those that are empty are left out. */
export function queryOf(fields) {
  return new URLSearchParams(
    Object.entries(fields).flatMap(([name, value]) => (value ? [[name, value]] : [])),
  );
}

/**
 * @param {string} path
 * @param {Place} query
 */
export const addressOf = (path, query) => new URL(`${path}?${queryOf(query)}`, API);

/**
 * Gives the response unread, or throws an `ApiError`.
 *
 * @param {string} path
 * @param {Place} query
 * @param {RequestInit} options
 */
export async function request(path, query, options) {
  const headers = { authorization: `Bearer ${storedKey()}`, "content-type": "application/json" };
  const response = await fetch(addressOf(path, query), {
    ...options,
    headers,
    credentials: "omit",
    cache: "no-store",
  }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  // A proxy's error is not JSON.
  const { error } = await response.json().catch(() => ({}));
  const refusal = new ApiError(
    error ?? { code: "unknown", message: `The server answered ${response.status}.` },
  );
  // Every role may read all that the dashboard shows, so a read is forbidden only to a key that is no good.
  if (refusal.code === "forbidden" && !options.method) signOut(refusal.message);
  throw refusal;
}

/**
 * @param {string} path
 * @param {Place} query
 * @param {AbortSignal} signal
 */
export async function get(path, query, signal) {
  return (await request(path, query, { signal })).json();
}

/**
 * Changes something. Only a click or a key press may lead here, never an address.
 *
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export async function send(method, path, body = {}) {
  return (await request(path, {}, { method, body: JSON.stringify(body) })).json();
}

/**
 * As `send`, for the one change that the API takes as a GET. Naming the method marks it as no mere read.
 *
 * @param {string} name
 * @param {boolean} [memory] Whether to restore a stopped sandbox's. By default, if it has any.
 */
export async function sendResume(name, memory) {
  const query = { resume: "true", __memory: memory?.toString() };
  return (await request(route`v2/sandboxes/${name}`, query, { method: "GET" })).json();
}

/**
 * The chunks of a response. Leaving the loop early ends the request.
 *
 * @param {Response} response
 */
export async function* chunksOf(response) {
  const reader = /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ (response.body).getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    await reader.cancel();
  }
}
