// Reads an untrusted JSON schema into a checked graph, without recursion.

import { unescape as unescapeUri } from "node:querystring";
import { stringifyJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import { isRecord, quote, shorten } from "../protocol/request-check.js";
import { FORMAT_PATTERNS } from "./formats.js";
import type { Numeric } from "./numbers.js";
import { type Budget, invalid, tooLarge, unsupported } from "./refusals.js";

export const JSON_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;
export type JsonType = (typeof JSON_TYPES)[number];

const COUNTS = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"] as const;
const BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"] as const;
export type CountKeyword = (typeof COUNTS)[number];

/** Every other keyword that constrains a value. Names that JSON Schema does not define are ignored, as it says. */
const UNSUPPORTED_KEYWORDS =
  `if then else contains minContains maxContains dependencies dependentRequired dependentSchemas
  unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef formatMinimum formatMaximum
  formatExclusiveMinimum formatExclusiveMaximum`.split(/\s+/);

/** The keywords of all drafts, in the spelling of 2020-12. `$ref` is one of `allOf`, and `const` an `enum`. */
export interface Schema
  extends Partial<Record<CountKeyword, number> & Record<(typeof BOUNDS)[number], Numeric>> {
  id: number;
  path: string;
  /** With "number" it also holds "integer". */
  types?: JsonType[];
  /** OpenAPI's `nullable` on a schema with no type: null fits, whatever the other keywords say. */
  orNull?: boolean;
  enum?: unknown[];
  allOf?: Schema[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  not?: Schema;
  properties?: Map<string, Schema>;
  patternProperties?: Map<string, Schema>;
  additionalProperties?: Schema;
  propertyNames?: Schema;
  required?: string[];
  prefixItems?: Schema[];
  items?: Schema;
  uniqueItems?: boolean;
  pattern?: string;
  format?: string;
}

/** A schema as the user wrote it, and where. */
interface Source {
  json: Record<string, unknown>;
  path: string;
  depth: number;
  /** The schema that "#" stands for here. */
  base: { json: unknown; path: string };
}

const isString = (value: unknown): value is string => typeof value === "string";
const isBoolean = (value: unknown): value is boolean => typeof value === "boolean";
const isNumber = (value: unknown): value is Numeric => Number.isFinite(value) || typeof value === "bigint";
const isCount = (value: unknown): value is Numeric =>
  (Number.isInteger(value) || typeof value === "bigint") && (value as Numeric) >= 0;
const isList = (value: unknown): value is unknown[] => Array.isArray(value);
const isFilledList = (value: unknown): value is unknown[] => isList(value) && value.length > 0;
const isNames = (value: unknown): value is string[] => isList(value) && value.every(isString);
const isType = (value: unknown): value is JsonType => JSON_TYPES.includes(value as JsonType);
const isTypes = (value: unknown): value is JsonType | JsonType[] =>
  isType(value) || (isFilledList(value) && value.every(isType));

function take<T>(source: Source, keyword: string, fits: (value: unknown) => value is T, kind: string) {
  const value = source.json[keyword];
  if (value === undefined || fits(value)) return value;
  throw invalid(`${source.path}.${keyword}`, `must be ${kind}, but is ${quote(value)}.`);
}

function readValues(source: Source, schema: Schema): void {
  const { json } = source;
  const type = take(source, "type", isTypes, `one or more of ${JSON_TYPES.join(", ")}`);
  if (type) {
    const types = new Set([type].flat());
    if (types.has("number")) types.add("integer");
    if (json.nullable === true) types.add("null");
    schema.types = [...types];
  }
  schema.orNull = !type && json.nullable === true;
  schema.enum = take(source, "enum", isFilledList, "a list of values");
  schema.required = take(source, "required", isNames, "a list of names");
  // Pydantic leaves a tag that has a default out of `required`, but cannot read a union without it.
  const tag = isRecord(json.discriminator) && json.discriminator.propertyName;
  if (isString(tag)) schema.required = [...(schema.required ?? []), tag];
  schema.uniqueItems = take(source, "uniqueItems", isBoolean, "true or false");
  schema.pattern = take(source, "pattern", isString, "a string");
  schema.format = take(source, "format", isString, "a string");
  for (const keyword of COUNTS) {
    const count = take(source, keyword, isCount, "an integer of at least 0");
    schema[keyword] = typeof count === "bigint" ? Number(count) : count;
  }
  for (const keyword of BOUNDS) {
    if (keyword.startsWith("exclusive") && isBoolean(json[keyword])) continue;
    schema[keyword] = take(source, keyword, isNumber, "a number");
  }
  // Draft 4, which OpenAPI 3.0 still follows.
  if (json.exclusiveMinimum === true) schema.exclusiveMinimum = schema.minimum;
  if (json.exclusiveMaximum === true) schema.exclusiveMaximum = schema.maximum;
  if ((schema.multipleOf ?? 1) <= 0) throw invalid(`${source.path}.multipleOf`, "must be above 0.");
}

function follow(reference: string, { path, base }: Source): { json: unknown; path: string } {
  const at = `${path}.$ref`;
  if (reference !== "#" && !reference.startsWith("#/")) {
    throw unsupported(at, `: ${quote(reference)} is not a path within the schema, such as "#/$defs/Name".`);
  }
  let target = base;
  for (const step of reference.split("/").slice(1)) {
    const key = unescapeUri(step).replaceAll("~1", "/").replaceAll("~0", "~");
    const { json } = target;
    if (typeof json !== "object" || json === null || !Object.hasOwn(json, key)) {
      throw invalid(at, `is ${quote(reference)}, which is not in the schema.`);
    }
    target = { json: Reflect.get(json, key), path: `${target.path}.${shorten(key)}` };
  }
  return target;
}

/** A subschema without the keywords that cannot be enforced: those that never can, and those at the `dropped` paths. */
function loosened({ json, path }: Source, dropped: ReadonlySet<string>): Source["json"] {
  const isKept = ([keyword, value]: [string, unknown]) => {
    if (keyword === "format" && isString(value)) return FORMAT_PATTERNS.has(value) || value === "int32";
    return !UNSUPPORTED_KEYWORDS.includes(keyword) && !dropped.has(`${path}.${keyword}`);
  };
  const kept = Object.fromEntries(Object.entries(json).filter(isKept));
  // The branches of a oneOf can still be followed, if not kept apart.
  return { anyOf: kept.oneOf ? undefined : json.oneOf, ...kept };
}

/** Reads the schemas of one request. */
export class SchemaReader {
  #count = 0;
  /** The subschemas found so far. It is also the worklist, since a Map's iterator visits entries added meanwhile. */
  readonly #found = new Map<unknown, [Source, Schema]>();

  constructor(
    private readonly limits: Limits,
    private readonly budget: Budget,
  ) {}

  /** `json` must have passed the check of its JSON depth. With `dropped`, it is loosened. */
  read(json: unknown, path: string, dropped?: ReadonlySet<string>): Schema {
    const bytes = Buffer.byteLength(stringifyJson(json) ?? "");
    if (bytes > this.limits.maxSchemaBytes) {
      throw tooLarge(
        path,
        `has ${bytes} bytes, over the limit of ${this.limits.maxSchemaBytes} (--max-schema-bytes).`,
      );
    }
    this.#found.clear();
    const root = this.#visit(json, path, { depth: 0, base: { json, path } });
    for (const [source, schema] of this.#found.values()) {
      if (dropped) source.json = loosened(source, dropped);
      const refused = UNSUPPORTED_KEYWORDS.find((keyword) => source.json[keyword] !== undefined);
      if (refused) throw unsupported(`${source.path}.${refused}`);
      readValues(source, schema);
      this.#readSubschemas(source, schema);
    }
    return root;
  }

  #visit(json: unknown, path: string, parent: Pick<Source, "depth" | "base">): Schema {
    this.budget.spend(40, path);
    const schema = this.#found.get(json)?.[1] ?? { id: this.#count++, path };
    if (isBoolean(json)) return json ? schema : { ...schema, types: [] };
    if (!isRecord(json)) throw invalid(path, `must be a schema, but is ${quote(json)}.`);
    if (parent.depth >= this.limits.maxSchemaDepth) {
      throw tooLarge(path, `nests deeper than ${this.limits.maxSchemaDepth} schemas (--max-schema-depth).`);
    }
    const base = isString(json.$id) && !json.$id.startsWith("#") ? { json, path } : parent.base;
    if (!this.#found.has(json))
      this.#found.set(json, [{ json, path, depth: parent.depth + 1, base }, schema]);
    return schema;
  }

  #readSubschemas(source: Source, schema: Schema): void {
    const { json, path } = source;
    const one = (keyword: string) =>
      json[keyword] === undefined ? undefined : this.#visit(json[keyword], `${path}.${keyword}`, source);
    const list = (keyword: string, fits = isFilledList) =>
      take(source, keyword, fits, "a list of schemas")?.map((item, index) =>
        this.#visit(item, `${path}.${keyword}[${index}]`, source),
      );
    const named = (keyword: string) => {
      const record = take(source, keyword, isRecord, "an object of schemas");
      const visit = (name: string) =>
        this.#visit(record?.[name], `${path}.${keyword}.${shorten(name)}`, source);
      return record && new Map(Object.keys(record).map((name) => [name, visit(name)]));
    };

    schema.allOf = list("allOf") ?? [];
    const reference = take(source, "$ref", isString, "a string");
    if (reference !== undefined) {
      const target = follow(reference, source);
      schema.allOf.unshift(this.#visit(target.json, target.path, { ...source, depth: 0 }));
    }
    if (json.const !== undefined) schema.allOf.push({ id: this.#count++, path, enum: [json.const] });
    schema.anyOf = list("anyOf");
    schema.oneOf = list("oneOf");
    schema.not = one("not");
    schema.properties = named("properties");
    schema.patternProperties = named("patternProperties");
    schema.additionalProperties = one("additionalProperties");
    schema.propertyNames = one("propertyNames");
    const olderTuple = isList(json.items);
    schema.prefixItems = list(olderTuple ? "items" : "prefixItems", isList);
    schema.items = one(olderTuple ? "additionalItems" : "items");
  }
}
