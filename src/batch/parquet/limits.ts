// What a Parquet file may hold. The writer stays within the reader's limits, so that an output can be the next input.
import type { Column } from "../table/column.js";
import { MAX_COLUMNS } from "../table/records.js";

/** A leaf is a column of single values. Each field of a struct is one. */
export const MAX_LEAVES = 4 * MAX_COLUMNS;

/** Refuses an input that leaves no room for the answer's columns. */
export function checkFitsParquet(columns: Column[]): void {
  const leaves = columns.reduce(
    (sum, { parquet }) => sum + (parquet?.filter(({ type }) => type).length ?? 1),
    0,
  );
  if (leaves + MAX_COLUMNS - columns.length > MAX_LEAVES)
    throw new Error("The input's structs have too many fields for Parquet. Name the output .jsonl.");
}
