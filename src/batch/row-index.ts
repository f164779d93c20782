// Where each row is in a plan or a progress file, with 12 bytes of memory for each row.
import type { ByteRange, FileRange } from "./lines.js";

export const BYTES_PER_ROW = Float64Array.BYTES_PER_ELEMENT + Uint32Array.BYTES_PER_ELEMENT;

export class RowIndex {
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

  rangeOf(row: number): ByteRange | undefined {
    const [start = 0, length = 0] = [this.#starts[row], this.#lengths[row]];
    return length > 0 ? { start, end: start + length } : undefined;
  }

  /** In the input's order. Rows with no range are left out. */
  *ranges(): Generator<FileRange> {
    for (const row of this.#lengths.keys()) {
      const range = this.rangeOf(row);
      if (range) yield { descriptor: this.descriptor, ...range };
    }
  }
}
