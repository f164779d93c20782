// Compares each question's answers with its gold, in one pass over the results and in bounded memory.
import { rounded } from "../output/label-counts.js";
import type { RowResult } from "../row.js";
import type { Gold, GoldColumn, GoldRow } from "./gold.js";
import { type Prediction, predictionOf } from "./prediction.js";
import { type Calibration, calibrate, FOLDS, MIN_CALIBRATION_ROWS } from "./stats/calibration.js";
import { type Bin, ConfidenceHistogram } from "./stats/confidence-histogram.js";
import { ConfusionMatrix } from "./stats/confusion.js";
import { findThreshold } from "./stats/threshold.js";

const MAX_MISTAKES = 10;

export interface Mistake extends Prediction, Pick<GoldRow, "id" | "text"> {
  gold: number;
}

/** Gathers one question's gold rows. Every confidence in it is the model's own. */
class Scores {
  readonly matrix: ConfusionMatrix;
  readonly folds = Array.from({ length: FOLDS }, () => new ConfidenceHistogram());
  /** The surest first. */
  readonly mistakes: Mistake[] = [];
  failedRows = 0;

  constructor(readonly column: GoldColumn) {
    this.matrix = new ConfusionMatrix(column.set.labels.length);
  }

  add(result: RowResult, { id, text }: GoldRow, gold: number): void {
    const prediction = predictionOf(result, this.column.set);
    if (!prediction) {
      this.failedRows++;
      return;
    }
    const { label, confidence } = prediction;
    this.folds[this.matrix.rows % FOLDS]?.add({ confidence, rows: 1, right: Number(label === gold) });
    this.matrix.add(gold, label);
    if (label === gold) return;
    this.mistakes.push({ ...prediction, id, text, gold });
    this.mistakes.sort((a, b) => b.confidence - a.confidence).splice(MAX_MISTAKES);
  }
}

/** What the gold rows show about one question. */
export class Evaluation {
  readonly histogram: ConfidenceHistogram;
  /** None with too few gold rows. */
  readonly calibration: Calibration | undefined;
  /** None if there is no target, or no threshold reaches it. */
  readonly threshold: Bin | undefined;

  constructor(
    readonly scores: Scores,
    readonly target: number | undefined,
  ) {
    const folds = scores.folds.map(({ bins }) => bins);
    this.histogram = ConfidenceHistogram.of(folds.flat());
    this.calibration = scores.matrix.rows >= MIN_CALIBRATION_ROWS ? calibrate(folds) : undefined;
    this.threshold = target === undefined ? undefined : findThreshold(this.histogram, target);
  }

  /** What the output shows for the model's own confidence. */
  calibrated(confidence: number): number {
    return rounded(this.calibration?.scale?.(confidence) ?? confidence);
  }

  /** The threshold is on the model's own confidence, so its certainty does not rest on the calibration. */
  needsReview(prediction: Prediction | undefined): boolean {
    return !prediction || !this.threshold || prediction.confidence < this.threshold.confidence;
  }
}

/** `goldRows` has a GoldRow or null, as JSON, for each of `results`. Gives the evaluations by question. */
export async function evaluate(
  gold: Gold,
  goldRows: AsyncIterator<string>,
  results: AsyncIterable<RowResult>,
  target: number | undefined,
): Promise<Map<string, Evaluation>> {
  const all = gold.columns.map((column) => new Scores(column));
  for await (const result of results) {
    const row: GoldRow | null = JSON.parse((await goldRows.next()).value);
    for (const [at, scores] of all.entries()) {
      const label = row?.labels[at];
      if (row && label != null) scores.add(result, row, label);
    }
  }
  return new Map(all.map((scores) => [scores.column.set.name, new Evaluation(scores, target)]));
}
