// Durations in buckets, as plain data that can ride on a heartbeat.

export interface Histogram {
  /** One count for each bound, and one for the rest. */
  counts: number[];
  sumSeconds: number;
}

export function emptyHistogram(bounds: readonly number[]): Histogram {
  return { counts: new Array(bounds.length + 1).fill(0), sumSeconds: 0 };
}

export function observe(histogram: Histogram, bounds: readonly number[], seconds: number): void {
  const bucket = bounds.filter((bound) => bound < seconds).length;
  histogram.counts[bucket] = (histogram.counts[bucket] ?? 0) + 1;
  histogram.sumSeconds += seconds;
}
