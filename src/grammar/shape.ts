// Resolves $ref, allOf, anyOf, oneOf and not into disjunctive normal form. Schemas become a list of shapes, of which
// a value must fit one. A shape is a conjunction of schemas that have no alternatives left.
import { justAbove, type NumberLimits, type Numeric } from "./numbers.js";
import { type Budget, invalid, tooLarge } from "./refusals.js";
import { type CountKeyword, JSON_TYPES, type JsonType, type Schema } from "./schema.js";

/** The matcher follows alternatives side by side, and has room for twice this many. */
export const MAX_ALTERNATIVES = 1024;

export interface Shape {
  types: readonly JsonType[];
  /** The value meets the plain keywords of all of these. */
  parts: Schema[];
  /** It fits none of these: the other branches of a oneOf, or a not. `path` names that keyword. */
  excluded: { schemas: Schema[]; path: string }[];
}

const UNCONSTRAINED: Shape = { types: JSON_TYPES, parts: [], excluded: [] };

const KEYWORDS: [JsonType[], (keyof Schema)[]][] = [
  [["object"], ["properties", "patternProperties", "additionalProperties", "propertyNames", "required"]],
  [["object"], ["minProperties", "maxProperties"]],
  [["array"], ["prefixItems", "items", "uniqueItems", "minItems", "maxItems"]],
  [["string"], ["pattern", "format", "minLength", "maxLength"]],
  [
    ["number", "integer"],
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
  ],
];

/** The values that the shape's parts give a keyword. */
export function keywordValues<K extends keyof Schema>(
  { parts }: Shape,
  keyword: K,
): NonNullable<Schema[K]>[] {
  return parts.map((part) => part[keyword]).filter((value) => value != null);
}

export function largest(shape: Shape, keyword: CountKeyword): number {
  return keywordValues(shape, keyword).reduce((a, b) => Math.max(a, b), 0);
}

export function smallest(shape: Shape, keyword: CountKeyword): number {
  return keywordValues(shape, keyword).reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY);
}

/** Where a keyword stands, for a refusal. */
export function pathOf(shape: Shape, keyword: keyof Schema): string {
  const part = shape.parts.find((candidate) => candidate[keyword]);
  return part ? `${part.path}.${keyword}` : (shape.parts[0]?.path ?? "The schema");
}

/** Whether some keyword narrows the values of this type. */
export function constrains(shape: Shape, type: JsonType): boolean {
  const keywords = KEYWORDS.flatMap(([types, names]) => (types.includes(type) ? names : []));
  return keywords.some((keyword) => keywordValues(shape, keyword).length > 0);
}

/** Math.min and subtraction do not take a number together with a bigint. */
const ascending = (a: Numeric, b: Numeric) => Number(a > b) - Number(a < b);

export function numberLimitsOf(shape: Shape): NumberLimits {
  const int32 = keywordValues(shape, "format").includes("int32") ? 2 ** 31 : Number.POSITIVE_INFINITY;
  const lows = [
    ...keywordValues(shape, "minimum"),
    ...keywordValues(shape, "exclusiveMinimum").map(justAbove),
  ];
  const highs = [
    ...keywordValues(shape, "maximum"),
    ...keywordValues(shape, "exclusiveMaximum").map((bound) => -justAbove(-bound)),
  ];
  return {
    min: [-int32, ...lows].sort(ascending).at(-1) as Numeric,
    max: [int32 - 1, ...highs].sort(ascending)[0] as Numeric,
    steps: [...new Set(keywordValues(shape, "multipleOf"))],
  };
}

export function schemasOfItem({ parts }: Shape, index: number): Schema[] {
  return parts.flatMap((part) => part.prefixItems?.[index] ?? part.items ?? []);
}

export class Shapes {
  readonly #known = new Map<Schema, Shape[]>();

  constructor(
    private readonly maxDepth: number,
    private readonly budget: Budget,
  ) {}

  /** The shapes of the values that fit all of `schemas`. */
  of(schemas: Schema[]): Shape[] {
    return schemas.reduce(
      (shapes, schema) => this.#intersect(shapes, this.#resolve(schema, []), schema),
      [UNCONSTRAINED],
    );
  }

  #resolve(schema: Schema, outer: Schema[]): Shape[] {
    const known = this.#known.get(schema);
    if (known) return known;
    if (outer.includes(schema)) throw invalid(schema.path, "refers to itself outside any property or item.");
    if (outer.length >= this.maxDepth) {
      throw tooLarge(schema.path, `is behind more than ${this.maxDepth} references (--max-schema-depth).`);
    }
    const inner = (part: Schema) => this.#resolve(part, [...outer, schema]);
    const without = (schemas: Schema[], keyword: string): Shape[] => {
      this.budget.spend(schemas.length, schema.path);
      return [{ ...UNCONSTRAINED, excluded: [{ schemas, path: `${schema.path}.${keyword}` }] }];
    };
    const { allOf = [], anyOf, oneOf, not } = schema;
    const only = (branch: Schema, index: number, branches: Schema[]) =>
      this.#intersect(inner(branch), without(branches.toSpliced(index, 1), "oneOf"), schema);

    const factors = allOf.map(inner);
    if (anyOf) factors.push(anyOf.flatMap(inner));
    if (oneOf) factors.push(oneOf.flatMap(only));
    if (not && inner(not).length > 0) factors.push(without([not], "not"));
    const own = { ...UNCONSTRAINED, types: schema.types ?? JSON_TYPES, parts: [schema] };
    const shapes = factors.reduce((a, b) => this.#intersect(a, b, schema), own.types.length > 0 ? [own] : []);
    if (schema.orNull) shapes.push({ ...UNCONSTRAINED, types: ["null"] });
    this.#known.set(schema, shapes);
    return shapes;
  }

  #intersect(some: Shape[], others: Shape[], { path }: Schema): Shape[] {
    const shapes: Shape[] = [];
    for (const a of some) {
      for (const b of others) {
        this.budget.spend(8 + a.parts.length + b.parts.length + a.excluded.length + b.excluded.length, path);
        const types = a.types.filter((type) => b.types.includes(type));
        if (types.length === 0) continue;
        const parts = [...new Set([...a.parts, ...b.parts])];
        if (shapes.push({ types, parts, excluded: [...a.excluded, ...b.excluded] }) > MAX_ALTERNATIVES) {
          throw tooLarge(path, `has more than ${MAX_ALTERNATIVES} alternatives.`);
        }
      }
    }
    return shapes;
  }
}
