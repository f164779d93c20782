// The output's columns for questions: NAME, NAME_confidence and, with a target accuracy, NAME_review.
import { confidenceCell, LabelCounts } from "../output/label-counts.js";
import { errorOf, type RowResult } from "../row.js";
import { type Cell, cellOfJson } from "../table/cell.js";
import { Column, Names } from "../table/column.js";
import type { Evaluation } from "./evaluation.js";
import type { LabelSet } from "./label-set.js";
import { type Prediction, predictionOf } from "./prediction.js";

export const MOST_COLUMNS_PER_QUESTION = 3;
/** A row whose labels have less probability than this, all together, was hardly answered at all. */
export const LOW_COVERAGE = 0.1;
const CONFIDENCE_RANGES = 20;

/** One question's columns, and what the summary and the report say of them. */
export class QuestionColumns {
  readonly all: Column[];
  readonly counts: LabelCounts;
  /** Rows by their confidence, in equal ranges from 0 to 1. */
  readonly confidences = Array<number>(CONFIDENCE_RANGES).fill(0);
  lowCoverageRows = 0;
  reviewRows = 0;
  readonly review: Column | undefined;

  constructor(
    readonly set: LabelSet,
    readonly evaluation: Evaluation | undefined,
    names: Names,
  ) {
    const name = names.unused(set.name);
    const confidence = new Column(names.unused(`${name}_confidence`), undefined, "number");
    if (evaluation?.target !== undefined)
      this.review = new Column(names.unused(`${name}_review`), undefined, "boolean");
    this.all = [new Column(name, undefined, set.cellType), confidence, ...(this.review ? [this.review] : [])];
    this.counts = new LabelCounts(name);
  }

  observe(result: RowResult): void {
    const prediction = predictionOf(result, this.set);
    if (this.evaluation?.needsReview(prediction)) this.reviewRows++;
    if (!prediction) return;
    const { label, confidence } = this.#shown(prediction);
    this.counts.add(label, confidence);
    const range = Math.min(CONFIDENCE_RANGES - 1, Math.floor(confidence * CONFIDENCE_RANGES));
    this.confidences[range] = (this.confidences[range] ?? 0) + 1;
    if ((prediction.coverage ?? 1) < LOW_COVERAGE) this.lowCoverageRows++;
  }

  cellsOf(result: RowResult): Cell[] {
    const prediction = predictionOf(result, this.set);
    const review = this.review ? [cellOfJson(this.evaluation?.needsReview(prediction))] : [];
    if (!prediction) return [null, null, ...review];
    const { label, confidence } = this.#shown(prediction);
    return [{ type: this.set.cellType, text: label }, confidenceCell(confidence), ...review];
  }

  #shown({ label, confidence }: Prediction): { label: string; confidence: number } {
    return {
      label: this.set.labels[label] ?? "",
      confidence: this.evaluation?.calibrated(confidence) ?? confidence,
    };
  }
}

/** As AnswerColumns, for a run of questions. */
export class LabelColumns {
  readonly questions: QuestionColumns[];
  readonly all: Column[];
  readonly #error: Column;

  constructor(inputColumns: Column[], sets: LabelSet[], evaluations?: Map<string, Evaluation>) {
    const names = new Names(inputColumns.map(({ name }) => name));
    this.#error = new Column(names.unused("error"));
    this.questions = sets.map((set) => new QuestionColumns(set, evaluations?.get(set.name), names));
    this.all = [...this.questions.flatMap(({ all }) => all), this.#error];
  }

  observe(result: RowResult): void {
    this.#error.observe(cellOfJson(errorOf(result)?.message));
    for (const question of this.questions) question.observe(result);
  }

  cellsOf(result: RowResult): Cell[] {
    return [
      ...this.questions.flatMap((question) => question.cellsOf(result)),
      cellOfJson(errorOf(result)?.message),
    ];
  }
}
