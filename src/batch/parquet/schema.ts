// The Parquet type of each column that is written: the one that it was read with, or one that fits its cells.
import { isDeepStrictEqual } from "node:util";
import type { SchemaElement } from "hyparquet";
import type { CellType } from "../table/cell.js";
import type { Column } from "../table/column.js";
import type { ArrowField, Metadata } from "./arrow.js";

export interface ParquetType {
  /** The column's part of a file's schema. Its own name is left empty, here and in `arrow`. */
  elements: SchemaElement[];
  arrow?: ArrowField;
  /** Whether its cells' texts can be stored only by way of `arrow`, as those of durations can. */
  needsArrow?: boolean;
  /** A categorical column's values, in their order, with those that no row has. */
  categories?: string[];
  /** One object for all the columns of a file. Its metadata describes them together. */
  file?: { metadata: Metadata; columnCount: number };
}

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

export function listOf(name: string, item: Annotation): ParquetType {
  const list: Annotation = { converted_type: "LIST", logical_type: { type: "LIST" } };
  return {
    elements: [
      { name, ...list, repetition_type: "OPTIONAL", num_children: 1 },
      { name: "list", repetition_type: "REPEATED", num_children: 1 },
      { name: "element", ...item, repetition_type: "OPTIONAL" },
    ],
  };
}

export function typeToWrite({ parquet, type, itemType }: Column): ParquetType {
  return parquet ?? (itemType ? listOf("", ANNOTATIONS[itemType]) : flatType(ANNOTATIONS[type]));
}

/** pandas gives this type to a column that has only nulls. */
const isNull = ({ elements }: ParquetType) => elements[0]?.logical_type?.type === "NULL";

/** The type of a column that two inputs have, if one type holds the values of both. */
export function commonType(one: ParquetType, other: ParquetType): ParquetType | undefined {
  if (isNull(other)) return one;
  if (isNull(one)) return { ...other, file: one.file };
  if (!isDeepStrictEqual(one.elements, other.elements)) return undefined;
  if (isDeepStrictEqual(one.arrow, other.arrow)) return one;
  return one.needsArrow || other.needsArrow ? undefined : { elements: one.elements };
}
