// Finds the public members of a package's classes, and notes which of them the tests themselves use.

import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { getCallSites } from "node:util";

const TESTS = new URL("..", import.meta.url).href;
const OF_EVERY_CLASS = ["constructor", "length", "name", "prototype"];

/** Gives the names that a package's declarations mark as private or internal, as `Class.member`. */
function hiddenMembers(name) {
  const directory = dirname(fileURLToPath(import.meta.resolve(name)));
  const declarations = fs.globSync("*.d.ts", { cwd: directory });
  const text = declarations.map((file) => fs.readFileSync(join(directory, file), "utf8")).join("");
  const hidden = /(?:^ +(?:private|protected) |\/\*\* @internal \*\/\s+)(?:static |get )?(\w+)/gm;
  return [...text.matchAll(/declare class (\w+)(.*?)^}/gms)].flatMap(([, owner, body]) =>
    [...body.matchAll(hidden)].map(([, member]) => `${owner}.${member}`),
  );
}

/**
 * Watches every public method and getter of the classes in `exports`, which the `packages` declare. Gives the set
 * of those that no test has used yet. A call from one member to another does not count.
 */
export function watch(exports, packages) {
  const hidden = packages.flatMap(hiddenMembers);
  const unused = new Set();
  const noting = (label, original) =>
    function (...args) {
      if (getCallSites(2)[1]?.scriptName.startsWith(TESTS)) unused.delete(label);
      return original.apply(this, args);
    };
  for (const [name, value] of Object.entries(exports)) {
    if (!String(value).startsWith("class")) continue;
    for (const holder of [value, value.prototype]) {
      for (const [member, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
        const label = `${name}.${member}`;
        const isOwn = holder === value ? !OF_EVERY_CLASS.includes(member) : member !== "constructor";
        if (!isOwn || member.startsWith("_") || hidden.includes(label)) continue;
        const kind = descriptor.get ? "get" : "value";
        Object.defineProperty(holder, member, { ...descriptor, [kind]: noting(label, descriptor[kind]) });
        unused.add(label);
      }
    }
  }
  assert.ok(unused.size > 0, `found no members in ${packages}`);
  return unused;
}

/** Compares an object's fields with `expected`, where a function tests its field. */
export function assertFields(object, expected) {
  for (const [name, wanted] of Object.entries(expected)) {
    const actual = object[name];
    if (typeof wanted === "function") assert.ok(wanted(actual), `${name} is ${actual}`);
    else assert.deepEqual({ [name]: actual }, { [name]: wanted });
  }
}

export const positive = (number) => number > 0;
export const recent = (time) => time >= performance.timeOrigin && time <= Date.now();
export const future = (time) => time > Date.now();
