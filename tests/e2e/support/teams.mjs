// Teams, projects and keys of a test's own.

import { randomBytes } from "node:crypto";

export const OURS = "/forkyard/v1";

export function uniqueName(prefix) {
  return `${prefix}-${randomBytes(4).toString("hex")}`;
}

/** Makes a project, in a new team unless one is named. Gives `{team, project}`, both names. */
export async function newProject(server, { team, project = "web" } = {}) {
  team ??= (await server.call("POST", `${OURS}/teams`, { json: { name: uniqueName("team") } })).team.name;
  await server.call("POST", `${OURS}/projects`, { json: { team, name: project } });
  return { team, project };
}

/** The server as the holder of `token` sees it: every helper that takes a server then acts as them. */
export function holderOf(server, token, fields) {
  const { url, binary } = server;
  return Object.assign(Object.create(Object.getPrototypeOf(server)), { url, binary, token }, fields);
}

/** Has `maker` make a key, and gives its holder, with the key's record as `key`. */
export async function newHolder(maker, role, request) {
  const { key, token } = await maker.call("POST", `${OURS}/keys`, { json: { name: role, role, ...request } });
  return holderOf(maker, token, { key, teamId: key.teamId, projectId: key.projectId });
}
