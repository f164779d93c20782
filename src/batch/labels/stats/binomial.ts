// What a count of right answers says about the accuracy behind it.

/** The certainty of every interval and threshold. */
export const CERTAINTY = 0.95;
/** The normal distribution's two-sided quantile for CERTAINTY. */
const Z = 1.959963984540054;

/** Wilson's score interval, which stays honest for few rows and near 100%. */
export function wilsonInterval(right: number, rows: number): [low: number, high: number] {
  const centre = right + Z ** 2 / 2;
  const spread = Z * Math.sqrt((right * (rows - right)) / rows + Z ** 2 / 4);
  const scale = rows + Z ** 2;
  return [Math.max(0, (centre - spread) / scale), Math.min(1, (centre + spread) / scale)];
}

/** The chance of `right` or more right answers in `rows`, if each is right with the probability `accuracy`. */
export function chanceOfAtLeast(right: number, rows: number, accuracy: number): number {
  // Terms are kept as logarithms, since the first underflows for many rows.
  let logTerm = rows * Math.log(accuracy);
  let chance = 0;
  for (let wrong = 0; wrong <= rows - right; wrong++) {
    chance += Math.exp(logTerm);
    logTerm += Math.log(((rows - wrong) * (1 - accuracy)) / ((wrong + 1) * accuracy));
  }
  return chance;
}
