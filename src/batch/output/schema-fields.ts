// What a JSON schema says of an answer's top-level fields: their order, their types, and which are labels.
import { isRecord } from "../../protocol/request-check.js";
import { type CellType, cellOfJson } from "../table/cell.js";

export interface SchemaField {
  /** Null for an answer that is not an object. */
  name: string | null;
  /** Given only where the schema allows one type, beside null. */
  type?: CellType;
  /** An enum or a boolean. */
  isLabel: boolean;
}

type Schema = Record<string, unknown>;

const TYPES: Record<string, CellType> = {
  string: "text",
  integer: "integer",
  number: "number",
  boolean: "boolean",
  array: "json",
  object: "json",
};

function resolve(root: Schema, reference: string): unknown {
  const names = decodeURIComponent(reference).split("/").slice(1);
  return names.reduce<unknown>(
    (parent, name) => Reflect.get(Object(parent), name.replaceAll("~1", "/").replaceAll("~0", "~")),
    root,
  );
}

/** The schema, and every one that it reaches through a reference or a combination. */
function branchesOf(root: Schema, schema: unknown, found = new Set<Schema>()): Set<Schema> {
  if (!isRecord(schema) || found.has(schema)) return found;
  found.add(schema);
  const target = typeof schema.$ref === "string" ? resolve(root, schema.$ref) : undefined;
  for (const next of [target, schema.allOf, schema.anyOf, schema.oneOf].flat()) branchesOf(root, next, found);
  return found;
}

function fieldOf(name: string | null, branches: Schema[]): SchemaField {
  const values = branches.flatMap((branch) =>
    [branch.enum ?? [], "const" in branch ? [branch.const] : []].flat(),
  );
  const declared = branches.flatMap(({ type, format }) =>
    [type].flat().map((each) => (each === "string" && format === "date" ? "date" : TYPES[String(each)])),
  );
  const types = [...new Set([...declared, ...values.map((value) => cellOfJson(value)?.type)])].filter(
    Boolean,
  );
  const isLabel =
    values.length > 1 || branches.some((branch) => "enum" in branch) || types.includes("boolean");
  return { name, type: types.length === 1 ? types[0] : undefined, isLabel };
}

export function fieldsOfSchema(root: Schema): SchemaField[] {
  const branches = [...branchesOf(root, root)];
  const properties = new Map<string, Set<Schema>>();
  for (const branch of branches) {
    for (const [name, schema] of Object.entries(isRecord(branch.properties) ? branch.properties : {}))
      properties.set(name, branchesOf(root, schema, properties.get(name)));
  }
  if (properties.size > 0) return [...properties].map(([name, found]) => fieldOf(name, [...found]));
  // An object with no listed properties has whatever fields its answers bring.
  return branches.some(({ type }) => type === "object") ? [] : [fieldOf(null, branches)];
}
