// Every route of the served OpenAPI document, as a request about real objects, with the role that it needs.

import assert from "node:assert/strict";
import { gzipSync } from "node:zlib";

import { tar } from "./archives.mjs";

const SESSION = "/v\\d/sandboxes(/sessions)?/{sessionId}";
const OURS = "/forkyard/v1";
const PING = {
  json: { jsonrpc: "2.0", id: 1, method: "ping" },
  headers: { accept: "application/json, text/event-stream" },
};
export const LOGIN = { username: "them", password: "theirs" };
export const WEBHOOK = { url: "http://127.0.0.1:9/", types: ["sandbox.held"] };
export const SERVICE = { name: "idle", command: "sleep", args: ["infinity"] };
export const SECRET = { hosts: ["api.example"], headers: { authorization: "theirs" } };

/**
 * A pattern for `METHOD path`, the least role, and what else makes the request valid. The first that fits
 * counts. `byName` marks the routes that make an object of the given name in the caller's own project.
 */
const TABLE = [
  ["GET /v2/(user|teams/{teamId}|projects/{projectId})", "read"],
  ["GET /v\\d/sandboxes(/sessions|/snapshots|/{name})?", "read"],
  ["GET /v2/sandboxes/snapshots/tree", "read", ({ snapshotId }) => ({ query: { snapshotId } })],
  ["GET /v\\d/sandboxes/snapshots/{snapshotId}", "read"],
  ["GET /v\\d(/sandboxes)?/drives(/{name})?", "read"],
  [`GET ${SESSION}(/cmd(/{commandId}(/logs)?)?)?`, "read"],
  [`POST ${SESSION}/fs/read`, "read", () => ({ json: { path: "/etc/passwd" } })],
  [
    `GET ${OURS}/(project|projects|teams|images|pulls|registry-logins|secrets|templates|templates/{name})`,
    "read",
  ],
  [
    `GET ${OURS}/sessions/{sessionId}/(ports|connections|processes|usage|commands/{commandId}(/logs|/output)?)`,
    "read",
  ],
  [`GET ${OURS}/sandboxes/{name}/(services|explanation(/bundle)?)`, "read"],
  [`GET ${OURS}/events(/stream)?`, "read"],
  [`POST ${OURS}/mcp`, "read", () => PING],
  [`GET ${OURS}/diff`, "read", ({ sandbox }) => ({ query: { to: `sandbox:${sandbox}` } })],
  [`GET ${OURS}/\\w+/{\\w+}/file`, "read", () => ({ query: { path: "/etc/passwd" } })],
  [`GET ${OURS}/\\w+/{\\w+}/(files|archive|export)`, "read"],

  [
    "POST /v\\d/sandboxes",
    "run",
    ({ snapshotId }) => ({ json: { source: { type: "snapshot", snapshotId } } }),
  ],
  ["(PATCH|DELETE) /v2/sandboxes/{name}", "run"],
  ["POST /v\\d/sandboxes/{name}/fork", "run"],
  ["DELETE /v\\d/sandboxes/snapshots/{snapshotId}", "run"],
  ["POST /v\\d(/sandboxes)?/drives/{name}", "run", () => ({ byName: true })],
  ["POST /v\\d(/sandboxes)?/drives/{name}/fork", "run", () => ({ json: { name: "copy" } })],
  ["DELETE /v\\d(/sandboxes)?/drives/{name}", "run"],
  [`POST ${SESSION}/(stop|snapshot|interactive)`, "run"],
  [`POST ${SESSION}/extend-timeout`, "run", () => ({ json: { duration: 1000 } })],
  [`POST ${SESSION}/network-policy`, "run", () => ({ json: { mode: "deny-all" } })],
  [`POST ${SESSION}/cmd`, "run", () => ({ json: { command: "true" } })],
  [`POST ${SESSION}(/cmd)?/{commandId}/kill`, "run", () => ({ json: { signal: 9 } })],
  [`POST ${SESSION}/cmd/{commandId}/stdin`, "run", () => ({ json: { close: true } })],
  [`POST ${SESSION}/fs/mkdir`, "run", () => ({ json: { path: "made" } })],
  [`POST ${SESSION}/fs/write`, "run", () => ({ body: gzipSync(tar([{ name: "made", content: "" }])) })],
  [`POST ${OURS}/sandboxes/{name}/(forks|checkpoints|pause)`, "run"],
  [`POST ${OURS}/sandboxes/{name}/services`, "run", () => ({ json: SERVICE })],
  [`DELETE ${OURS}/sandboxes/{name}/services/{service}`, "run"],
  [`POST ${OURS}/sandboxes/{name}/rollback`, "run", ({ snapshotId }) => ({ json: { snapshotId } })],
  [`POST ${OURS}/sandboxes/{name}/preview-links`, "run", () => ({ json: { port: 3000 } })],
  [`POST ${OURS}/sessions/{sessionId}/ports/{port}/wait`, "run"],
  [`(PUT|DELETE) ${OURS}/\\w+/{\\w+}/hold`, "run"],
  [`PUT ${OURS}/templates/{name}`, "run", ({ snapshotId }) => ({ json: { snapshotId } })],
  [`DELETE ${OURS}/templates/{name}`, "run"],
  [`POST ${OURS}/pulls`, "run", ({ pulled }) => ({ json: { reference: pulled } })],
  [`DELETE ${OURS}/pulled-images/{name}`, "run"],

  [`PATCH ${OURS}/(project|projects/{projectId})`, "admin", () => ({ json: { quotas: { vcpus: 99 } } })],
  [`PUT ${OURS}/network-ceiling`, "admin", () => ({ json: { mode: "deny-all" } })],
  [`(GET|DELETE) ${OURS}/network-ceiling`, "admin"],
  [`PUT ${OURS}/secrets/{name}`, "admin", () => ({ json: SECRET, byName: true })],
  [`DELETE ${OURS}/secrets/{name}`, "admin"],
  [`PUT ${OURS}/registry-logins/{registry}`, "admin", () => ({ json: LOGIN, byName: true })],
  [`DELETE ${OURS}/registry-logins/{registry}`, "admin"],
  // A caller's own entries repeat the names that it tried.
  [
    `GET ${OURS}/audit(/export)?`,
    "admin",
    () => ({ query: { outcome: "succeeded", action: "sandbox.delete" } }),
  ],
  [`(GET|DELETE) ${OURS}/webhooks(/{webhookId}(/deliveries)?)?`, "admin"],
  [`POST ${OURS}/webhooks`, "admin", () => ({ json: WEBHOOK })],
  [`(GET ${OURS}/keys|DELETE ${OURS}/keys/{keyId})`, "admin"],
  [
    `POST ${OURS}/keys`,
    "admin",
    ({ projectId }) => ({ json: { name: "a", role: "read", project: projectId } }),
  ],
  [`POST ${OURS}/projects`, "owner", ({ teamId }) => ({ json: { name: "a", team: teamId } })],
  [`POST ${OURS}/teams`, "operator", () => ({ json: { name: "a" } })],
  [`(GET ${OURS}/(pool|nodes)|POST ${OURS}/pool/shrink)`, "operator"],
  [`(GET ${OURS}/pool/volumes|DELETE ${OURS}/pool/volumes/{volumeId})`, "operator"],
  [`(PUT|DELETE) ${OURS}/(images|image-aliases)/{name}`, "operator"],
];

