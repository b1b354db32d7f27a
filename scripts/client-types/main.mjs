// Generates the clients' record types from docs/openapi.json. With --check it only fails if any is stale.
//
// Usage: node scripts/client-types/main.mjs [--check]

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";

import { compile } from "json-schema-to-typescript";
import prettier from "prettier";

import { DOCSTRINGS, MODULES } from "./names.mjs";
import { clientSchemas } from "./schemas.mjs";

/** @import { Schema } from "./names.mjs" */

const NODE_RECORDS = "clients/node/src/records.d.ts";
const PYTHON_RECORDS = "clients/python/src/forkyard/records";
const PYTHON = "target/tools/python/bin/python";
const NOTICE = "Generated from docs/openapi.json by `make client-types`. Do not edit.";
/** The Python generator quotes a key only if it is no identifier, and would rename `__engine`. */
const NOT_AN_IDENTIFIER = "<quoted>";

/**
 * @param {Record<string, Schema>} schemas
 * @returns {Promise<Record<string, string>>} Each file's text, by its path.
 */
async function nodeFiles(schemas) {
  const text = await compile({ $defs: schemas }, "Root", {
    additionalProperties: false,
    bannerComment: `// ${NOTICE}\n\n/** What the server takes and gives. Times and durations are in milliseconds. */`,
    unreachableDefinitions: true,
  });
  const options = { ...(await prettier.resolveConfig(NODE_RECORDS)), filepath: NODE_RECORDS };
  const tidied = text
    .replace("export type Root = unknown;\n", "")
    .replace(/\/\*\*\n +\* (.*)\n +\*\//g, "/** $1 */");
  return { [NODE_RECORDS]: await prettier.format(tidied, options) };
}

/**
 * @param {Record<string, Schema>} schemas
 * @returns {Record<string, string>}
 */
function pythonFiles(schemas) {
  const directory = fs.mkdtempSync(join(tmpdir(), "forkyard-types-"));
  try {
    const generator = [
      ...["-m", "datamodel_code_generator", "--input-file-type=jsonschema", `--output=${directory}`],
      ...["--output-model-type=typing.TypedDict", "--target-python-version=3.11", "--formatters=builtin"],
      ...["--enum-field-as-literal=all", "--use-object-type", "--use-exact-imports", "--skip-root-model"],
      ...["--use-schema-description", "--use-field-description", "--use-single-line-docstring"],
      // With postponed annotations, a TypedDict cannot tell at run time which of its keys are required.
      "--disable-future-imports",
      `--custom-file-header=# ${NOTICE}`,
    ];
    execFileSync(PYTHON, generator, { input: JSON.stringify({ $defs: withSpecialFieldsInBases(schemas) }) });
    const files = Object.keys(MODULES).map((module) => {
      const path = `${PYTHON_RECORDS}/${module}.py`;
      const input = fs
        .readFileSync(join(directory, `${module}.py`), "utf8")
        .replace(NOTICE, `$&\n"""${DOCSTRINGS[module]}"""`)
        .replaceAll(NOT_AN_IDENTIFIER, "");
      const format = ["-m", "ruff", "format", `--stdin-filename=${path}`];
      return [path, execFileSync(PYTHON, format, { input, encoding: "utf8" })];
    });
    return Object.fromEntries(files);
  } finally {
    fs.rmSync(directory, { recursive: true });
  }
}

/**
 * A class's body cannot hold `class`, and mangles `__engine`. `TypedDict(...)` can, but has no docstrings, so
 * only such fields go there, as a base of the class.
 *
 * @param {Record<string, Schema>} schemas
 * @returns {Record<string, Schema>}
 */
function withSpecialFieldsInBases(schemas) {
  const result = structuredClone(schemas);
  for (const [name, schema] of Object.entries(result)) {
    for (const field of Object.keys(schema.properties ?? {}).filter((it) => /^(class$|__)/.test(it))) {
      const base = (result[`${name}Base`] ??= { type: "object", properties: {}, required: [] });
      base.properties[NOT_AN_IDENTIFIER + field] = schema.properties[field];
      if (schema.required.includes(field)) base.required.push(NOT_AN_IDENTIFIER + field);
      delete schema.properties[field];
      schema.required = schema.required.filter((/** @type {string} */ it) => it !== field);
      schema.allOf = [{ $ref: `#/$defs/${name}Base` }];
    }
  }
  return result;
}

const { check } = parseArgs({ options: { check: { type: "boolean" } } }).values;
process.chdir(join(import.meta.dirname, "../.."));
const document = JSON.parse(fs.readFileSync("docs/openapi.json", "utf8"));
const files = {
  ...(await nodeFiles(clientSchemas(document, "node"))),
  ...pythonFiles(clientSchemas(document, "python")),
};
for (const [path, text] of Object.entries(files)) {
  if (fs.existsSync(path) && fs.readFileSync(path, "utf8") === text) continue;
  if (check) {
    console.error(`${path} is stale: run make client-types`);
    process.exitCode = 1;
  } else {
    fs.writeFileSync(path, text);
  }
}
