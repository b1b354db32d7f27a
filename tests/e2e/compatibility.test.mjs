// The tests that docs/compatibility.md names exist.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { REPOSITORY } from "./support/programs.mjs";

function read(...patterns) {
  const files = fs.globSync(patterns.map((pattern) => join(REPOSITORY, pattern)));
  return files.map((file) => fs.readFileSync(file, "utf8")).join("");
}

const sdk = read("tests/e2e/sdk/*.mjs", "tests/e2e/sdk-proxy.test.mjs");
const hasSdkTest = (name) => sdk.includes(`test("${name}"`) || sdk.includes(`: ${name}\``);
/** Whether each column's suite has a test of that name. */
const COLUMNS = [
  ...Array(3).fill(hasSdkTest),
  (name) => read("tests/e2e/official-cli.test.mjs").includes(`test("CLI: ${name}"`),
  (name) => read("tests/python/test_*.py").includes(`def test_${name}(`),
];

test("each cell of the table of features is a dash, or names tests that exist", () => {
  const [, rows] = /^\| Feature \|.*?\n.*?\n(.*?)\n\n/ms.exec(read("docs/compatibility.md"));
  for (const row of rows.split("\n")) {
    const [feature, ...cells] = row.slice(2, -2).split(" | ");
    assert.equal(cells.length, COLUMNS.length, feature);
    for (const [column, cell] of cells.entries()) {
      if (cell === "–") continue;
      for (const name of cell.slice(1, -1).split("`, `"))
        assert.ok(COLUMNS[column](name), `${feature}: ${name}`);
    }
  }
});