/** What `{name}` stands for, by the segment before it. */
const NAMED = {
  sandboxes: "sandbox",
  drives: "drive",
  templates: "template",
  images: "image",
  "image-aliases": "image",
  "pulled-images": "pulled",
  secrets: "secret",
};

/** Gives `{route, role, about}` for each. `about(objects)` gives `{method, path, options, byName}`. */
export async function everyRoute(server) {
  const { paths } = await server.call("GET", `${OURS}/openapi.json`);
  return Object.entries(paths).flatMap(([template, item]) =>
    Object.keys(item).map((method) => describe(method.toUpperCase(), template)),
  );
}

function describe(method, template) {
  const route = `${method} ${template}`;
  const row = TABLE.find(([pattern]) => new RegExp(`^${pattern}$`).test(route));
  assert.ok(row, `${route} is new: add it to the table in ${import.meta.filename}`);
  const [, role, request] = row;
  const about = (objects) => {
    const path = template.replace(/(?<=([^/]+)\/){(\w+)}/g, (_, before, parameter) => {
      const value = { port: 3000, volumeId: "snap_none", service: "none", ...objects }[
        parameter === "name" ? NAMED[before] : parameter
      ];
      assert.ok(value, `there is no object for {${parameter}} in ${route}`);
      return encodeURIComponent(value);
    });
    const { byName, ...options } = request?.(objects) ?? {};
    return { method, path, options, byName };
  };
  return { route, role, about };
}
