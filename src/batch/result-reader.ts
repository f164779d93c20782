// Reads a progress file's lines in the input's order, with 12 bytes of memory for each row.
import { readSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import type { ByteRange } from "./lines.js";

/** Reads are synchronous, as the thread pool costs more than a read. The event loop runs after this many. */
const ROWS_BETWEEN_YIELDS = 256;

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

  /** Rows with no range are left out. */
  async *lines(): AsyncGenerator<string> {
    let buffer = Buffer.allocUnsafe(0);
    for (const [row, length] of this.#lengths.entries()) {
      if (row % ROWS_BETWEEN_YIELDS === 0) await setImmediate();
      if (length === 0) continue;
      if (length > buffer.length) buffer = Buffer.allocUnsafe(length);
      yield buffer.toString("utf8", 0, readSync(this.descriptor, buffer, 0, length, this.#starts[row] ?? 0));
    }
  }
}
