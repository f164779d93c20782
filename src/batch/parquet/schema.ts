// The Parquet type of each column that is written: the one that it was read with, or one that fits its cells.
import type { SchemaElement, SchemaTree } from "hyparquet";
import type { CellType } from "../table/cell.js";
import type { Column } from "../table/column.js";

export type ParquetType = SchemaElement[];

type Annotation = Omit<SchemaElement, "name">;

const TEXT: Annotation = { type: "BYTE_ARRAY", converted_type: "UTF8", logical_type: { type: "STRING" } };
const localTime = (type: "TIME" | "TIMESTAMP", unit: "MICROS" | "NANOS"): Annotation => ({
  type: "INT64",
  logical_type: { type, unit, isAdjustedToUTC: false },
});

const TYPES: Record<CellType, Annotation> = {
  text: TEXT,
  json: TEXT,
  integer: { type: "INT64" },
  number: { type: "DOUBLE" },
  boolean: { type: "BOOLEAN" },
  date: { type: "INT32", converted_type: "DATE", logical_type: { type: "DATE" } },
  datetime: localTime("TIMESTAMP", "MICROS"),
  time: localTime("TIME", "MICROS"),
};

export function listOf(name: string, item: Annotation): SchemaElement[] {
  const list: Annotation = { converted_type: "LIST", logical_type: { type: "LIST" } };
  return [
    { name, ...list, repetition_type: "OPTIONAL", num_children: 1 },
    { name: "list", repetition_type: "REPEATED", num_children: 1 },
    { name: "element", ...item, repetition_type: "OPTIONAL" },
  ];
}

/** The column's part of a file's schema. It is optional, as another input may lack it. */
export function elementsOf({ parquet, type, itemType }: Column, name: string): SchemaElement[] {
  const [top, ...inner] = parquet ?? (itemType ? listOf(name, TYPES[itemType]) : [{ name, ...TYPES[type] }]);
  return [{ ...top, name, repetition_type: "OPTIONAL" }, ...inner];
}

function writable(element: SchemaElement): SchemaElement {
  const { name, repetition_type } = element;
  if (element.type === "INT96") return { name, repetition_type, ...localTime("TIMESTAMP", "NANOS") };
  // The writer encodes this annotation in a way that Arrow refuses. The older one beside it says the same.
  if (element.logical_type?.type === "INTEGER") return { ...element, logical_type: undefined };
  // The writer takes a shape only as GeoJSON, so its bytes are written plain.
  if (element.logical_type?.type.startsWith("GEO")) return { name, repetition_type, type: element.type };
  // The writer would put quotes around JSON that is text already.
  return element.converted_type === "JSON" ? { name, repetition_type, ...TEXT } : element;
}

/** Whether the writer knows its layout. The lists of older writers, and variants, are written as JSON text instead. */
function isStandard({ element, children }: SchemaTree, parent?: SchemaElement): boolean {
  const expectedChildren = parent?.converted_type === "LIST" ? 1 : parent?.converted_type === "MAP" ? 2 : -1;
  if (element.repetition_type === "REPEATED" && children.length !== expectedChildren) return false;
  return (
    !["VARIANT", "FILE"].includes(element.logical_type?.type ?? "") &&
    children.every((child) => isStandard(child, element))
  );
}

const flatten = ({ element, children }: SchemaTree): SchemaElement[] => [
  element,
  ...children.flatMap(flatten),
];

/** A column that was read, as it will be written again. */
export function writableElements(column: SchemaTree): SchemaElement[] | undefined {
  return isStandard(column) ? flatten(column).map(writable) : undefined;
}
