// What a Parquet file may hold. The writer stays within the reader's limits, so that an output can be the next input.
import type { Column } from "../table/column.js";
import { MAX_COLUMNS } from "../table/records.js";

export const MAX_FOOTER_BYTES = 64 * 2 ** 20;
/** Writers aim at pages of 1 MiB. DuckDB's can reach 100. */
export const MAX_PAGE_BYTES = 256 * 2 ** 20;
export const MAX_PAGE_VALUES = 2 ** 25;
/** A leaf is a column of single values. Each field of a struct is one. */
export const MAX_LEAVES = 4 * MAX_COLUMNS;
/** Of the schema's tree, in which a list takes two levels. */
export const MAX_DEPTH = 100;

/** Refuses an input that leaves no room for the answer's columns. */
export function checkFitsParquet(columns: Column[]): void {
  const leavesOf = ({ parquet }: Column) => parquet?.elements.filter(({ type }) => type).length ?? 1;
  const leaves = columns.reduce((sum, column) => sum + leavesOf(column), 0);
  if (leaves + MAX_COLUMNS - columns.length > MAX_LEAVES)
    throw new Error("The input's structs have too many fields for Parquet. Name the output .jsonl.");
}
