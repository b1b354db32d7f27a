/** The calls that Forkyard has and Vercel does not. `api.d.ts` describes each, and this is checked against it. */

import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";

import { Connection, ForkyardError } from "./connection.js";
import { parseServer, parseToken } from "./settings.js";
import {
  commandIds,
  idOf,
  identify,
  sandboxName,
  serviceName,
  sessionId,
  snapshotId,
  vercelPath,
  vercelSessionPath,
  requireText,
} from "./subjects.js";

/** @import * as api from "./api.js" */

export { ForkyardError };

/** @implements {api.Forkyard} */
export class Forkyard {
  #connection;

  /** @param {api.Options} [options] */
  constructor({ url = process.env.FORKYARD_URL, token = process.env.FORKYARD_TOKEN } = {}) {
    this.#connection = new Connection(parseServer(url), parseToken(token));
  }

  /** @type {api.Forkyard["fork"]} */
  async fork(sandbox, { name, ...options } = {}) {
    const [fork] = await this.forkMany(sandbox, name === undefined ? 1 : [name], options);
    return fork;
  }

  /** @type {api.Forkyard["forkMany"]} */
  async forkMany(sandbox, which, { live, memory, idempotencyKey, signal, ...overrides } = {}) {
    const body = { [Array.isArray(which) ? "names" : "count"]: which, live, __memory: memory, overrides };
    const path = await this.#sandboxPath(sandbox, "forks");
    const { forks } = await this.#connection.call("POST", path, { body, idempotencyKey, signal });
    return forks.map((/** @type {{ sandbox: api.SandboxRecord }} */ fork) => fork.sandbox);
  }

