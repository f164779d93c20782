// Tells whether a given value fits a schema. Enums are filtered with it, and branches told apart.
import { stringifyJson } from "../protocol/json.js";
import { isRecord } from "../protocol/request-check.js";
import { isBounded, isMultiple } from "./numbers.js";
import { type Budget, tooLarge } from "./refusals.js";
import type { JsonType, Schema } from "./schema.js";
import {
  keywordValues,
  largest,
  numberLimitsOf,
  pathOf,
  type Shape,
  type Shapes,
  schemasOfItem,
  smallest,
} from "./shape.js";
import { memoize, type Strings } from "./strings.js";

const MAX_NESTING = 128;

export function typeOf(value: unknown): JsonType {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) || typeof value === "bigint" ? "integer" : (typeof value as JsonType);
}

/** The same text for equal values, whatever the order of their keys. */
export function canonicalJson(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonicalJson)}]`;
  if (!isRecord(value)) return stringifyJson(value);
  return `{${Object.keys(value)
    .sort()
    .map((key) => `${JSON.stringify(key)}:${canonicalJson(value[key])}`)}}`;
}

export class Checker {
  readonly #enums = new Map<unknown[], Set<string>>();
  #nesting = 0;

  constructor(
    readonly shapes: Shapes,
    readonly strings: Strings,
    readonly budget: Budget,
  ) {}

  admits(schemas: Schema[], value: unknown): boolean {
    try {
      if (++this.#nesting > MAX_NESTING)
        throw tooLarge(schemas[0]?.path ?? "A value", "nests too deep to check.");
      return this.shapes.of(schemas).some((shape) => this.fits(shape, value));
    } finally {
      this.#nesting--;
    }
  }

  fits(shape: Shape, value: unknown): boolean {
    if (!this.fitsParts(shape, value)) return false;
    return shape.excluded.every(({ schemas }) => !schemas.some((schema) => this.admits([schema], value)));
  }

  /** Leaves aside what the shape excludes. */
  fitsParts(shape: Shape, value: unknown): boolean {
    if (!shape.types.includes(typeOf(value))) return false;
    const enums = keywordValues(shape, "enum");
    const identity = enums.length > 0 ? canonicalJson(value) : "";
    this.budget.spend(4 + 2 * shape.parts.length + identity.length / 4, shape.parts[0]?.path ?? "A value");
    const lists = (values: unknown[]) =>
      memoize(this.#enums, values, () => new Set(values.map(canonicalJson))).has(identity);
    if (!enums.every(lists)) return false;

    if (typeof value === "string") return this.strings.admits(shape, value);
    if (Array.isArray(value)) return this.#fitsArray(shape, value);
    if (isRecord(value)) return this.#fitsObject(shape, value);
    if (typeof value !== "number" && typeof value !== "bigint") return true;
    const { min, max, steps } = numberLimitsOf(shape);
    return isBounded(value) && value >= min && value <= max && steps.every((step) => isMultiple(value, step));
  }

  /** All values of a shape that has an enum. */
  valuesOf(shape: Shape): unknown[] | undefined {
    return keywordValues(shape, "enum")[0]?.filter((value) => this.fits(shape, value));
  }

  schemasOfProperty(shape: Shape, key: string): Schema[] {
    this.budget.spend(2 * shape.parts.length, shape.parts[0]?.path ?? "A value");
    return shape.parts.flatMap(({ properties, patternProperties = [], additionalProperties = [], path }) => {
      const matching = [...patternProperties]
        .filter(([source]) => this.strings.matches(source, key, `${path}.patternProperties`))
        .map(([, schema]) => schema);
      const declared = [properties?.get(key) ?? [], matching].flat();
      return declared.length > 0 ? declared : additionalProperties;
    });
  }

  #fitsArray(shape: Shape, items: unknown[]): boolean {
    if (items.length < largest(shape, "minItems") || items.length > smallest(shape, "maxItems")) return false;
    if (!items.every((item, index) => this.admits(schemasOfItem(shape, index), item))) return false;
    return (
      !keywordValues(shape, "uniqueItems").includes(true) ||
      new Set(items.map(canonicalJson)).size === items.length
    );
  }

  #fitsObject(shape: Shape, object: Record<string, unknown>): boolean {
    const keys = Object.keys(object);
    this.budget.spend(keys.length, pathOf(shape, "properties"));
    if (keys.length < largest(shape, "minProperties") || keys.length > smallest(shape, "maxProperties"))
      return false;
    if (
      !keywordValues(shape, "required").every((names) => names.every((name) => Object.hasOwn(object, name)))
    )
      return false;
    const names = keywordValues(shape, "propertyNames");
    return keys.every(
      (key) => this.admits(names, key) && this.admits(this.schemasOfProperty(shape, key), object[key]),
    );
  }
}
