// Cuts the ordered rows into groups, between the neighbours that share the shortest prefix. The cuts are repeatable.
import type { RowSummary } from "./row-summary.js";

const FEWEST_ROWS = 16;
const MOST_ROWS = 32;

export interface RowGroup {
  rows: RowSummary[];
  /** What its rows and their results may take in Redis. */
  bytes: number;
}

/** A group has one model, and passes `maxBytes` only if a single row does. */
export async function* groupRows(
  rows: AsyncIterable<RowSummary>,
  bytesOf: (row: RowSummary) => Promise<number>,
  maxBytes: number,
): AsyncGenerator<RowGroup> {
  const held: { row: RowSummary; bytes: number }[] = [];
  const bytesIn = (some: typeof held) => some.reduce((sum, { bytes }) => sum + bytes, 0);
  const take = (count: number): RowGroup => {
    const taken = held.splice(0, count);
    return { rows: taken.map(({ row }) => row), bytes: bytesIn(taken) };
  };
  for await (const row of rows) {
    const bytes = await bytesOf(row);
    const sameModel = held[0]?.row.model === row.model;
    if (held.length > 0 && (!sameModel || bytesIn(held) + bytes > maxBytes)) yield take(held.length);
    held.push({ row, bytes });
    if (held.length <= MOST_ROWS) continue;
    const shared = held.slice(FEWEST_ROWS).map((each) => each.row.shared);
    yield take(FEWEST_ROWS + shared.lastIndexOf(Math.min(...shared)));
  }
  if (held.length > 0) yield take(held.length);
}
