// Turns the OpenAPI document into the JSON Schemas of one client's types, under that client's names.

import assert from "node:assert/strict";

import { MODULES } from "./names.mjs";

/** @import { Schema, Type } from "./names.mjs" */

const COMPONENTS = "#/components/schemas/";

/**
 * @param {Schema} document
 * @param {"node" | "python"} client
 * @returns {Record<string, Schema>} By name, which for Python is `module.Name`.
 */
export function clientSchemas(document, client) {
  const all = Object.entries(MODULES).flatMap(([module, types]) =>
    Object.entries(types).map(([key, type]) => {
      const own = { name: key, from: key, ...type, ...type[client] };
      const name = client === "python" ? `${module}.${own.name}` : own.name;
      return { ...own, key, name, isDeclared: type[client] !== false };
    }),
  );

  /**
   * A schema that has no name in this client is written in place.
   *
   * @param {string} $ref To a schema of the document, or the key of one of our types.
   * @returns {Schema}
   */
  function reference($ref) {
    const from = $ref.replace(COMPONENTS, "");
    const type = all.find((type) => ($ref === from ? type.key : type.from) === from);
    if (type) return type.isDeclared ? { $ref: `#/$defs/${type.name}` } : declare(type);
    return { ...simplify(lookUp(document, from)), description: undefined };
  }

  /**
   * Leaves only what a type can say, without null.
   *
   * @param {Schema} schema
   * @param {boolean} [isRequest]
   * @returns {Schema}
   */
  function simplify(schema, isRequest) {
    const description = schema.description?.replace(/^Ours: (.)/, (/** @type {string[]} */ ...[, first]) =>
      first.toUpperCase(),
    );
    if (schema.$ref) return { ...reference(schema.$ref), ...(description && { description }) };
    /** @type {Schema[] | undefined} */
    const variants = (schema.oneOf ?? schema.anyOf)?.filter((/** @type {Schema} */ it) => it.type !== "null");
    if (variants?.length === 1) return simplify(variants[0], isRequest);
    if (variants) return { description, anyOf: variants.map((variant) => simplify(variant, isRequest)) };
    assert.ok(!schema.properties && !schema.allOf, `names.mjs has no name for ${JSON.stringify(schema)}`);

    const type = [schema.type].flat().find((type) => type !== "null");
    const container = { array: "Sequence", object: "Mapping" }[String(type)];
    return {
      type,
      description,
      enum: schema.enum,
      format: schema.format === "binary" ? "binary" : undefined,
      items: schema.items && simplify(schema.items),
      additionalProperties: schema.additionalProperties && simplify(schema.additionalProperties),
      tsType: schema.tsType,
      "x-python-type": isRequest ? container : undefined,
    };
  }

  /**
   * @param {Type & { key: string, from: string | string[] }} type
   * @returns {Schema}
   */
  function declare(type) {
    const source = type.schema ?? merge([type.from].flat().map((path) => lookUp(document, path)));
    const description = type.description ?? source.description;
    if (!source.properties) return simplify({ ...source, description });

    const { pick, omit = [], required = [], nullable = [], types = {}, descriptions = {} } = type;
    const mentioned = [pick ?? [], omit, required, nullable, Object.keys({ ...types, ...descriptions })];
    for (const field of mentioned.flat()) {
      assert.ok(field in source.properties, `the document has no field ${field} for ${type.key}`);
    }
    const fields = pick ?? Object.keys(source.properties).filter((field) => !omit.includes(field));
    const properties = fields.map((field) => {
      const given = source.properties[field];
      const { description, ...value } = simplify(types[field] ?? given, type.request);
      const about = types[field] && (given.description ?? given.oneOf?.[0].description);
      return [
        field,
        {
          ...(nullable.includes(field) ? { anyOf: [value, { type: "null" }] } : value),
          description: descriptions[field] ?? about ?? description,
        },
      ];
    });
    return {
      type: "object",
      description,
      allOf: type.base && [reference(type.base)],
      properties: Object.fromEntries(properties),
      required: fields.filter((field) => required.includes(field) || source.required?.includes(field)),
    };
  }

  const schemas = all.filter((type) => type.isDeclared).map((type) => [type.name, declare(type)]);
  // This drops the keys whose value is undefined.
  return JSON.parse(JSON.stringify(Object.fromEntries(schemas)));
}

/**
 * @param {Schema} document
 * @param {string} from As in `Type`.
 * @returns {Schema}
 */
function lookUp(document, from) {
  const [route, pointer = ""] = from.startsWith("/") ? from.split("#") : [undefined, from];
  const root = route ? query(document.paths[route].get) : document.components.schemas;
  const schema = pointer
    .split("/")
    .filter(Boolean)
    .reduce((parent, key) => parent?.[key], root);
  assert.ok(schema, `the document has no schema ${from}`);
  return schema;
}

/** @param {{ parameters: Schema[] }} operation */
function query({ parameters }) {
  const fields = parameters.map(({ name, schema, description }) => [name, { ...schema, description }]);
  return { properties: Object.fromEntries(fields) };
}

/**
 * One object with the fields of all. A tag that they share takes each one's value.
 *
 * @param {Schema[]} schemas
 * @returns {Schema}
 */
function merge(schemas) {
  if (schemas.length === 1) return schemas[0];
  /** @type {Record<string, Schema>} */
  const properties = {};
  for (const [field, schema] of schemas.flatMap((it) => Object.entries(it.properties))) {
    properties[field] = {
      ...schema,
      enum: schema.enum && [...(properties[field]?.enum ?? []), ...schema.enum],
    };
  }
  return { properties, required: schemas.flatMap((it) => it.required ?? []) };
}
