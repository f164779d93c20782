// The middle of some measurements, which one odd value cannot move.

/** 0 for none. Of an even number, the upper of the middle two. */
export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? 0;
}
