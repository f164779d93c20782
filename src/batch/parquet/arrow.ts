// The Arrow schema that pandas and Polars put in a footer. Only it tells a duration or a period from an integer, and
// holds a timestamp's zone or says that a column is categorical. The layouts are those of Arrow's Schema.fbs.
import type { ArrowField, Metadata } from "../table/parquet-type.js";
import { type Layout, readFlatBuffer, writeFlatBuffer } from "./flatbuffer.js";

export const ARROW_SCHEMA_KEY = "ARROW:schema";

/** The members of Arrow's `Type` union that are named here. Any other is carried through by its number. */
export const ArrowType = {
  Null: 1,
  Int: 2,
  FloatingPoint: 3,
  Binary: 4,
  Utf8: 5,
  Bool: 6,
  Decimal: 7,
  Date: 8,
  Time: 9,
  Timestamp: 10,
  Interval: 11,
  List: 12,
  Struct: 13,
  FixedSizeBinary: 15,
  FixedSizeList: 16,
  Map: 17,
  Duration: 18,
} as const;

export const ARROW_TIME_UNITS = ["SECONDS", "MILLIS", "MICROS", "NANOS"] as const;

const INT: Layout = { bitWidth: "int32", isSigned: "int8" };
const PARAMETERS: Record<number, Layout> = {
  [ArrowType.Int]: INT,
  [ArrowType.FloatingPoint]: { precision: "int16" },
  [ArrowType.Decimal]: { precision: "int32", scale: "int32", bitWidth: "int32" },
  [ArrowType.Date]: { unit: "int16" },
  [ArrowType.Time]: { unit: "int16", bitWidth: "int32" },
  [ArrowType.Timestamp]: { unit: "int16", timezone: "string" },
  [ArrowType.Interval]: { unit: "int16" },
  [ArrowType.FixedSizeBinary]: { byteWidth: "int32" },
  [ArrowType.FixedSizeList]: { listSize: "int32" },
  [ArrowType.Map]: { keysSorted: "int8" },
  [ArrowType.Duration]: { unit: "int16" },
};
const KEY_VALUE: Layout = { key: "string", value: "string" };
const DICTIONARY: Layout = { id: "int64", indexType: { table: () => INT }, isOrdered: "int8" };
const FIELD: Layout = {
  name: "string",
  nullable: "int8",
  typeId: "int8",
  type: { table: ({ typeId }) => PARAMETERS[typeId as number] ?? {} },
  dictionary: { table: () => DICTIONARY },
  children: { vector: () => FIELD },
  metadata: { vector: () => KEY_VALUE },
};
const SCHEMA: Layout = {
  endianness: "int16",
  fields: { vector: () => FIELD },
  metadata: { vector: () => KEY_VALUE },
};
const MESSAGE: Layout = { version: "int16", headerType: "int8", header: { table: () => SCHEMA } };

/** A message starts with this and its length. Before Arrow 0.15 it had only the length. */
const CONTINUATION = -1;
const VERSION_5 = 4;
const SCHEMA_HEADER = 1;

export function decodeArrowSchema(base64: string): ArrowField[] {
  const bytes = Buffer.from(base64, "base64");
  const { header } = readFlatBuffer(bytes.subarray(bytes.readInt32LE() === CONTINUATION ? 8 : 4), MESSAGE);
  return (header as { fields?: ArrowField[] } | undefined)?.fields ?? [];
}

export function encodeArrowSchema(fields: ArrowField[], metadata: Metadata): string {
  // The fields may come from several files, whose dictionaries had the same ids.
  let dictionaries = 0;
  const renumbered = (field: ArrowField): ArrowField => ({
    ...field,
    dictionary: field.dictionary && { ...field.dictionary, id: dictionaries++ },
    children: field.children?.map(renumbered) ?? [],
  });
  const header = { fields: fields.map(renumbered), metadata };
  const message = writeFlatBuffer({ version: VERSION_5, headerType: SCHEMA_HEADER, header }, MESSAGE);
  const prefix = Buffer.alloc(8);
  prefix.writeInt32LE(CONTINUATION);
  prefix.writeInt32LE(message.length, 4);
  return Buffer.concat([prefix, message]).toString("base64");
}

/** The parameters of an extension type, if the field has the type of this name. */
export function extensionOf(
  field: ArrowField | undefined,
  name: string,
): Record<string, unknown> | undefined {
  const get = (part: string) => field?.metadata?.find(({ key }) => key === `ARROW:extension:${part}`)?.value;
  return get("name") === name ? JSON.parse(get("metadata") ?? "{}") : undefined;
}
