/** Tells which sandbox, session, snapshot or command a caller means, from a word, a record or an SDK's object. */

/** @import * as api from "./api.js" */
/** @import { Connection } from "./connection.js" */

/** @typedef {{ kind: "sandbox" | "snapshot", id: string }} Identity */

/**
 * @param {Connection} connection
 * @param {api.Subject} subject
 * @returns {Promise<Identity>}
 */
export async function identify(connection, subject) {
  const isSnapshot =
    typeof subject === "string" ? subject.trim().startsWith("snap_") : field(subject, "snapshotId", "id");
  return isSnapshot
    ? { kind: "snapshot", id: snapshotId(/** @type {api.SnapshotLike} */ (subject)) }
    : { kind: "sandbox", id: await sandboxName(connection, /** @type {api.SandboxLike} */ (subject)) };
}

/**
 * @param {Connection} connection
 * @param {api.SandboxLike} sandbox
 * @returns {Promise<string>}
 */
export async function sandboxName(connection, sandbox) {
  // SDK 1 knows a sandbox only by its session.
  const session = field(sandbox, "sandboxId");
  if (session) {
    const reply = await connection.call("GET", vercelSessionPath(session));
    return reply.session.sourceSandboxName;
  }
  return requireText(field(sandbox, "name") ?? sandbox, "a sandbox or its name");
}

/**
 * @param {Connection} connection
 * @param {api.SessionLike} session
 * @returns {Promise<string>}
 */
export async function sessionId(connection, session) {
  if (typeof session === "string" && session.trim().startsWith("sbx_")) return session.trim();
  const given = field(session, "sessionId", "sandboxId");
  if (given) return given;
  // The server is asked even for an object that knows a session, since the sandbox may have resumed since.
  const path = await vercelPath(connection, /** @type {api.SandboxLike} */ (session));
  return (await connection.call("GET", path)).sandbox.currentSessionId;
}

/**
 * A sandbox's place among Vercel's routes.
 *
 * @param {Connection} connection
 * @param {api.SandboxLike} sandbox
 */
export async function vercelPath(connection, sandbox) {
  return `/v2/sandboxes/${encodeURIComponent(await sandboxName(connection, sandbox))}`;
}

/** @param {string} id */
export function vercelSessionPath(id) {
  return `/v2/sandboxes/sessions/${encodeURIComponent(id)}`;
}

/** @param {string | { name: string }} service */
export function serviceName(service) {
  return requireText(field(service, "name") ?? service, "a service or its name");
}

/** @param {api.SnapshotLike} snapshot */
export function snapshotId(snapshot) {
  return requireText(field(snapshot, "snapshotId", "id") ?? snapshot, "a snapshot or its id");
}

/**
 * @param {string | { id: string }} record
 * @param {string} kind
 */
export function idOf(record, kind) {
  return requireText(field(record, "id") ?? record, `${kind} or its id`);
}

/** @param {api.CommandLike} command */
export function commandIds(command) {
  const expected = "a command, its sessionId and cmdId, or a service that has started";
  return {
    session: requireText(field(command, "sessionId", "sandboxId"), expected),
    command: requireText(field(command, "cmdId", "commandId", "id"), expected),
  };
}

/**
 * @param {unknown} value
 * @param {string} expected
 */
export function requireText(value, expected) {
  if (typeof value === "string" && value.trim()) return value.trim();
  throw new TypeError(`Expected ${expected}`);
}

/**
 * The first of these fields that holds text.
 *
 * @param {any} value
 * @param {string[]} names
 * @returns {string | undefined}
 */
function field(value, ...names) {
  return names.map((name) => value?.[name]).find((found) => typeof found === "string");
}
