// A table's cell, whatever format it came from: its type, and a text from which its value can be rebuilt exactly.
import { stringifyJson } from "../../protocol/json.js";

/** One cell of lists or structs: its values, and the length of its JSON. */
export const MAX_CELL_VALUES = 2 ** 21;
export const MAX_CELL_LENGTH = 64 * 2 ** 20;

/** Dates and times are written as in `dates.ts`. A list or an object is `json`. */
export type CellType = "text" | "integer" | "number" | "boolean" | "date" | "datetime" | "time" | "json";

export interface TypedCell {
  type: CellType;
  text: string;
  /** A workbook's number format: the id of a built-in one, or a code such as "0.0%". */
  format?: number | string;
  /** What the prompt gets, where a reader sees something other than `text`: "12.5%" for 0.125. */
  shown?: string;
  /** The number that a workbook holds for a cell which is text anywhere else: a postcode or a duration. */
  stored?: number;
  /** Where the cell links to, in a workbook. */
  link?: string;
}

/** A bare string comes from CSV, which has no types. Null is an empty cell. */
export type Cell = TypedCell | string | null;

export function textOf(cell: Cell | undefined): string {
  return typeof cell === "string" ? cell : (cell?.text ?? "");
}

/** Workbooks and pandas keep a date as its midnight. Without that, a date gives one prompt in every format. */
export function promptTextOf(cell: Cell | undefined): string {
  if (cell == null || typeof cell === "string") return textOf(cell);
  return cell.shown ?? (cell.type === "datetime" ? cell.text.replace(/ 00:00:00$/, "") : cell.text);
}

export function cellOfJson(value: unknown): TypedCell | null {
  if (value == null) return null;
  if (typeof value === "string") return { type: "text", text: value };
  if (typeof value === "object") return { type: "json", text: stringifyJson(value) };
  if (typeof value === "boolean") return { type: "boolean", text: String(value) };
  const isInteger = typeof value === "bigint" || Number.isSafeInteger(value);
  return { type: isInteger ? "integer" : "number", text: String(value) };
}

/** The cell as JSON text. JSON has no NaN or infinity, so those are null. */
export function jsonOf(cell: Cell | undefined): string {
  if (cell == null) return "null";
  if (typeof cell === "string") return JSON.stringify(cell);
  if (cell.type === "number") return Number.isFinite(Number(cell.text)) ? cell.text : "null";
  const isJson = cell.type === "integer" || cell.type === "boolean" || cell.type === "json";
  return isJson ? cell.text : JSON.stringify(cell.text);
}
