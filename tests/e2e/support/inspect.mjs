// What the tests of diffs, browsing and export share.

import fs from "node:fs";

import { createSandbox, shell } from "./sandboxes.mjs";

const TREE_PROGRAM = fs.readFileSync(new URL("../programs/tree.mjs", import.meta.url), "utf8");

/** Runs `programs/tree.mjs` in a sandbox as root, without writing it to the sandbox's disk. */
export function runTree(sandbox, ...args) {
  const script = `node --input-type=module - ${args.join(" ")} <<<"$PROGRAM"`;
  return shell(sandbox, script, { sudo: true, env: { PROGRAM: TREE_PROGRAM } });
}

/** The state of every path at and beneath the roots, as the sandbox itself sees it. */
export async function walk(sandbox, ...roots) {
  return new Map(JSON.parse(await runTree(sandbox, "walk", ...roots)));
}

/** Creates a sandbox, from a snapshot if `from` names one, and runs `script` in it as root. */
export async function sandboxAfter(context, server, script, { from, ...params } = {}) {
  const source = from && { type: "snapshot", snapshotId: from };
  const sandbox = await createSandbox(context, server, { source, ...params });
  await shell(sandbox, `set -e\n${script}`, { sudo: true });
  return sandbox;
}

/** As `sandboxAfter`, and gives the id of a snapshot taken then. */
export async function snapshotAfter(...args) {
  return (await (await sandboxAfter(...args)).snapshot()).snapshotId;
}

/** Script text that nests directories in the current one until their path is longer than Linux takes. */
export const NEST_TOO_DEEP = `python3 -c '
import os
for _ in range(25): os.mkdir("z" * 200); os.chdir("z" * 200)'`;

/** The files that hold a disk's own CA, and so differ between disks that share no ancestor. */
export const AUTHORITY_FILES = [
  "/etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem",
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/ssl/gateway-ca.pem",
  "/usr/local/share/ca-certificates/vercel-proxy-ca.crt",
];

/** OpenSSL's link to a CA, which for a disk's own has a name of its own. */
export const HASH_LINK = /^\/etc\/ssl\/certs\/[0-9a-f]{8}\.\d+$/;
