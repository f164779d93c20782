// A cell's reference, such as "B7", and ranges of cells, such as "B7:C9". Rows count from 1, and columns from 0.
import { MAX_SHEET_COLUMNS } from "./limits.js";

export interface Range {
  top: number;
  bottom: number;
  left: number;
  right: number;
}

/** "A" is 0, and "AA" is 26. */
export function columnLetters(index: number): string {
  return (
    (index >= 26 ? columnLetters(Math.floor(index / 26) - 1) : "") + String.fromCharCode(65 + (index % 26))
  );
}

export function columnOf(reference: string): number {
  let number = 0;
  for (const letter of reference.replace(/[^A-Z]/g, "")) number = 26 * number + letter.charCodeAt(0) - 64;
  return number - 1;
}

/** Nothing for what is neither a cell nor a range of cells. */
export function rangeOf(reference = ""): Range | undefined {
  const [, first, top, last = first, bottom = top] =
    /^([A-Z]+)(\d+)(?::([A-Z]+)(\d+))?$/.exec(reference) ?? [];
  if (!first || !last) return undefined;
  return { top: Number(top), bottom: Number(bottom), left: columnOf(first), right: columnOf(last) };
}

/** Finds the range that covers a cell, while a sheet is read from the top. The ranges do not overlap. */
export class RangeSweep<Item extends Range> {
  /** For each column, the index of the latest range that has begun there. */
  readonly #latest = new Int32Array(MAX_SHEET_COLUMNS).fill(-1);
  #next = 0;
  #row = 0;

  /** `ranges` are sorted by their top row. */
  constructor(private readonly ranges: Item[]) {}

  /** Moves down to a row, and returns the ranges that have begun since the last one. */
  enter(row: number): Item[] {
    const first = this.#next;
    this.#row = row;
    for (let range = this.ranges[first]; range && range.top <= row; range = this.ranges[++this.#next])
      this.#latest.fill(this.#next, range.left, range.right + 1);
    return this.ranges.slice(first, this.#next);
  }

  at(column: number): Item | undefined {
    const index = this.#latest[column] ?? -1;
    const range = index < 0 ? undefined : this.ranges[index];
    return range && range.bottom >= this.#row ? range : undefined;
  }
}
