// Where each row's result is in a progress file, with 12 bytes of memory for each row.
import { type ByteRange, type FileRange, readRange } from "./lines.js";

export const BYTES_PER_ROW = Float64Array.BYTES_PER_ELEMENT + Uint32Array.BYTES_PER_ELEMENT;

export class ResultReader {
  readonly #starts: Float64Array;
  readonly #lengths: Uint32Array;

  constructor(
    private readonly descriptor: number,
    rows: number,
  ) {
    this.#starts = new Float64Array(rows);
    this.#lengths = new Uint32Array(rows);
  }

  setRange(row: number, { start, end }: ByteRange): void {
    this.#starts[row] = start;
    this.#lengths[row] = end - start;
  }

  /** The row's RowResult as JSON, or an empty string if it has none. */
  read(row: number): string {
    const start = this.#starts[row] ?? 0;
    return readRange(this.descriptor, { start, end: start + (this.#lengths[row] ?? 0) }).toString();
  }

  /** In the input's order. Rows with no range are left out. */
  *ranges(): Generator<FileRange> {
    for (const [row, length] of this.#lengths.entries()) {
      const start = this.#starts[row] ?? 0;
      if (length > 0) yield { descriptor: this.descriptor, start, end: start + length };
    }
  }
}
