// What a run found about its labels, in the sentences that the summary and the report share.
import { quote, shorten } from "../../protocol/request-check.js";
import { type LabelCounts, LOW_CONFIDENCE } from "../output/label-counts.js";
import { count, countAndShare, percent, rowCount } from "../table/wording.js";
import type { Evaluation } from "./evaluation.js";
import { LOW_COVERAGE, type QuestionColumns } from "./label-columns.js";
import { CERTAINTY, wilsonInterval } from "./stats/binomial.js";
import { MIN_CALIBRATION_ROWS } from "./stats/calibration.js";
import { rowsNeeded } from "./stats/threshold.js";

const MAX_VALUES = 8;
const MAX_CONFUSIONS = 5;
/** One label has nearly every row when it has this share of at least this many. */
const DOMINANT = { share: 0.9, rows: 10 };
/** Rows with a low coverage are worth a warning from this share on. */
const LOW_COVERAGE_SHARE = 0.1;

/** For a share that the user or a constant gives, such as 95% or 99.95%. */
export const exactPercent = (share: number) => `${Number((100 * share).toPrecision(12))}%`;

export function spreadOf({ name, values, total, unsure }: LabelCounts): string {
  const shown = values.slice(0, MAX_VALUES);
  const rest = total - shown.reduce((sum, [, rows]) => sum + rows, 0);
  if (rest > 0) shown.push(["others", rest]);
  const parts = shown.map(([value, rows]) => `${value} ${countAndShare(rows, total)}`);
  const doubt = unsure === undefined ? "" : ` Low confidence (under ${LOW_CONFIDENCE}): ${rowCount(unsure)}.`;
  return `${name}: ${parts.join(", ")}.${doubt}`;
}

export function dominantLabelWarning({ values, total }: LabelCounts): string[] {
  const [label, rows = 0] = values[0] ?? [];
  if (total < DOMINANT.rows || rows < DOMINANT.share * total) return [];
  return [
    `One label took nearly every row: ${quote(label)} has ${count(rows)} of ${count(total)}. If the rows do differ, ` +
      "describe each label in --questions, add --examples, or try a larger model. --gold measures the accuracy.",
  ];
}

export function warningsOf({ counts, lowCoverageRows }: QuestionColumns): string[] {
  const lowCoverage =
    `The labels had almost no probability (under ${LOW_COVERAGE} together) in ${count(lowCoverageRows)} of ` +
    `${rowCount(counts.total)}, so those answers are close to guesses. Check that some label fits every row and that ` +
    "the prompt asks for nothing else, add --examples, or try a larger model.";
  const isCommon = lowCoverageRows > 0 && lowCoverageRows >= LOW_COVERAGE_SHARE * counts.total;
  return [...dominantLabelWarning(counts), ...(isCommon ? [lowCoverage] : [])];
}

export function intervalOf({ scores: { matrix } }: Evaluation): string {
  const [low, high] = wilsonInterval(matrix.right, matrix.rows);
  return `${exactPercent(CERTAINTY)} interval ${percent(low)} to ${percent(high)}`;
}

export function unscoredNotes({ scores: { column, matrix, failedRows } }: Evaluation): string[] {
  return [
    ...(matrix.rows === 0 ? [`No row with gold in ${quote(column.name)} could be scored.`] : []),
    ...column.notices,
    ...(failedRows > 0 ? [`Gold rows that failed, and are not scored: ${count(failedRows)}.`] : []),
  ];
}

export function calibrationNote({ calibration }: Evaluation): string {
  if (!calibration)
    return `The confidence is the model's own. Calibration takes ${MIN_CALIBRATION_ROWS} gold rows.`;
  const [before, after] = [calibration.errorBefore, calibration.errorAfter].map((error) => error.toFixed(3));
  return calibration.scale
    ? `The confidence is calibrated. On rows that were not fitted, its error fell from ${before} to ${after}.`
    : `The confidence is the model's own, with an error of ${before}. Calibration did no better on rows that were not fitted.`;
}

export function targetNote({ evaluation, review, reviewRows }: QuestionColumns): string[] {
  if (evaluation?.target === undefined) return [];
  const { target, threshold, scores } = evaluation;
  const goal = `reaches ${exactPercent(target)} accuracy with ${exactPercent(CERTAINTY)} certainty`;
  if (threshold) {
    const evidence = `${count(threshold.right)} of ${count(threshold.rows)} such gold rows are right`;
    return [
      `A confidence of ${evaluation.calibrated(threshold.confidence)} or more ${goal} (${evidence}). ` +
        `${review?.name} marks the rest: ${rowCount(reviewRows)}.`,
    ];
  }
  const advice =
    scores.matrix.rows < rowsNeeded(target)
      ? `That takes at least ${count(rowsNeeded(target))} gold rows, and there are ${count(scores.matrix.rows)}.`
      : "Add gold rows or --examples, or lower the target.";
  return [`No threshold ${goal}, so ${review?.name} marks every row. ${advice}`];
}

/** Each label that some gold row has or was given. */
export function metricsByLabel({ scores: { column, matrix } }: Evaluation) {
  return column.set.labels
    .map((label, index) => ({ index, label: shorten(label), ...matrix.metricsOf(index) }))
    .filter(({ support, predicted }) => support + predicted > 0);
}

/** The cells of the table of precision and recall. */
export function metricsRows(evaluation: Evaluation): string[][] {
  return metricsByLabel(evaluation).map(({ label, precision, recall, support }) => [
    label,
    percent(precision),
    percent(recall),
    count(support),
  ]);
}

function metricsTable(evaluation: Evaluation): string[] {
  const table = [["label", "precision", "recall", "gold rows"], ...metricsRows(evaluation)];
  const width = Math.max(...table.map(([label = ""]) => label.length));
  return table.map(
    ([label = "", ...figures]) => label.padEnd(width) + figures.map((each) => each.padStart(11)).join(""),
  );
}

function confusionsNote({ scores: { column, matrix } }: Evaluation): string[] {
  const nameOf = (label: number) => shorten(column.set.labels[label] ?? "");
  const commonest = matrix.confusions
    .slice(0, MAX_CONFUSIONS)
    .map(({ gold, answer, rows }) => `${nameOf(gold)} taken for ${nameOf(answer)} (${count(rows)})`);
  return commonest.length > 0 ? [`Commonest confusions: ${commonest.join(", ")}.`] : [];
}

function accuracyLines(evaluation: Evaluation): string[] {
  const { accuracy, right, rows } = evaluation.scores.matrix;
  if (rows === 0) return [];
  return [
    `Accuracy: ${percent(accuracy)} (${count(right)} of ${count(rows)} gold rows; ${intervalOf(evaluation)}).`,
    ...metricsTable(evaluation).map((line) => `  ${line}`),
    ...confusionsNote(evaluation),
    calibrationNote(evaluation),
  ];
}

/** The summary's lines for one question. */
export function summaryOf(question: QuestionColumns): string[] {
  const { counts, evaluation } = question;
  if (counts.total === 0) return [];
  const measured = evaluation ? [...accuracyLines(evaluation), ...unscoredNotes(evaluation)] : [];
  const details = [...warningsOf(question), ...measured, ...targetNote(question)];
  return [spreadOf(counts), ...details.map((line) => `  ${line}`)];
}