  /** @type {api.Forkyard["checkpoint"]} */
  async checkpoint(sandbox, { memory, ...options } = {}) {
    const body = { __memory: memory, ...options };
    const path = await this.#sandboxPath(sandbox, "checkpoints");
    return (await this.#connection.call("POST", path, { body })).snapshot;
  }

  /** @type {api.Forkyard["rollback"]} */
  async rollback(sandbox, snapshot, { memory } = {}) {
    const body = { snapshotId: snapshotId(snapshot), __memory: memory };
    const path = await this.#sandboxPath(sandbox, "rollback");
    return (await this.#connection.call("POST", path, { body })).sandbox;
  }

  /** @type {api.Forkyard["updateSandbox"]} */
  async updateSandbox(sandbox, body) {
    const path = await vercelPath(this.#connection, sandbox);
    return (await this.#connection.call("PATCH", path, { body })).sandbox;
  }

  /** @type {api.Forkyard["pause"]} */
  async pause(sandbox) {
    return (await this.#connection.call("POST", await this.#sandboxPath(sandbox, "pause"))).sandbox;
  }

  /** @type {api.Forkyard["resume"]} */
  async resume(sandbox, { memory } = {}) {
    const path = await vercelPath(this.#connection, sandbox);
    return (await this.#connection.call("GET", path, { query: { resume: true, __memory: memory } })).sandbox;
  }

  /** @type {api.Forkyard["stop"]} */
  async stop(session, { memory } = {}) {
    const path = `${vercelSessionPath(await sessionId(this.#connection, session))}/stop`;
    return (await this.#connection.call("POST", path, { body: { __memory: memory } })).sandbox;
  }

  /** @type {api.Forkyard["setService"]} */
  async setService(sandbox, body) {
    const path = await this.#sandboxPath(sandbox, "services");
    const { services } = await this.#connection.call("POST", path, { body });
    return services.find((/** @type {api.Service} */ { name }) => name === body.name);
  }

  /** @type {api.Forkyard["listServices"]} */
  async listServices(sandbox) {
    return (await this.#connection.call("GET", await this.#sandboxPath(sandbox, "services"))).services;
  }

  /** @type {api.Forkyard["deleteService"]} */
  async deleteService(sandbox, service) {
    const path = await this.#sandboxPath(sandbox, "services", serviceName(service));
    await this.#connection.call("DELETE", path);
  }

  /** @param {api.Subject} subject */
  hold(subject) {
    return this.#setHold("PUT", subject);
  }

  /** @param {api.Subject} subject */
  release(subject) {
    return this.#setHold("DELETE", subject);
  }

  /** @type {api.Forkyard["buildTemplate"]} */
  async buildTemplate(name, recipe, { memory, signal } = {}) {
    const { template, built } = await this.#connection.call("PUT", templatePath(name), {
      body: { __memory: memory, ...recipe },
      signal,
    });
    return { ...template, built };
  }

  /** @type {api.Forkyard["setTemplate"]} */
  async setTemplate(name, snapshot) {
    const body = { snapshotId: snapshotId(snapshot) };
    return (await this.#connection.call("PUT", templatePath(name), { body })).template;
  }

  /** @type {api.Forkyard["getTemplate"]} */
  async getTemplate(name) {
    return (await this.#connection.call("GET", templatePath(name))).template;
  }

  /** @type {api.Forkyard["listTemplates"]} */
  async listTemplates() {
    return (await this.#connection.call("GET", route("templates"))).templates;
  }

  /** @type {api.Forkyard["deleteTemplate"]} */
  async deleteTemplate(name) {
    return (await this.#connection.call("DELETE", templatePath(name))).template;
  }

  /** @type {api.Forkyard["getProject"]} */
  async getProject() {
    return (await this.#connection.call("GET", route("project"))).project;
  }

  /** @type {api.Forkyard["updateProject"]} */
  async updateProject(body, project) {
    const path = project === undefined ? route("project") : route("projects", idOf(project, "a project"));
    return (await this.#connection.call("PATCH", path, { body })).project;
  }

  /** @type {api.Forkyard["createProject"]} */
  async createProject(name, { team } = {}) {
    return (await this.#connection.call("POST", route("projects"), { body: { name, team } })).projects;
  }

  /** @type {api.Forkyard["listProjects"]} */
  async listProjects() {
    return (await this.#connection.call("GET", route("projects"))).projects;
  }

  /** @type {api.Forkyard["createTeam"]} */
  async createTeam(name) {
    return (await this.#connection.call("POST", route("teams"), { body: { name } })).team;
  }

  /** @type {api.Forkyard["listTeams"]} */
  async listTeams() {
    return (await this.#connection.call("GET", route("teams"))).teams;
  }

  /** @type {api.Forkyard["createKey"]} */
  async createKey(name, settings) {
    const { key, token } = await this.#connection.call("POST", route("keys"), {
      body: { ...settings, name },
    });
    return { ...key, token };
  }

  /** @type {api.Forkyard["listKeys"]} */
  async listKeys() {
    const keys = [];
    let cursor;
    do {
      const page = await this.#connection.call("GET", route("keys"), { query: { cursor } });
      keys.push(...page.keys);
      cursor = page.pagination.next;
    } while (cursor);
    return keys;
  }

  /** @type {api.Forkyard["revokeKey"]} */
  async revokeKey(key) {
    return (await this.#connection.call("DELETE", route("keys", idOf(key, "a key")))).key;
  }

  /** @type {api.Forkyard["explain"]} */
  async explain(sandbox, { commandId } = {}) {
    const path = await this.#sandboxPath(sandbox, "explanation");
    return this.#connection.call("GET", path, { query: { commandId } });
  }

  /** @type {api.Forkyard["getExplanationBundle"]} */
  async getExplanationBundle(sandbox, query = {}) {
    const path = await this.#sandboxPath(sandbox, "explanation", "bundle");
    return this.#connection.call("GET", path, { query: { ...query } });
  }

  /** @type {api.Forkyard["getCommand"]} */
  async getCommand(command) {
    return (await this.#connection.call("GET", commandPath(command))).command;
  }

  /** @type {api.Forkyard["logs"]} */
  async *logs(command, { signal } = {}) {
    yield* this.#connection.stream(`${commandPath(command)}/logs`, { signal });
  }

  /** @type {api.Forkyard["output"]} */
  async *output(command, { offset, follow, signal } = {}) {
    const lines = this.#connection.stream(`${commandPath(command)}/output`, {
      query: { offset, follow },
      signal,
    });
    for await (const line of lines)
      yield line.command ? line : { ...line, data: Buffer.from(line.data, "base64") };
  }

  /** @type {api.Forkyard["diff"]} */
  async diff({ from, to, patch, path, signal }) {
    const query = { from: from && (await this.#reference(from)), to: await this.#reference(to), patch, path };
    return this.#connection.call("GET", route("diff"), { query, signal });
  }

  /** @type {api.Forkyard["listFiles"]} */
  async listFiles(subject, path) {
    return this.#connection.call("GET", await this.#subjectPath(subject, "files"), { query: { path } });
  }

  /** @type {api.Forkyard["readFile"]} */
  async readFile(subject, path, options) {
    return buffer(await this.downloadFile(subject, path, options));
  }

  /** @type {api.Forkyard["downloadFile"]} */
  async downloadFile(subject, path, { signal } = {}) {
    return this.#connection.open("GET", await this.#subjectPath(subject, "file"), {
      query: { path },
      signal,
    });
  }

  /** @type {api.Forkyard["downloadArchive"]} */
  async downloadArchive(subject, path, { signal } = {}) {
    return this.#connection.open("GET", await this.#subjectPath(subject, "archive"), {
      query: { path },
      signal,
    });
  }

  /** @type {api.Forkyard["exportSnapshot"]} */
  async exportSnapshot(snapshot, { signal } = {}) {
    return this.#connection.open("GET", route("snapshots", snapshotId(snapshot), "export"), { signal });
  }

  /** @type {api.Forkyard["importImage"]} */
  async importImage(name, archive, { signal } = {}) {
    const path = imagePath("images", name);
    const upload = typeof archive === "string" ? createReadStream(archive) : Readable.from(archive);
    return (await this.#connection.call("PUT", path, { upload, signal })).image;
  }

  /** @type {api.Forkyard["listImages"]} */
  async listImages() {
    return (await this.#connection.call("GET", route("images"))).images;
  }

  /** @type {api.Forkyard["deleteImage"]} */
  async deleteImage(name) {
    return (await this.#connection.call("DELETE", imagePath("images", name))).image;
  }

  /** @type {api.Forkyard["aliasImage"]} */
  async aliasImage(name, image) {
    return (await this.#connection.call("PUT", imagePath("image-aliases", name), { body: { image } })).image;
  }

  /** @type {api.Forkyard["pullImage"]} */
  async pullImage(reference, { login, signal } = {}) {
    return (await this.#connection.call("POST", route("pulls"), { body: { reference, login }, signal }))
      .image;
  }

  /** @type {api.Forkyard["listPulls"]} */
  async listPulls() {
    return (await this.#connection.call("GET", route("pulls"))).pulls;
  }

  /** @type {api.Forkyard["deletePulledImage"]} */
  async deletePulledImage(reference) {
    return (await this.#connection.call("DELETE", imagePath("pulled-images", reference))).image;
  }

  /** @type {api.Forkyard["setRegistryLogin"]} */
  async setRegistryLogin(registry, body) {
    return (await this.#connection.call("PUT", loginPath(registry), { body })).login;
  }

  /** @type {api.Forkyard["listRegistryLogins"]} */
  async listRegistryLogins() {
    return (await this.#connection.call("GET", route("registry-logins"))).logins;
  }

  /** @type {api.Forkyard["deleteRegistryLogin"]} */
  async deleteRegistryLogin(registry) {
    return (await this.#connection.call("DELETE", loginPath(registry))).login;
  }

  /** @type {api.Forkyard["getPool"]} */
  async getPool() {
    return (await this.#connection.call("GET", route("pool"))).pool;
  }

  /** @type {api.Forkyard["shrinkPool"]} */
  async shrinkPool() {
    const { pool, returnedBytes } = await this.#connection.call("POST", route("pool", "shrink"));
    return { ...pool, returnedBytes };
  }

  /** @type {api.Forkyard["listSetAsideVolumes"]} */
  async listSetAsideVolumes() {
    return (await this.#connection.call("GET", route("pool", "volumes"))).volumes;
  }

  /** @type {api.Forkyard["deleteSetAsideVolume"]} */
  async deleteSetAsideVolume(id) {
    return (await this.#connection.call("DELETE", route("pool", "volumes", id))).volume;
  }

  /** @type {api.Forkyard["listNodes"]} */
  async listNodes() {
    return (await this.#connection.call("GET", route("nodes"))).nodes;
  }

  /** @type {api.Forkyard["setNetworkCeiling"]} */
  async setNetworkCeiling(body) {
    return (await this.#connection.call("PUT", route("network-ceiling"), { body })).ceiling;
  }

  /** @type {api.Forkyard["getNetworkCeiling"]} */
  async getNetworkCeiling() {
    return (await this.#connection.call("GET", route("network-ceiling"))).ceiling;
  }

  /** @type {api.Forkyard["deleteNetworkCeiling"]} */
  async deleteNetworkCeiling() {
    await this.#connection.call("DELETE", route("network-ceiling"));
  }

  /** @type {api.Forkyard["setSecret"]} */
  async setSecret(name, body) {
    return (await this.#connection.call("PUT", secretPath(name), { body })).secret;
  }

  /** @type {api.Forkyard["listSecrets"]} */
  async listSecrets() {
    return (await this.#connection.call("GET", route("secrets"))).secrets;
  }

  /** @type {api.Forkyard["deleteSecret"]} */
  async deleteSecret(name) {
    return (await this.#connection.call("DELETE", secretPath(name))).secret;
  }

  /** @type {api.Forkyard["listConnections"]} */
  async listConnections(session, { verdict, limit, cursor } = {}) {
    const path = await this.#sessionPath(session, "connections");
    return this.#connection.call("GET", path, { query: { verdict, limit, cursor } });
  }

  /** @type {api.Forkyard["listEvents"]} */
  async listEvents({ types, ...query } = {}) {
    return this.#connection.call("GET", route("events"), { query: { ...query, type: types?.join() } });
  }

  /** @type {api.Forkyard["followEvents"]} */
  async *followEvents({ types, signal, ...query } = {}) {
    yield* this.#connection.events(route("events", "stream"), {
      query: { ...query, type: types?.join() },
      signal,
    });
  }

  /** @type {api.Forkyard["listAudit"]} */
  async listAudit(query = {}) {
    return this.#connection.call("GET", route("audit"), { query: { ...query } });
  }

  /** @type {api.Forkyard["exportAudit"]} */
  async *exportAudit({ signal, ...query } = {}) {
    yield* this.#connection.stream(route("audit", "export"), { query, signal });
  }

  /** @type {api.Forkyard["createWebhook"]} */
  async createWebhook(url, { types } = {}) {
    const { webhook, secret } = await this.#connection.call("POST", route("webhooks"), {
      body: { url, types },
    });
    return { ...webhook, secret };
  }

  /** @type {api.Forkyard["listWebhooks"]} */
  async listWebhooks() {
    return (await this.#connection.call("GET", route("webhooks"))).webhooks;
  }

  /** @type {api.Forkyard["deleteWebhook"]} */
  async deleteWebhook(webhook) {
    return (await this.#connection.call("DELETE", route("webhooks", idOf(webhook, "a webhook")))).webhook;
  }

  /** @type {api.Forkyard["listDeliveries"]} */
  async listDeliveries(webhook, query = {}) {
    const path = route("webhooks", idOf(webhook, "a webhook"), "deliveries");
    return this.#connection.call("GET", path, { query: { ...query } });
  }

  /** @type {api.Forkyard["listPorts"]} */
  async listPorts(session) {
    return (await this.#connection.call("GET", await this.#sessionPath(session, "ports"))).ports;
  }

  /** @type {api.Forkyard["listProcesses"]} */
  async listProcesses(session) {
    return this.#connection.call("GET", await this.#sessionPath(session, "processes"));
  }

  /** @type {api.Forkyard["getUsage"]} */
  async getUsage(session) {
    return (await this.#connection.call("GET", await this.#sessionPath(session, "usage"))).samples;
  }

  /** @type {api.Forkyard["waitForPort"]} */
  async waitForPort(session, port, { timeout, signal } = {}) {
    const path = await this.#sessionPath(session, "ports", `${port}`, "wait");
    return (await this.#connection.call("POST", path, { body: { timeout }, signal })).port;
  }

  /** @type {api.Forkyard["createPreviewLink"]} */
  async createPreviewLink(sandbox, port, { lifetime } = {}) {
    const path = await this.#sandboxPath(sandbox, "preview-links");
    return this.#connection.call("POST", path, { body: { port, lifetime } });
  }

  /**
   * @param {string} method
   * @param {api.Subject} subject
   */
  async #setHold(method, subject) {
    const reply = await this.#connection.call(method, await this.#subjectPath(subject, "hold"));
    return reply.sandbox ?? reply.snapshot;
  }

  /**
   * @param {api.SandboxLike} sandbox
   * @param {string[]} segments
   */
  async #sandboxPath(sandbox, ...segments) {
    return route("sandboxes", await sandboxName(this.#connection, sandbox), ...segments);
  }

  /**
   * @param {api.SessionLike} session
   * @param {string[]} segments
   */
  async #sessionPath(session, ...segments) {
    return route("sessions", await sessionId(this.#connection, session), ...segments);
  }

  /**
   * @param {api.Subject} subject
   * @param {string} action
   */
  async #subjectPath(subject, action) {
    const { kind, id } = await identify(this.#connection, subject);
    return route(kind === "sandbox" ? "sandboxes" : "snapshots", id, action);
  }

  /** @param {api.Subject} subject */
  async #reference(subject) {
    const { kind, id } = await identify(this.#connection, subject);
    return `${kind}:${id}`;
  }
}

/** @param {string[]} segments */
function route(...segments) {
  return `/forkyard/v1/${segments.map(encodeURIComponent).join("/")}`;
}

/** @param {string} name */
function templatePath(name) {
  return route("templates", requireText(name, "a template's name"));
}

/** @param {string} name */
function secretPath(name) {
  return route("secrets", requireText(name, "a secret's name"));
}

/** @param {api.CommandLike} given */
function commandPath(given) {
  const { session, command } = commandIds(given);
  return route("sessions", session, "commands", command);
}

/**
 * @param {string} kind
 * @param {string} name
 */
function imagePath(kind, name) {
  return route(kind, requireText(name, "an image's name"));
}

/** @param {string} registry */
function loginPath(registry) {
  return route("registry-logins", requireText(registry, "a registry's host"));
}
