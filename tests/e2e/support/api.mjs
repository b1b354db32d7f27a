// The routes that keep and copy state, for what the SDKs lack or would hide by retrying and resuming.

import assert from "node:assert/strict";
import { gzipSync } from "node:zlib";

import { tar } from "./archives.mjs";

export const DAY = 24 * 60 * 60 * 1000;

const OURS = "/forkyard/v1";
const SANDBOXES = "/v2/sandboxes";
const SESSIONS = `${SANDBOXES}/sessions`;
const SNAPSHOTS = `${SANDBOXES}/snapshots`;

function routes(server, send) {
  const scoped = (method, path, json, query) =>
    send(method, path, { json, query: { projectId: server.projectId, ...query } });
  return {
    create: (json, version = "v2") =>
      send("POST", `/${version}/sandboxes`, { json: { projectId: server.projectId, ...json } }),
    get: (name) => scoped("GET", `${SANDBOXES}/${name}`),
    resume: (name, query) => scoped("GET", `${SANDBOXES}/${name}`, undefined, { resume: true, ...query }),
    pause: (name) => scoped("POST", `${OURS}/sandboxes/${name}/pause`),
    update: (name, json) => scoped("PATCH", `${SANDBOXES}/${name}`, json),
    delete: (name, query) => scoped("DELETE", `${SANDBOXES}/${name}`, undefined, query),
    fork: (name, json) => scoped("POST", `${SANDBOXES}/${name}/fork`, json),
    forks: (name, json) => scoped("POST", `${OURS}/sandboxes/${name}/forks`, json),
    checkpoint: (name, json) => scoped("POST", `${OURS}/sandboxes/${name}/checkpoints`, json),
    rollback: (name, snapshotId, json) =>
      scoped("POST", `${OURS}/sandboxes/${name}/rollback`, { snapshotId, ...json }),
    services: (name) => scoped("GET", `${OURS}/sandboxes/${name}/services`),
    setService: (name, json) => scoped("POST", `${OURS}/sandboxes/${name}/services`, json),
    deleteService: (name, service) => scoped("DELETE", `${OURS}/sandboxes/${name}/services/${service}`),
    hold: (name) => scoped("PUT", `${OURS}/sandboxes/${name}/hold`),
    release: (name) => scoped("DELETE", `${OURS}/sandboxes/${name}/hold`),

    session: (id) => send("GET", `${SESSIONS}/${id}`),
    stop: (id, json) => send("POST", `${SESSIONS}/${id}/stop`, { json }),
    snapshot: (id, json, version = "v2") =>
      send("POST", `/${version}/sandboxes/sessions/${id}/snapshot`, { json }),
    extend: (id, duration) => send("POST", `${SESSIONS}/${id}/extend-timeout`, { json: { duration } }),
    run: (id, json) => send("POST", `${SESSIONS}/${id}/cmd`, { json }),
    write: (id, name, content, mode) =>
      send("POST", `${SESSIONS}/${id}/fs/write`, {
        body: gzipSync(tar([{ name: name.slice(1), content, mode }])),
        headers: { "content-type": "application/gzip", "x-cwd": "/" },
      }),
    read: (id, path) => send("POST", `${SESSIONS}/${id}/fs/read`, { json: { path } }),
    commands: (id) => send("GET", `${SESSIONS}/${id}/cmd`),
    command: (session, id) => send("GET", `${OURS}/sessions/${session}/commands/${id}`),
    logs: (session, id) => send("GET", `${OURS}/sessions/${session}/commands/${id}/logs`),

    getSnapshot: (id) => send("GET", `${SNAPSHOTS}/${id}`),
    deleteSnapshot: (id) => send("DELETE", `${SNAPSHOTS}/${id}`),
    holdSnapshot: (id) => send("PUT", `${OURS}/snapshots/${id}/hold`),
    releaseSnapshot: (id) => send("DELETE", `${OURS}/snapshots/${id}/hold`),

    templates: () => scoped("GET", `${OURS}/templates`),
    template: (name) => scoped("GET", `${OURS}/templates/${name}`),
    putTemplate: (name, json) => scoped("PUT", `${OURS}/templates/${name}`, json),
    deleteTemplate: (name) => scoped("DELETE", `${OURS}/templates/${name}`),

    project: () => scoped("GET", `${OURS}/project`),
    updateProject: (json) => scoped("PATCH", `${OURS}/project`, json),
  };
}

/**
 * Each call must succeed, and gives its JSON or else its text. The same calls under `attempt` give the
 * raw reply. `headers` go with every call.
 */
export function apiOf(server, headers) {
  const attempt = (method, path, options) =>
    server.request(method, path, { ...options, headers: { ...options?.headers, ...headers } });
  const succeed = async (method, path, options) => {
    const { status, text, json } = await attempt(method, path, options);
    assert.ok(status < 300, `${method} ${path} answered ${status}: ${text}`);
    return json ?? text;
  };
  return { ...routes(server, succeed), attempt: routes(server, attempt) };
}

/** Every page of the project's `sandboxes`, `sessions` or `snapshots`, newest first. */
export async function listAll(server, kind, filter) {
  const path = kind === "sandboxes" ? SANDBOXES : `${SANDBOXES}/${kind}`;
  const query = { project: server.projectId, limit: 50, ...filter };
  const items = [];
  do {
    const page = await server.call("GET", path, { query });
    items.push(...page[kind]);
    query.cursor = page.pagination.next;
  } while (query.cursor !== null);
  return items;
}

/** The snapshots that can still be used, newest first: all of the project's, or one sandbox's. */
export async function keptSnapshots(server, name) {
  const snapshots = await listAll(server, "snapshots", name && { name });
  return snapshots.filter(({ status }) => status === "created");
}

export function idsOf(items) {
  return items.map(({ id }) => id);
}

export function times(count, action) {
  return Promise.all(Array.from({ length: count }, (_, number) => action(number)));
}
