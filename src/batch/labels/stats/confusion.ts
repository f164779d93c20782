// The confusion matrix of one question, and the metrics that follow from it. Labels are given by their index.

export interface LabelMetrics {
  /** Rows with this gold label. */
  support: number;
  /** Rows that the model gave this label. */
  predicted: number;
  /** NaN where no row was given the label. */
  precision: number;
  /** NaN where no row has it as gold. */
  recall: number;
}

export interface ConfusionCell {
  gold: number;
  answer: number;
  rows: number;
}

export class ConfusionMatrix {
  rows = 0;
  right = 0;
  /** Only the cells that have rows, by `gold * labels + answer`. */
  readonly #cells = new Map<number, number>();

  constructor(private readonly labels: number) {}

  add(gold: number, answer: number): void {
    this.#cells.set(gold * this.labels + answer, this.rowsAt(gold, answer) + 1);
    this.rows++;
    this.right += Number(gold === answer);
  }

  get accuracy(): number {
    return this.right / this.rows;
  }

  rowsAt(gold: number, answer: number): number {
    return this.#cells.get(gold * this.labels + answer) ?? 0;
  }

  metricsOf(label: number): LabelMetrics {
    let [support, predicted] = [0, 0];
    for (let other = 0; other < this.labels; other++) {
      support += this.rowsAt(label, other);
      predicted += this.rowsAt(other, label);
    }
    const right = this.rowsAt(label, label);
    return { support, predicted, precision: right / predicted, recall: right / support };
  }

  /** The cells off the diagonal, commonest first. */
  get confusions(): ConfusionCell[] {
    return [...this.#cells]
      .map(([key, rows]) => ({ gold: Math.floor(key / this.labels), answer: key % this.labels, rows }))
      .filter(({ gold, answer }) => gold !== answer)
      .sort((a, b) => b.rows - a.rows || a.gold - b.gold || a.answer - b.answer);
  }
}
