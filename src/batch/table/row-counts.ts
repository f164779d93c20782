// Skips the rows of a table that hold no record, and counts them. Each puts the output a row out of step with the input.
import { isBlank } from "./header.js";

export class RowCounts {
  /** Blank rows with a record below them. */
  blank = 0;
  /** Files that were joined, or exported in pages, have their header again further down. */
  headers = 0;
  /** Records that a sheet hides, by hand or by a filter. They run like any other. */
  hidden = 0;
  #blankSinceRecord = 0;

  /** Whether a row with these cells is a record. Any other is counted. */
  admits(texts: string[], header: string[] = []): boolean {
    if (texts.every(isBlank)) this.skipBlank(1);
    else if (header.length > 1 && header.every((name, at) => texts[at]?.trim() === name)) this.headers++;
    else return this.admit();
    return false;
  }

  /** For a row that is a record, whatever its cells are. */
  admit(): true {
    this.blank += this.#blankSinceRecord;
    this.#blankSinceRecord = 0;
    return true;
  }

  skipBlank(rows: number): void {
    this.#blankSinceRecord += rows;
  }

  /** Adds those of another input. */
  add(other: RowCounts | undefined): void {
    for (const kind of ["blank", "headers", "hidden"] as const) this[kind] += other?.[kind] ?? 0;
  }

  /** Each count, with its words for a summary. */
  get labelled(): [number, string][] {
    return [
      [this.blank, "Blank rows that were skipped"],
      [this.headers, "Repeats of the header that were skipped"],
      [this.hidden, "Hidden rows, which run like any other"],
    ];
  }
}
