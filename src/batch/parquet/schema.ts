// The Parquet type of each column that is written: the one that it was read with, or one that fits its cells.
import type { SchemaElement } from "hyparquet";
import type { CellType } from "../table/cell.js";
import type { Column } from "../table/column.js";
import type { ParquetType } from "../table/parquet-type.js";

type Annotation = Omit<SchemaElement, "name">;

const TEXT: Annotation = { type: "BYTE_ARRAY", converted_type: "UTF8", logical_type: { type: "STRING" } };
const localTime = (type: "TIME" | "TIMESTAMP"): Annotation => ({
  type: "INT64",
  logical_type: { type, unit: "MICROS", isAdjustedToUTC: false },
});

export const ANNOTATIONS: Record<CellType, Annotation> = {
  text: TEXT,
  json: TEXT,
  integer: { type: "INT64" },
  number: { type: "DOUBLE" },
  boolean: { type: "BOOLEAN" },
  date: { type: "INT32", converted_type: "DATE", logical_type: { type: "DATE" } },
  datetime: localTime("TIMESTAMP"),
  time: localTime("TIME"),
};

export function flatType(annotation: Annotation): ParquetType {
  return { elements: [{ name: "", ...annotation, repetition_type: "OPTIONAL" }] };
}

export function listOf(item: Annotation): ParquetType {
  const list: Annotation = { converted_type: "LIST", logical_type: { type: "LIST" } };
  return {
    elements: [
      { name: "", ...list, repetition_type: "OPTIONAL", num_children: 1 },
      { name: "list", repetition_type: "REPEATED", num_children: 1 },
      { name: "element", ...item, repetition_type: "OPTIONAL" },
    ],
  };
}

export function typeToWrite({ parquet, type, itemType }: Column): ParquetType {
  return parquet ?? (itemType ? listOf(ANNOTATIONS[itemType]) : flatType(ANNOTATIONS[type]));
}
