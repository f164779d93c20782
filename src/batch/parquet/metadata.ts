// The metadata of an output's footer, from which pandas and Polars restore the types that Parquet itself lacks.
import type { SchemaElement } from "hyparquet";
import { isRecord } from "../../protocol/request-check.js";
import type { ArrowField, Metadata, ParquetType } from "../table/parquet-type.js";
import { ARROW_SCHEMA_KEY, ARROW_TIME_UNITS, ArrowType, encodeArrowSchema } from "./arrow.js";
import { isString } from "./leaf.js";
import type { Shape } from "./shape.js";

type TypeOfField = Pick<ArrowField, "typeId" | "type">;

const NANOSECONDS = ARROW_TIME_UNITS.indexOf("NANOS");
const DAYS = 0;
const FLOAT_PRECISIONS = { HALF: 0, FLOAT: 1, DOUBLE: 2 };

function annotatedType(element: SchemaElement): TypeOfField | undefined {
  const { converted_type: converted, logical_type: logical, precision = 0, scale } = element;
  if (isString(element)) return { typeId: ArrowType.Utf8 };
  if (converted === "DATE") return { typeId: ArrowType.Date, type: { unit: DAYS } };
  if (converted === "DECIMAL")
    return { typeId: ArrowType.Decimal, type: { precision, scale, bitWidth: precision > 38 ? 256 : 128 } };
  if (logical?.type === "NULL") return { typeId: ArrowType.Null };
  if (logical?.type === "FLOAT16")
    return { typeId: ArrowType.FloatingPoint, type: { precision: FLOAT_PRECISIONS.HALF } };
  if (logical?.type !== "TIME" && logical?.type !== "TIMESTAMP") return undefined;
  const unit = ARROW_TIME_UNITS.indexOf(logical.unit);
  if (logical.type === "TIME")
    return { typeId: ArrowType.Time, type: { unit, bitWidth: element.type === "INT32" ? 32 : 64 } };
  return {
    typeId: ArrowType.Timestamp,
    type: { unit, timezone: logical.isAdjustedToUTC ? "UTC" : undefined },
  };
}

function physicalType({ type, type_length, converted_type }: SchemaElement): TypeOfField {
  switch (type) {
    case "BOOLEAN":
      return { typeId: ArrowType.Bool };
    case "INT32":
    case "INT64": {
      const [, unsigned, bits] = /(U)?INT_?(\d+)/.exec(`${converted_type} ${type}`) ?? [];
      return { typeId: ArrowType.Int, type: { bitWidth: Number(bits), isSigned: Number(!unsigned) } };
    }
    case "INT96":
      return { typeId: ArrowType.Timestamp, type: { unit: NANOSECONDS } };
    case "FLOAT":
    case "DOUBLE":
      return { typeId: ArrowType.FloatingPoint, type: { precision: FLOAT_PRECISIONS[type] } };
    case "FIXED_LEN_BYTE_ARRAY":
      return { typeId: ArrowType.FixedSizeBinary, type: { byteWidth: type_length } };
    default:
      return { typeId: ArrowType.Binary };
  }
}

/** The field that Arrow would infer, for a column that came with none. */
function inferredField(shape: Shape): ArrowField {
  const field = { name: shape.element.name, nullable: Number(shape.isOptional), type: {} };
  if (shape.kind === "leaf")
    return { ...field, ...(annotatedType(shape.element) ?? physicalType(shape.element)) };
  if (shape.kind === "list")
    return {
      ...field,
      typeId: shape.entry ? ArrowType.Map : ArrowType.List,
      children: [inferredField(shape.item)],
    };
  return {
    ...field,
    typeId: ArrowType.Struct,
    children: shape.fields.map(({ shape }) => inferredField(shape)),
  };
}

/** pandas would turn every column's name back into a number or a tuple, if the input's were, and fail on the answer's. */
function withPlainColumnNames(json = ""): string {
  try {
    const pandas = JSON.parse(json);
    const [level, ...others]: unknown[] = pandas.column_indexes;
    const isText = others.length === 0 && isRecord(level) && level.pandas_type === "unicode";
    return isText ? json : JSON.stringify({ ...pandas, column_indexes: [] });
  } catch {
    return json;
  }
}

/** The first Parquet input's own metadata, if each of its columns has kept its type. */
function inputMetadata(types: ParquetType[]): Metadata {
  const file = types.find((type) => type.file)?.file;
  if (!file || types.filter((type) => type.file === file).length < file.columnCount) return [];
  return file.metadata.map(({ key, value }) => ({
    key,
    value: key === "pandas" ? withPlainColumnNames(value) : value,
  }));
}

export function metadataOf(columns: { type: ParquetType; shape: Shape }[]): Metadata {
  const metadata = inputMetadata(columns.map(({ type }) => type));
  if (!columns.some(({ type }) => type.arrow)) return metadata;
  const fields = columns.map(({ shape }) =>
    shape.arrow ? { ...shape.arrow, name: shape.element.name } : inferredField(shape),
  );
  return [...metadata, { key: ARROW_SCHEMA_KEY, value: encodeArrowSchema(fields, metadata) }];
}
