// Gold rows counted by their confidence, so that any number of them takes the same memory.
// The bins are even in log-odds, because a model's confidences crowd towards 1.

/** Beyond this, a confidence is 0 or 1 to the six decimals that the output has. */
const MAX_LOG_ODDS = 14;
const BINS_PER_UNIT = 32;

export const probabilityOf = (logOdds: number) => 1 / (1 + Math.exp(-logOdds));

export function logOddsOf(probability: number): number {
  return Math.max(-MAX_LOG_ODDS, Math.min(MAX_LOG_ODDS, Math.log(probability / (1 - probability))));
}

export interface Bin {
  /** The lowest confidence of its rows. */
  confidence: number;
  rows: number;
  right: number;
}

export class ConfidenceHistogram {
  readonly #bins = new Map<number, Bin>();

  static of(bins: Bin[]): ConfidenceHistogram {
    const histogram = new ConfidenceHistogram();
    for (const bin of bins) histogram.add(bin);
    return histogram;
  }

  add({ confidence, rows, right }: Bin): void {
    const key = Math.floor(logOddsOf(confidence) * BINS_PER_UNIT);
    const bin = this.#bins.get(key) ?? { confidence, rows: 0, right: 0 };
    this.#bins.set(key, {
      confidence: Math.min(confidence, bin.confidence),
      rows: bin.rows + rows,
      right: bin.right + right,
    });
  }

  /** Those that have rows, the surest first. */
  get bins(): Bin[] {
    return [...this.#bins.values()].sort((a, b) => b.confidence - a.confidence);
  }

  /** For each bin, its rows together with all surer ones: what a threshold at its confidence would keep. */
  get cumulative(): Bin[] {
    let [rows, right] = [0, 0];
    return this.bins.map((bin) => {
      rows += bin.rows;
      right += bin.right;
      return { confidence: bin.confidence, rows, right };
    });
  }
}
