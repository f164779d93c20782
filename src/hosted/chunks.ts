// Cuts the ordered rows into chunks, where the cut parts the least prefix. The same rows always give the same cuts.
import type { OrderedRow } from "../batch/first-pass.js";
import { isRejected, type ReadyRow } from "../batch/row.js";

const FEWEST_ROWS = 16;
const MOST_ROWS = 32;

type Candidate = ReadyRow & { shared: number };

export interface Chunk {
  rows: ReadyRow[];
  /** What its rows and their results may take in Redis. */
  bytes: number;
}

/** A chunk has one model, and passes `maxBytes` only if a single row does. */
export async function* cutChunks(
  rows: AsyncIterable<OrderedRow>,
  bytesOf: (row: ReadyRow) => Promise<number>,
  maxBytes: number,
): AsyncGenerator<Chunk> {
  const held: { row: Candidate; bytes: number }[] = [];
  const bytesIn = (some: typeof held) => some.reduce((sum, { bytes }) => sum + bytes, 0);
  const take = (count: number): Chunk => {
    const taken = held.splice(0, count);
    return { rows: taken.map(({ row }) => row), bytes: bytesIn(taken) };
  };
  for await (const row of rows) {
    if (isRejected(row)) continue;
    const bytes = await bytesOf(row);
    const sameModel = held[0]?.row.request.body.model === row.request.body.model;
    if (held.length > 0 && (!sameModel || bytesIn(held) + bytes > maxBytes)) yield take(held.length);
    held.push({ row, bytes });
    if (held.length <= MOST_ROWS) continue;
    const shared = held.slice(FEWEST_ROWS).map((each) => each.row.shared);
    yield take(FEWEST_ROWS + shared.lastIndexOf(Math.min(...shared)));
  }
  if (held.length > 0) yield take(held.length);
}
