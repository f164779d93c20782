// A conversion between the values that Parquet stores and cells. Each is total and exact: any stored value gives a
// cell, whose text gives that value again. So a file that could be read can also be written, after the model's work.
import type { TypedCell } from "../table/cell.js";

export interface Conversion<Stored> {
  toCell(stored: Stored): TypedCell;
  fromText(text: string): Stored;
}

export const textCell = (text: string): TypedCell => ({ type: "text", text });

/** `String`, but it keeps the sign of a negative zero. */
export const exactText = (value: unknown) => (Object.is(value, -0) ? "-0" : String(value));
