// Our own npm packages, for a sandbox that has no way to a registry.

import fs from "node:fs";
import { join } from "node:path";

import { E2E_ROOT, REPOSITORY, succeed } from "./programs.mjs";

const MODULES = join(REPOSITORY, "node_modules");
const packed = new Map();

/** Gives the path of a tar file that has the package and all that it needs. */
export function packWithDependencies(name) {
  if (!packed.has(name)) packed.set(name, pack(name));
  return packed.get(name);
}

async function pack(name) {
  const names = new Set([name]);
  for (const each of names) {
    const manifest = JSON.parse(fs.readFileSync(join(MODULES, each, "package.json"), "utf8"));
    for (const needed of Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies })) {
      if (fs.existsSync(join(MODULES, needed))) names.add(needed);
    }
  }
  const archive = join(E2E_ROOT, `${name}.tar`);
  await succeed(["tar", "--create", "--file", archive, ...names], { cwd: MODULES });
  return archive;
}
