/** Reads the server's address and the key from the environment, and refuses what would not work. */

const DEFAULT_URL = "http://127.0.0.1:7440";
const NOT_A_KEY = "FORKYARD_TOKEN is not a JWT with owner_id and project_id.";
const ADVICE = "Use a key from your server, such as the file admin-token in its data directory.";

/**
 * @typedef {{ secure: boolean, host: string, port: number }} Server
 * @typedef {{ token: string, teamId: string, projectId: string }} Credentials
 */

/**
 * @param {string | undefined} text The value of `FORKYARD_URL`.
 * @returns {Server}
 */
export function parseServer(text) {
  const address = text?.trim() || DEFAULT_URL;
  // The messages leave the value out, since it may hold a password.
  if (!/^https?:\/\//i.test(address) || !URL.canParse(address)) {
    throw new Error(`FORKYARD_URL must be an http or https URL, such as ${DEFAULT_URL}`);
  }
  const url = new URL(address);
  if (url.href.replace(/\/+$/, "") !== url.origin) {
    throw new Error(`FORKYARD_URL cannot have a path, query or user name: use ${url.origin}`);
  }
  const secure = url.protocol === "https:";
  return {
    secure,
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (secure ? 443 : 80)),
  };
}

/** @param {string | undefined} text The value of `FORKYARD_TOKEN`. */
export function parseToken(text) {
  const token = text?.trim();
  if (!token) throw new Error(`FORKYARD_TOKEN is not set. ${ADVICE}`);
  if (!readClaims(token)) throw new Error(`${NOT_A_KEY} ${ADVICE}`);
  return token;
}

/**
 * @param {string | undefined} text The value of `FORKYARD_TOKEN`.
 * @param {NodeJS.ProcessEnv} [env] Speaks for a token that names no team and project.
 * @returns {Credentials}
 */
export function parseCredentials(text, env = {}) {
  const token = parseToken(text);
  const claims = readClaims(token);
  if (typeof claims?.owner_id === "string" && typeof claims.project_id === "string") {
    return { token, teamId: claims.owner_id, projectId: claims.project_id };
  }
  const [teamId, projectId] = [env.FORKYARD_TEAM?.trim(), env.FORKYARD_PROJECT?.trim()];
  if (teamId && projectId) return { token, teamId, projectId };
  throw new Error(
    `${NOT_A_KEY} ${ADVICE} For an OIDC token that has neither, set FORKYARD_TEAM and FORKYARD_PROJECT.`,
  );
}

/**
 * Whether this is a deployment's own OIDC token, which a server may accept as a key.
 *
 * @param {string} token
 */
export function isVercelsOwn(token) {
  return /^https:\/\/oidc\.vercel\.com(\/|$)/.test(String(readClaims(token)?.iss));
}

/**
 * @param {string} token
 * @returns {Record<string, unknown> | null} Unverified: judging the key is the server's job.
 */
function readClaims(token) {
  const payload = /^[\w-]+\.([\w-]+)\.[\w-]+$/.exec(token)?.[1] ?? "";
  try {
    return JSON.parse(Buffer.from(payload, "base64url").toString());
  } catch {
    return null;
  }
}
