// Prints a CycloneDX bill of materials for the binary: the locked crates that it and its embedded agent
// are built from on this platform, and the dashboard's xterm.js. `cargo metadata` would also list crates
// behind features that are off.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";

/** @typedef {{ name: string, version: string, license: string, dependsOn: Set<string> }} Crate */

const REPOSITORY = join(import.meta.dirname, "..");
const LOCKED = /^name = "(.+)"\nversion = "(.+)"\nsource = ".+"\nchecksum = "(.+)"$/gm;
const TREE_LINE = /^(\d+)(\S+) v(\S+) .*\|(.*)\|/gm;

const lockfile = fs.readFileSync(join(REPOSITORY, "Cargo.lock"), "utf8");
const checksums = new Map(
  Array.from(lockfile.matchAll(LOCKED), ([, name, version, checksum]) => [`${name}@${version}`, checksum]),
);

/** @type {Map<string, Crate>} */
const crates = new Map();

/**
 * Adds a package and all that it is built from to `crates`, and gives its key there.
 *
 * @param {string} root
 */
function collect(root) {
  const options = ["--locked", "--edges=no-dev", "--prefix=depth", "--format={p} |{l}|", "--color=never"];
  const tree = execFileSync("cargo", ["tree", "--package", root, ...options], {
    cwd: REPOSITORY,
    encoding: "utf8",
  });
  /** @type {string[]} The crate that was last seen at each depth. */
  const ancestors = [];
  for (const [, depth, name, version, license] of tree.matchAll(TREE_LINE)) {
    const key = `${name}@${version}`;
    if (!crates.has(key)) crates.set(key, { name, version, license, dependsOn: new Set() });
    crates.get(ancestors[Number(depth) - 1])?.dependsOn.add(key);
    ancestors[Number(depth)] = key;
  }
  return ancestors[0];
}

/** @param {[string, Crate]} entry */
function component([key, { name, version, license }]) {
  const content = checksums.get(key);
  return {
    type: "library",
    "bom-ref": key,
    name,
    version,
    // Older crates write a choice of licences with a slash, which SPDX does not allow.
    licenses: [{ expression: license.replace(/ *\/ */g, " OR ") }],
    // Our own crates are in no registry, where a scanner might find another's of the same name.
    ...(content && {
      purl: `pkg:cargo/${name}@${encodeURIComponent(version)}`,
      hashes: [{ alg: "SHA-256", content }],
    }),
  };
}

/**
 * An npm package that `make` copies into the dashboard.
 *
 * @param {string} name
 */
function embedded(name) {
  const { packages } = JSON.parse(fs.readFileSync(join(REPOSITORY, "package-lock.json"), "utf8"));
  const { version, license, integrity } = packages[`node_modules/${name}`];
  const content = Buffer.from(integrity.replace("sha512-", ""), "base64").toString("hex");
  return {
    type: "library",
    "bom-ref": `${name}@${version}`,
    name,
    version,
    licenses: [{ expression: license }],
    purl: `pkg:npm/${name.replace("@", "%40")}@${version}`,
    hashes: [{ alg: "SHA-512", content }],
  };
}

// The build script embeds the agent, so cargo does not know of that dependency.
const root = crates.get(collect("forkyard"));
root?.dependsOn.add(collect("forkyard-agent"));
const xterm = ["@xterm/xterm", "@xterm/addon-fit"].map(embedded);
for (const part of xterm) root?.dependsOn.add(part["bom-ref"]);

const [binary, ...components] = Array.from(crates, component);
const bill = {
  bomFormat: "CycloneDX",
  specVersion: "1.5",
  version: 1,
  metadata: { component: { ...binary, type: "application" } },
  components: [...components, ...xterm],
  dependencies: Array.from(crates, ([ref, { dependsOn }]) => ({ ref, dependsOn: [...dependsOn] })),
};
console.log(JSON.stringify(bill, null, 2));
