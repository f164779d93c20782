// Turns a model's confidence into the chance that its answer is right, by Platt scaling: a line in log-odds, fitted to
// the gold rows. The line always rises, so rows keep their order, and a threshold keeps its rows.
import { type Bin, logOddsOf, probabilityOf } from "./confidence-histogram.js";

export const MIN_CALIBRATION_ROWS = 100;
export const FOLDS = 5;

const MIN_SLOPE = 0.05;
/** One over the variance of a prior that centres on no change. It keeps the fit finite when every row is right. */
const SLOPE_PRIOR = 4;
const INTERCEPT_PRIOR = 0.25;
const NEWTON_STEPS = 30;
const ERROR_BINS = 10;

export type Scale = (confidence: number) => number;

export interface Calibration {
  /** None if it did no better than the model's own confidence. */
  scale: Scale | undefined;
  /** The expected calibration error of the model's own confidence, and that of rows which were left out of the fit. */
  errorBefore: number;
  errorAfter: number;
}

/** Logistic regression by Newton's method. */
function fitScale(bins: Bin[]): Scale {
  let [slope, intercept] = [0, 0];
  for (let step = 0; step < NEWTON_STEPS; step++) {
    let [slopeGradient, interceptGradient] = [SLOPE_PRIOR * (slope - 1), INTERCEPT_PRIOR * intercept];
    let [slopeCurvature, crossCurvature, interceptCurvature] = [SLOPE_PRIOR, 0, INTERCEPT_PRIOR];
    for (const { confidence, rows, right } of bins) {
      const x = logOddsOf(confidence);
      const predicted = probabilityOf(slope * x + intercept);
      const [residual, weight] = [rows * predicted - right, rows * predicted * (1 - predicted)];
      slopeGradient += residual * x;
      interceptGradient += residual;
      slopeCurvature += weight * x * x;
      crossCurvature += weight * x;
      interceptCurvature += weight;
    }
    const determinant = slopeCurvature * interceptCurvature - crossCurvature ** 2;
    const freeChange =
      (crossCurvature * interceptGradient - interceptCurvature * slopeGradient) / determinant;
    const change = Math.max(freeChange, MIN_SLOPE - slope);
    slope += change;
    intercept -= (interceptGradient + crossCurvature * change) / interceptCurvature;
  }
  const lowest = logOddsOf(Math.min(...bins.map(({ confidence }) => confidence)));
  return (confidence) => {
    const x = logOddsOf(confidence);
    // The gold rows say nothing of a lower confidence than theirs, so a flat line must not lift such a row.
    return probabilityOf(slope * x + intercept + Math.max(0, 1 - slope) * Math.min(0, x - lowest));
  };
}

/** The mean gap between confidence and accuracy, over ten equal ranges of confidence. */
function calibrationError(bins: Bin[]): number {
  const gaps = Array<number>(ERROR_BINS).fill(0);
  for (const { confidence, rows, right } of bins) {
    const at = Math.min(ERROR_BINS - 1, Math.floor(confidence * ERROR_BINS));
    gaps[at] = (gaps[at] ?? 0) + rows * confidence - right;
  }
  return gaps.reduce((sum, gap) => sum + Math.abs(gap), 0) / bins.reduce((sum, { rows }) => sum + rows, 0);
}

function brierSum(bins: Bin[]): number {
  return bins.reduce(
    (sum, { confidence, rows, right }) =>
      sum + right * (1 - confidence) ** 2 + (rows - right) * confidence ** 2,
    0,
  );
}

/** Cross-validation judges the scaling: each fold is scaled by a line that was fitted to the other folds. */
export function calibrate(folds: Bin[][]): Calibration {
  const before = folds.flat();
  const after = folds.flatMap((heldOut) => {
    const scale = fitScale(folds.filter((fold) => fold !== heldOut).flat());
    return heldOut.map((bin) => ({ ...bin, confidence: scale(bin.confidence) }));
  });
  const [errorBefore, errorAfter] = [calibrationError(before), calibrationError(after)];
  const helps = errorAfter < errorBefore && brierSum(after) < brierSum(before);
  return { scale: helps ? fitScale(before) : undefined, errorBefore, errorAfter };
}
