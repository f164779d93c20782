// The statistics of --gold: metrics against scikit-learn's, and calibration and thresholds in seeded simulations.
import { describe, expect, test } from "vitest";
import { CERTAINTY, chanceOfAtLeast, wilsonInterval } from "../../../dist/batch/labels/stats/binomial.js";
import { calibrate, FOLDS } from "../../../dist/batch/labels/stats/calibration.js";
import { ConfidenceHistogram, probabilityOf } from "../../../dist/batch/labels/stats/confidence-histogram.js";
import { ConfusionMatrix } from "../../../dist/batch/labels/stats/confusion.js";
import { findThreshold } from "../../../dist/batch/labels/stats/threshold.js";
import expected from "../../expected/metrics.json";
import { Dice } from "../../support/dice.js";

const near = (value) => (value === null ? Number.NaN : expect.closeTo(value, 12));

test.each(expected.cases)("the metrics are scikit-learn's, at an accuracy of $accuracy", (recorded) => {
  const labels = [...recorded.support.keys()];
  const matrix = new ConfusionMatrix(labels.length);
  for (const [row, gold] of [...recorded.gold].entries())
    matrix.add(Number(gold), Number(recorded.answers[row]));
  expect(matrix.accuracy).toBe(recorded.accuracy);
  expect(wilsonInterval(matrix.right, matrix.rows)).toEqual(recorded.interval.map(near));
  expect(labels.map((gold) => labels.map((answer) => matrix.rowsAt(gold, answer)))).toEqual(recorded.matrix);
  for (const label of labels) {
    expect(matrix.metricsOf(label)).toMatchObject({
      precision: near(recorded.precision[label]),
      recall: near(recorded.recall[label]),
      support: recorded.support[label],
    });
  }
  const mistakes = recorded.matrix.flatMap((row, gold) => row.filter((rows, at) => rows > 0 && at !== gold));
  expect(matrix.confusions.map(({ rows }) => rows)).toEqual(mistakes.sort((a, b) => b - a));
});

test.each(expected.tails)("the chance of %i right in %i is SciPy's", (right, rows, accuracy, chance) => {
  expect(chanceOfAtLeast(right, rows, accuracy)).toBeCloseTo(chance, 8);
});

/** A population of 1,000 equally common kinds of row. Each function takes a kind's rank, from 0 (unsure) to 1. */
function population(accuracyAt, logOddsAt = (rank) => 10 * rank - 1) {
  return Array.from({ length: 1000 }, (_, at) => ({
    confidence: probabilityOf(logOddsAt(at / 1000)),
    accuracy: accuracyAt(at / 1000),
  }));
}

function sample(dice, kinds, rows) {
  return Array.from({ length: rows }, () => {
    const { confidence, accuracy } = dice.pick(kinds);
    return { confidence, rows: 1, right: Number(dice.int(0, 999_999) < accuracy * 1e6) };
  });
}

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const HONEST = population((rank) => probabilityOf(10 * rank - 1));
const OVERCONFIDENT = population((rank) => probabilityOf(0.3 * (10 * rank - 1) - 0.5));

