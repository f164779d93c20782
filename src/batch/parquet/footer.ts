// Reads a Parquet file's footer: its row groups, and the type of each column.
import type { FileHandle } from "node:fs/promises";
import { type FileMetaData, parquetMetadata, type SchemaElement } from "hyparquet";
import { formatBytes } from "../../protocol/units.js";
import { readRange } from "../lines.js";
import type { ArrowField } from "../table/parquet-type.js";
import { unreadable } from "../table/records.js";
import { ARROW_SCHEMA_KEY, decodeArrowSchema } from "./arrow.js";
import { MAX_FOOTER_BYTES, MAX_LEAVES } from "./limits.js";
import { treeAt } from "./shape.js";

/** The footer's length, and then four letters. */
const TRAILER_BYTES = 8;
const ENCRYPTED_FOOTER = "PARE";

export interface ColumnSchema {
  name: string;
  elements: SchemaElement[];
  arrow: ArrowField | undefined;
}

const encrypted = () =>
  unreadable("The Parquet file is encrypted. Open it with its key, and write a copy with no encryption.");

export async function readFooter(file: FileHandle): Promise<FileMetaData> {
  const { size } = await file.stat();
  const tail = (bytes: number) => readRange(file.fd, { start: Math.max(0, size - bytes), end: size });
  const magic = tail(4).toString("latin1");
  if (magic === ENCRYPTED_FOOTER) throw encrypted();
  if (magic !== "PAR1") throw new Error("it has no footer");
  const length = tail(TRAILER_BYTES).readUInt32LE();
  if (length > size) throw new Error("its footer is cut short");
  if (length > MAX_FOOTER_BYTES)
    throw unreadable(`The Parquet file's footer is over ${formatBytes(MAX_FOOTER_BYTES)}.`);
  const footer = parquetMetadata(new Uint8Array(tail(length + TRAILER_BYTES)).buffer, { geoparquet: false });
  if (footer.row_groups.some(({ columns }) => columns.some((chunk) => chunk.crypto_metadata)))
    throw encrypted();
  if (footer.schema.filter(({ type }) => type).length > MAX_LEAVES)
    throw unreadable(`The file has over ${MAX_LEAVES} columns, with each field of a struct counted as one.`);
  return footer;
}

/** Parquet has an older and a newer annotation for most types, and a writer may give either. This fills in the other. */
function withBothAnnotations(element: SchemaElement): SchemaElement {
  const { converted_type: converted, logical_type: logical } = element;
  switch (logical?.type) {
    case "STRING":
      return { ...element, converted_type: "UTF8" };
    case "LIST":
    case "MAP":
    case "ENUM":
    case "DATE":
    case "JSON":
      return { ...element, converted_type: logical.type };
    case "DECIMAL":
      return { ...element, converted_type: "DECIMAL", scale: logical.scale, precision: logical.precision };
    case "INTEGER": {
      // hyparquet-writer encodes the newer one in a way that Arrow refuses.
      const older = `${logical.isSigned ? "INT" : "UINT"}_${logical.bitWidth}` as "INT_8";
      return { ...element, converted_type: older, logical_type: undefined };
    }
  }
  const [type, unit] = (converted ?? "").split("_") as [string, "MILLIS" | "MICROS"];
  if (logical || (type !== "TIME" && type !== "TIMESTAMP")) return element;
  return { ...element, logical_type: { type, unit, isAdjustedToUTC: true } };
}

export function columnsOf({ schema, key_value_metadata }: FileMetaData): ColumnSchema[] {
  const { children } = treeAt(schema, 0);
  const encoded = key_value_metadata?.find(({ key }) => key === ARROW_SCHEMA_KEY)?.value;
  const fields = encoded ? decodeArrowSchema(encoded) : [];
  let start = 1;
  return children.map(({ element, count }, at) => {
    const elements = schema.slice(start, start + count).map(withBothAnnotations);
    start += count;
    // A tool that changes the columns may copy the old schema. Arrow then ignores it too.
    return {
      name: element.name,
      elements,
      arrow: fields.length === children.length ? fields[at] : undefined,
    };
  });
}
