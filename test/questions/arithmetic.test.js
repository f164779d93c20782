// From scores to answers, with no model.
import { expect, test } from "vitest";
import { answerOf } from "../../dist/operations/questions/answer.js";
import { LabelTree } from "../../dist/operations/questions/label-tree.js";
import { QuestionSets } from "../../dist/operations/questions/question-sets.js";
import { Dice } from "../support/dice.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);
const logs = (...probabilities) => probabilities.map(Math.log);
const near = (value) => expect.closeTo(value, 3);

const TOKENS = [0, 1, 2, 3];
const LONGEST = 4;

/** Every text of LONGEST tokens, with a probability. */
function randomTexts(dice) {
  let texts = [""];
  for (let length = 0; length < LONGEST; length++)
    texts = texts.flatMap((text) => TOKENS.map((token) => text + token));
  const weights = texts.map(() => dice.int(1, 100) ** 2);
  return texts.map((text, at) => ({ text, probability: weights[at] / sum(weights) }));
}

test("a label gets the probability of all texts that go its way and no other label's", () => {
  for (let seed = 0; seed < 200; seed++) {
    const dice = new Dice(seed);
    const texts = randomTexts(dice);
    const word = () => Array.from({ length: dice.int(1, LONGEST) }, () => dice.int(0, 2)).join("");
    const labels = [...new Set(Array.from({ length: dice.int(1, 8) }, word))];
    const massOf = (holds) => sum(texts.filter(({ text }) => holds(text)).map((each) => each.probability));
    const massAfter = (path) => massOf((text) => text.startsWith(path.join("")));

    const tree = new LabelTree(labels.map((label) => [...label].map(Number)));
    const scores = tree.forks.map(({ path, next }) =>
      Float32Array.from(next, (token) => Math.log(massAfter([...path, token]) / massAfter(path))),
    );

    const startsOf = (word) => [...word].map((_, at) => word.slice(0, at + 1));
    /** A text is a label's if the longest start that it shares with any label is that label, or is only that label's. */
    function labelOf(text) {
      const start = startsOf(text).findLast((each) => labels.some((label) => label.startsWith(each)));
      const candidates = labels.filter((label) => start && label.startsWith(start));
      return candidates.length === 1 ? candidates[0] : candidates.find((label) => label === start);
    }
    expect(tree.logprobs(scores).map(Math.exp), `seed ${seed}`).toEqual(
      labels.map((label) =>
        expect.closeTo(
          massOf((text) => labelOf(text) === label),
          5,
        ),
      ),
    );
  }
});

const route = { type: "choice", criteria: { billing: null, shipping: null, technical: null } };
const urgency = { type: "score", criteria: ["can wait", "this week", "today", "right now"] };
const angry = { type: "noul", instructions: "Angry?" };

test("the score and its confidence are those of llama-server's documented example", () => {
  expect(answerOf(urgency, logs(0.0023, 0.116, 0.6753, 0.2064))).toEqual({
    type: "score",
    score: near(2.0858),
    legend: { 0: "can wait", 1: "this week", 2: "today", 3: "right now" },
    probabilities: { 0: near(0.0023), 1: near(0.116), 2: near(0.6753), 3: near(0.2064) },
    confidence: near(0.673),
    coverage: near(1),
  });
});

test("what the labels leave is spread evenly, and confidence is the distance from chance", () => {
  expect(answerOf(route, logs(0.1, 0.6, 0))).toEqual({
    type: "choice",
    choice: "shipping",
    probabilities: { billing: near(0.2), shipping: near(0.7), technical: near(0.1) },
    confidence: near(0.55),
    coverage: near(0.7),
  });
});

test("labels that have almost no probability give no confidence, however they compare", () => {
  const none = { confidence: near(0), coverage: near(0) };
  expect(answerOf(route, logs(1e-9, 1e-4, 1e-9))).toMatchObject({ choice: "shipping", ...none });
  expect(answerOf(route, [-9999, -9999, -900], [-1, -9999, -9999])).toMatchObject({
    choice: "technical",
    ...none,
  });
  expect(answerOf(urgency, logs(1e-9, 1e-9, 1e-9, 1e-4))).toMatchObject({ score: near(1.5), ...none });
  expect(answerOf(angry, logs(1e-4, 1e-9))).toMatchObject({ noul: near(0.5), ...none });
  expect(answerOf({ type: "choice", criteria: { only: null } }, logs(1e-4))).toMatchObject(none);
});

test("a label that the model likes for an empty state has to do better", () => {
  expect(answerOf(route, logs(0.6, 0.3, 0.1), logs(0.81, 0.09, 0.09))).toMatchObject({
    choice: "shipping",
    probabilities: { billing: near(1 / 3), shipping: near(1 / 2), technical: near(1 / 6) },
  });
});

test("the cache of question sets is bounded", () => {
  const sets = new QuestionSets();
  const tree = new LabelTree(Array.from({ length: 255 }, (_, token) => [token]));
  for (let key = 0; key < 5000; key++) sets.set(String(key), [{ labels: { lead: [], tree } }]);
  // Each label has a token, a leaning, and a list that holds an object.
  expect(sets.size * 255 * 200).toBeLessThan(2 * 2 ** 20);
  expect(sets.has("4999")).toBe(true);
});
