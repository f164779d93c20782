// Reads a progress file's lines in the input's order, with 12 bytes of memory for each row.
import { readSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import type { ByteRange } from "./lines.js";

/** The reads block, since a trip through the thread pool costs more than one does. Others get turns between. */
const ROWS_IN_A_TURN = 256;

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

  place(row: number, { start, end }: ByteRange): void {
    this.#starts[row] = start;
    this.#lengths[row] = end - start;
  }

  /** Rows that were never placed are left out. */
  async *lines(): AsyncGenerator<string> {
    let buffer = Buffer.allocUnsafe(0);
    for (const [row, length] of this.#lengths.entries()) {
      if (row % ROWS_IN_A_TURN === 0) await setImmediate();
      if (length === 0) continue;
      if (length > buffer.length) buffer = Buffer.allocUnsafe(length);
      yield buffer.toString("utf8", 0, readSync(this.descriptor, buffer, 0, length, this.#starts[row] ?? 0));
    }
  }
}