describe("a threshold for an accuracy of 90%", () => {
  const TARGET = 0.9;
  const TRIALS = 1000;

  /** For each trial, the rows of the population that its threshold keeps. */
  function keptInTrials(kinds, goldRows, choose = findThreshold) {
    const dice = new Dice(goldRows);
    return Array.from({ length: TRIALS }, () => {
      const threshold = choose(ConfidenceHistogram.of(sample(dice, kinds, goldRows)), TARGET);
      return threshold ? kinds.filter(({ confidence }) => confidence >= threshold.confidence) : [];
    });
  }
  const shareMissed = (trials) =>
    mean(trials.map((kept) => Number(mean(kept.map(({ accuracy }) => accuracy)) < TARGET)));

  const POPULATIONS = {
    "an honest model": HONEST,
    "an overconfident one": OVERCONFIDENT,
    "one that is just short of the target at any confidence": population(() => 0.895),
    "one whose accuracy falls slowly through the target": population((rank) => 0.85 + 0.08 * rank),
    "one whose surest rows are its worst": population((rank) => (rank > 0.8 ? 0.6 : 0.97)),
    "one with only three confidences": population(
      (rank) => (rank < 1 / 3 ? 0.7 : 0.99),
      (rank) => Math.floor(3 * rank),
    ),
  };
  test.each(Object.keys(POPULATIONS))("misses it no more often than it states, for %s", (name) => {
    for (const goldRows of [40, 104, 600])
      expect(shareMissed(keptInTrials(POPULATIONS[name], goldRows))).toBeLessThanOrEqual(1 - CERTAINTY);
  });

  test("the simulation catches the lowest threshold that merely looks good", () => {
    const looksGood = (gold) => gold.cumulative.findLast(({ rows, right }) => right / rows >= TARGET);
    expect(shareMissed(keptInTrials(HONEST, 104, looksGood))).toBeGreaterThan(0.3);
  });

  test("keeps most of the rows that it could", () => {
    // The best threshold keeps 96% of this population.
    const shareKept = (goldRows) => mean(keptInTrials(HONEST, goldRows).map(({ length }) => length / 1000));
    expect(shareKept(104)).toBeGreaterThan(0.7);
    expect(shareKept(600)).toBeGreaterThan(0.88);
  });

  test("needs 29 gold rows, even if all are right", () => {
    const allRight = (rows) => ConfidenceHistogram.of([{ confidence: 0.8, rows, right: rows }]);
    expect(findThreshold(allRight(28), TARGET)).toBeUndefined();
    expect(findThreshold(allRight(29), TARGET)).toEqual({ confidence: 0.8, rows: 29, right: 29 });
  });
});

describe("calibration", () => {
  const foldsOf = (kinds, rows, dice = new Dice(1)) =>
    Array.from({ length: FOLDS }, () => ConfidenceHistogram.of(sample(dice, kinds, rows / FOLDS)).bins);

  test("brings an overconfident model's confidence to its accuracy", () => {
    const { scale, errorBefore, errorAfter } = calibrate(foldsOf(OVERCONFIDENT, 5000));
    expect(errorBefore).toBeGreaterThan(0.15);
    expect(errorAfter).toBeLessThan(0.03);
    for (const { confidence, accuracy } of OVERCONFIDENT) expect(scale(confidence)).toBeCloseTo(accuracy, 1);
  });

  test("is judged on rows that were not fitted", () => {
    // One line fits all these rows with no error. A line from four of the folds is wrong about the fifth.
    const folds = [100, 0, 0, 0, 0].map((right, at) => [{ confidence: 0.99 - at * 1e-9, rows: 100, right }]);
    expect(calibrate(folds).errorAfter).toBeGreaterThan(0.35);
  });

  test("leaves a confidence alone that it cannot improve", () => {
    const exact = [0.5, 0.75].map((confidence) => ({ confidence, rows: 20, right: 20 * confidence }));
    expect(calibrate(Array.from({ length: FOLDS }, () => [...exact])).scale).toBeUndefined();
  });

  test.each([
    ["every row is right", () => 1],
    ["every row is wrong", () => 0],
    ["the surest rows are the worst", (rank) => 1 - rank],
    ["confidence means nothing", () => 0.6],
  ])("keeps the rows' order, and lifts no nonsense, where %s", (_, accuracyAt) => {
    const { scale } = calibrate(foldsOf(population(accuracyAt), 200));
    const scaled = [0.0001, 0.3, 0.6, 0.9, 0.999].map(scale);
    expect(scaled).toEqual([...new Set(scaled)].sort((a, b) => a - b));
    expect(scaled[0]).toBeLessThan(0.01);
  });
});

test("a histogram's size does not depend on its rows", () => {
  const histogram = new ConfidenceHistogram();
  for (let row = 0; row <= 200_000; row++) histogram.add({ confidence: row / 200_000, rows: 1, right: 1 });
  expect(histogram.bins.length).toBeLessThan(900);
  expect(histogram.cumulative.at(-1)).toEqual({ confidence: 0, rows: 200_001, right: 200_001 });
});
