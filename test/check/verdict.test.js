// The judgement of logprobs, on faults that touch too few tokens to move an average.
import { expect, test } from "vitest";
import { COMPARISONS, judgeLogprobs } from "../../dist/check/logprobs.js";

const reference = Array.from({ length: 300 }, (_, at) => -1 - (at % 7));
const passes = (name, change) =>
  judgeLogprobs([reference.map(change)], [reference], COMPARISONS[name].tolerance).ok;
const shiftWhere = (isShifted, gap) => (logprob, at) => logprob + (isShifted(at) ? gap : 0);

test("rounding passes", () => {
  expect(
    passes(
      "heads of 64",
      shiftWhere(() => true, 0.01),
    ),
  ).toBe(true);
});

test("a small error in the answer alone fails", () => {
  expect(
    passes(
      "heads of 64",
      shiftWhere((at) => at >= 276, 0.1),
    ),
  ).toBe(false);
});

test("one wrong token fails, unless experts could explain it", () => {
  const oneWrong = shiftWhere((at) => at === 32, 2);
  expect(passes("adapter", oneWrong)).toBe(false);
  expect(passes("experts", oneWrong)).toBe(true);
  expect(
    passes(
      "experts",
      shiftWhere((at) => at % 16 === 0, 2),
    ),
  ).toBe(false);
});

test.each([Number.NaN, Number.NEGATIVE_INFINITY])("one logprob of %d fails, even with experts", (value) => {
  expect(
    passes(
      "experts",
      shiftWhere((at) => at === 5, value),
    ),
  ).toBe(false);
});
