// Finds the lowest confidence from which answers reach a target accuracy, with a stated certainty.
//
// The lowest threshold that looks good on the gold rows would miss its target about half the time. So each threshold
// must pass an exact binomial test, and they are tested in a fixed order, from strict to lenient, until one fails.
// However many pass, that spends the allowed risk only once. A few early mistakes would end such a walk at its start,
// so several walks start at different depths and share the risk. This is multi-start fixed sequence testing.
import { CERTAINTY, chanceOfAtLeast } from "./binomial.js";
import type { Bin, ConfidenceHistogram } from "./confidence-histogram.js";

const MAX_WALKS = 4;

/** The fewest rows that can show the target to be reached, if every one of them is right. */
export function rowsNeeded(target: number, risk = 1 - CERTAINTY): number {
  return Math.ceil(Math.log(risk) / Math.log(target));
}

/** The threshold, with the gold rows that it keeps. None if no threshold is sure enough to reach the target. */
export function findThreshold(gold: ConfidenceHistogram, target: number): Bin | undefined {
  const thresholds = gold.cumulative;
  const total = thresholds.at(-1)?.rows ?? 0;
  if (total < rowsNeeded(target)) return undefined;
  // The walks depend on how many rows there are, and never on which are right.
  const walks = Math.min(MAX_WALKS, 1 + Math.floor(Math.log2(total / rowsNeeded(target))));
  const risk = (1 - CERTAINTY) / walks;
  const fewest = rowsNeeded(target, risk);

  // The deepest walk that passes its first test reaches at least as far as any other.
  for (let walk = walks - 1; walk >= 0; walk--) {
    const start = fewest * (total / fewest) ** (walk / walks);
    let lowest: Bin | undefined;
    for (const kept of thresholds.filter(({ rows }) => rows >= start)) {
      if (chanceOfAtLeast(kept.right, kept.rows, target) > risk) break;
      lowest = kept;
    }
    if (lowest) return lowest;
  }
  return undefined;
}
