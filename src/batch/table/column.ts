// A table's column. It is shown every cell, and so learns one type that holds them all with nothing lost.
import { parseJson } from "../../protocol/json.js";
import {
  type Cell,
  type CellType,
  cellOfJson,
  MAX_CELL_LENGTH,
  MAX_CELL_VALUES,
  type TypedCell,
  textOf,
} from "./cell.js";
import { isDate } from "./dates.js";
import { commonType, type ParquetType } from "./parquet-type.js";
import { fold } from "./template.js";

/** A spreadsheet keeps this many digits of a number, and so does pandas in a column of integers with gaps. */
const EXACT_DIGITS = 15;

/** The type of a CSV's cell, where the value prints back as it was written. So "007" and "4.50" are text. */
function typeOfText(text: string): CellType {
  if (isDate(text)) return "date";
  // With three decimals, the point could be a separator of thousands.
  const isPlain = /^-?\d+(\.\d+)?$/.test(text) && !/^-?[1-9]\d{0,2}\.\d{3}$/.test(text);
  if (!isPlain || text.length > EXACT_DIGITS || String(Number(text)) !== text.replace(/\.0$/, ""))
    return "text";
  return text.includes(".") ? "number" : "integer";
}

/** Such as "4.50", "1.234,5", "$12" or "31 Jan 2024": digits and signs, with at most one short word after a digit. */
function resemblesValue(text: string): boolean {
  return text.length <= 32 && /^[^\p{L}\d]*\d\P{L}*(\p{L}{1,3}\P{L}*)?$/u.test(text);
}

/** What a column of the general type, with no Parquet schema of its own, can hold exactly. */
function generalType({ type, text }: TypedCell): CellType {
  if (type === "integer" && text.length > 18)
    return BigInt.asIntN(64, BigInt(text)) === BigInt(text) ? type : "text";
  if (type === "number") return isDouble(text) ? type : "text";
  // Its times are in microseconds.
  return /\.\d{7}/.test(text) && (type === "datetime" || type === "time") ? "text" : type;
}

/** False for a decimal with more digits than a double keeps. */
export function isDouble(text: string): boolean {
  return String(Number(text)) === text || text.replace(/^[-0.]+|\.|0+$/g, "").length <= EXACT_DIGITS;
}

function merge(one: CellType | undefined, other: CellType): CellType {
  if (one === undefined || one === other) return other;
  const pair = [one, other].sort().join();
  return pair === "integer,number" ? "number" : pair === "date,datetime" ? "datetime" : "text";
}

export class Column {
  /** In UTF-16 code units. */
  longestText = 0;
  /** Whether an integer has more digits than a spreadsheet keeps. */
  hasLongInteger = false;
  /** A CSV's cell that is text only for its spelling. Null once any cell is plainly no number or date. */
  otherSpelling: string | null | undefined;
  /** What is inside its lists. Null once a value is anything but a list of single values that Parquet can hold. */
  #items: Column | null | undefined;
  #type: CellType | undefined;

  constructor(
    readonly name: string,
    /** The exact type that a Parquet output gives it. */
    public parquet?: ParquetType,
    /** What is known before any cell. */
    type?: CellType,
  ) {
    this.#type = type;
  }

  get type(): CellType {
    return this.#type === "number" && this.hasLongInteger ? "text" : (this.#type ?? "text");
  }

  /** The type of the items, if every value is a flat list. */
  get itemType(): CellType | undefined {
    return this.type === "json" ? this.#items?.type : undefined;
  }

  /** Another input has this column too, with this type if that input is Parquet. */
  join(other: ParquetType | undefined): void {
    this.parquet = this.parquet && other && commonType(this.parquet, other);
  }

  observe(cell: Cell | undefined): void {
    const text = textOf(cell);
    if (cell == null || cell === "") return;
    this.longestText = Math.max(this.longestText, text.length);
    const type = typeof cell === "string" ? typeOfText(cell) : generalType(cell);
    const isInteger = typeof cell === "object" && cell.type === "integer";
    this.hasLongInteger ||= isInteger && text.replace("-", "").length > EXACT_DIGITS;
    this.#type = merge(this.#type, type);
    if (type === "text" && this.otherSpelling !== null)
      this.otherSpelling =
        typeof cell === "string" && resemblesValue(cell) ? (this.otherSpelling ?? cell) : null;
    if (type === "json" && this.#items !== null) this.#observeItems(text);
  }

  #observeItems(json: string): void {
    const items = json.startsWith("[") ? (parseJson(json) as unknown[]) : undefined;
    const isFlat = items?.every((item) => item === null || typeof item !== "object");
    const isTooLong = (items?.length ?? 0) > MAX_CELL_VALUES || json.length > MAX_CELL_LENGTH;
    this.#items = isFlat && !isTooLong ? (this.#items ?? new Column(this.name)) : null;
    for (const item of items ?? []) this.#items?.observe(cellOfJson(item));
  }
}

/** Gives out column names, with a number after one that is taken. */
export class Names {
  readonly #taken: Set<string>;
  /** The number to try next after each name, so that many equal names cost no more than distinct ones. */
  readonly #numbers = new Map<string, number>();

  constructor(taken: string[]) {
    this.#taken = new Set(taken.map(fold));
  }

  unused(name: string): string {
    let free = name;
    let number = this.#numbers.get(name) ?? 2;
    while (this.#taken.has(fold(free))) free = `${name}_${number++}`;
    this.#numbers.set(name, number);
    this.#taken.add(fold(free));
    return free;
  }
}

/** Parquet and JSON need a name of its own for each column. CSV and workbooks do not. */
export function distinctNames(columns: { name: string }[]): string[] {
  const all = columns.map(({ name }) => name);
  const names = new Names(all);
  const unseen = new Set(all);
  return all.map((name, at) =>
    name !== "" && unseen.delete(name) ? name : names.unused(name || `column_${at + 1}`),
  );
}

/** What a writer is given. */
export interface Table {
  columns: Column[];
  rows: AsyncIterable<Cell[]>;
}
