// What a row's result says to one question.
import type { Answer, QuestionsReply } from "../../protocol/questions.js";
import { answersOf } from "../answers.js";
import { rounded } from "../output/label-counts.js";
import { type RowResult, replyOf } from "../row.js";
import type { LabelSet } from "./label-set.js";

export interface Prediction {
  /** The index of the likeliest label. */
  label: number;
  /** That label's probability. A reply's own `confidence` is another figure, in which 0 means a guess. */
  confidence: number;
  /** The probability that the model gave to all the labels together. A constrained answer does not say. */
  coverage?: number;
}

function probabilitiesOf(answer: Answer, { labels }: LabelSet): number[] {
  if (answer.type === "noul") return [answer.noul, 1 - answer.noul];
  return labels.map((label, level) => answer.probabilities[answer.type === "score" ? level : label] ?? 0);
}

/** None for a row that failed. */
export function predictionOf(result: RowResult, set: LabelSet): Prediction | undefined {
  const answer = (replyOf(result) as Partial<QuestionsReply> | undefined)?.answers?.[set.name];
  // With --raw, or in a run that release 2 began, --choices constrains a completion or a chat.
  const constrained = answersOf(result)[0]?.confidence?.[""];
  const probabilities = answer
    ? probabilitiesOf(answer, set)
    : constrained && set.labels.map((label) => constrained[label] ?? 0);
  if (!probabilities) return undefined;
  const highest = Math.max(...probabilities);
  // With next to no coverage the probabilities are equal, and only `choice` still has the likeliest.
  const label =
    answer?.type === "choice" ? set.labels.indexOf(answer.choice) : probabilities.indexOf(highest);
  return { label, confidence: rounded(highest), coverage: answer?.coverage };
}
