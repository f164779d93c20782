// From the log-probabilities of a question's labels to its answer.
import { orderedObject, stringifyForStorage } from "../../protocol/json.js";
import type { Answer, Question } from "../../protocol/questions.js";

/**
 * How much of the model's leaning is taken out. Its answer to an empty state is part bias and part a fair reading of
 * an empty state. Taking out half gave better probabilities than all or none (bench/labels/README.md).
 */
const CORRECTION = 0.5;

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const indexOfLargest = (values: number[]) => values.indexOf(Math.max(...values));

function softmax(logits: number[]): number[] {
  const peak = Math.max(...logits);
  const weights = logits.map((logit) => Math.exp(logit - peak));
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

/** TypeSafe's measure: how far the likeliest answer is from chance, on the way to certainty. */
function choiceConfidence(probabilities: number[]): number {
  const chance = 1 / probabilities.length;
  return Math.max(0, (Math.max(...probabilities) - chance) / (1 - chance));
}

/** TypeSafe's measure: the mean distance from the likeliest level, against that of an even spread from its middle. */
function scoreConfidence(probabilities: number[], likeliest: number): number {
  const levels = probabilities.length;
  const distance = sum(probabilities.map((share, level) => share * Math.abs(level - likeliest)));
  const evenDistance = sum(probabilities.map((_, level) => Math.abs(level - (levels - 1) / 2))) / levels;
  return Math.max(0, 1 - distance / evenDistance);
}

/** `logprobs` are in the order of `optionsOf`. `leaning` has the same for an empty state, if that is to be corrected. */
export function answerOf(question: Question, logprobs: number[], leaning?: number[]): Answer {
  const shares = softmax(logprobs.map((logprob, at) => logprob - CORRECTION * (leaning?.[at] ?? 0)));
  const likeliest = indexOfLargest(shares);
  const coverage = Math.min(1, sum(logprobs.map(Math.exp)));
  // What the model gave to other words favours no label. Scaling the labels up to 1 would make nonsense look certain.
  const probabilities = shares.map((share) => coverage * share + (1 - coverage) / shares.length);
  const byKey = (keys: string[]) => orderedObject(keys.map((key, at) => [key, probabilities[at] as number]));

  switch (question.type) {
    case "choice": {
      const labels = Object.keys(question.criteria);
      return {
        type: "choice",
        choice: labels[likeliest] as string,
        probabilities: byKey(labels),
        confidence: labels.length > 1 ? choiceConfidence(probabilities) : coverage,
        coverage,
      };
    }
    case "score":
      return {
        type: "score",
        score: sum(probabilities.map((share, level) => share * level)),
        legend: JSON.parse(stringifyForStorage(Object.fromEntries(question.criteria.entries()))),
        probabilities: byKey(Object.keys(question.criteria)),
        confidence: scoreConfidence(probabilities, likeliest),
        coverage,
      };
    case "noul":
      return {
        type: "noul",
        noul: probabilities[0] as number,
        confidence: choiceConfidence(probabilities),
        coverage,
      };
  }
}
