// A column's exact type in a Parquet file, which it keeps from the input to the output.
import { isDeepStrictEqual } from "node:util";
import type { SchemaElement } from "hyparquet";

export type Metadata = { key: string; value?: string }[];

/** A field of the Arrow schema in a file's footer (src/batch/parquet/arrow.ts). */
export interface ArrowField {
  name?: string;
  nullable?: number;
  typeId: number;
  type?: { unit?: number; timezone?: string; [parameter: string]: unknown };
  dictionary?: { id?: number; indexType?: { bitWidth: number; isSigned: number }; isOrdered?: number };
  children?: ArrowField[];
  metadata?: Metadata;
}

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
