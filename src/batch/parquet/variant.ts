// Parquet's variants: JSON-like values in a binary encoding, of which parts may be "shredded" into typed leaves.
// One is read as the struct that stores it, which is what a Parquet output gets. This gives the value inside.
import { DEFAULT_PARSERS } from "hyparquet/src/convert.js";
import { decodeVariantColumn } from "hyparquet/src/variant.js";
import { orderedObject, parseJson } from "../../protocol/json.js";
import { cellOfJson, type TypedCell } from "../table/cell.js";
import { DAY, formatTime } from "../table/dates.js";
import { BYTES } from "./leaf.js";
import type { Shape } from "./shape.js";

export interface VariantCell extends TypedCell {
  /** The JSON of the structs that store it. */
  structs: string;
}

type Fields = Record<string, unknown>;

const PARSERS = {
  ...DEFAULT_PARSERS,
  dateFromDays: (days: number) => formatTime("date", BigInt(days) * DAY),
  timestampFromMicroseconds: (microseconds: bigint) => formatTime("datetime", 1000n * microseconds),
  timestampFromNanoseconds: (nanoseconds: bigint) => formatTime("datetime", nanoseconds),
};

const isVariant = ({ element }: Pick<Shape, "element">) => element.logical_type?.type === "VARIANT";

export const hasVariant = ({ leaves }: Shape) => leaves.some(({ path }) => path.slice(0, -1).some(isVariant));

/** `stored` has a `value`, a `typed_value`, or for an object both. With neither, it is a field that is absent. */
function unshredded(shape: Shape, stored: Fields | null, metadata: Uint8Array): unknown {
  const { value = null, typed_value: typed = null } = stored ?? {};
  const rest =
    value === null
      ? undefined
      : decodeVariantColumn({ metadata, value: BYTES.fromText(String(value)) }, PARSERS);
  const typedShape =
    shape.kind === "struct" && shape.fields.find(({ name }) => name === "typed_value")?.shape;
  if (!typedShape || typed === null) return rest;
  if (typedShape.kind === "leaf") return typed;
  if (typedShape.kind === "list")
    return (typed as Fields[]).map((item) => unshredded(typedShape.item, item, metadata));
  const fields = typedShape.fields.map(
    ({ name, shape }) => [name, unshredded(shape, (typed as Fields)[name] as Fields, metadata)] as const,
  );
  return orderedObject([...fields.filter(([, field]) => field !== undefined), ...Object.entries(rest ?? {})]);
}

function decoded(shape: Shape, stored: unknown): unknown {
  if (stored === null || shape.kind === "leaf") return stored;
  const fields = stored as Fields;
  if (isVariant(shape)) return unshredded(shape, fields, BYTES.fromText(String(fields.metadata))) ?? null;
  if (shape.kind === "struct")
    return orderedObject(shape.fields.map(({ name, shape }) => [name, decoded(shape, fields[name])]));
  if (Array.isArray(stored)) return stored.map((item) => decoded(shape.item, item));
  const valueShape = shape.entry?.value as Shape;
  return orderedObject(Object.entries(fields).map(([key, value]) => [key, decoded(valueShape, value)]));
}

export function variantCell(shape: Shape, structs: string): VariantCell {
  return { type: "text", text: "", ...cellOfJson(decoded(shape, parseJson(structs))), structs };
}
