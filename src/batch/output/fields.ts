// An answer as fields, each with its cell and the model's confidence in it.
import type { Answer } from "../../operations/operation.js";
import { parseJsonOr } from "../../protocol/json.js";
import type { QuestionsReply } from "../../protocol/questions.js";
import { isRecord } from "../../protocol/request-check.js";
import { answersOf } from "../answers.js";
import { type RowResult, replyOf } from "../row.js";
import { cellOfJson, type TypedCell } from "../table/cell.js";

export interface Field {
  cell: TypedCell | null;
  /** The probability of this value, among all that were allowed. */
  confidence?: number;
}

/** By name. Null is the name of an answer that is not an object. */
export type Fields = Map<string | null, Field>;

/** The answer of a constrained --choices. Greedy decoding commits to one token at a time, so it may have written another. */
function likeliestChoice({ confidence }: Answer): string | undefined {
  return Object.entries(confidence?.[""] ?? {}).sort(([, a], [, b]) => b - a)[0]?.[0];
}

/** As the model wrote it. Tool calls, or several choices, are JSON. */
export function wholeAnswerOf(result: RowResult): TypedCell | null {
  const values = answersOf(result).map(({ value }) => value);
  return cellOfJson(values.length > 1 ? values : values[0]);
}

function fieldOf(value: unknown, probabilities: Record<string, number> | undefined): Field {
  const cell = cellOfJson(value);
  return { cell, confidence: probabilities?.[cell?.text ?? "null"] };
}

/** Empty for a row that failed. `isJson` is for results of release 1, which do not say. */
export function fieldsOf(result: RowResult, isJson: boolean): Fields {
  const [answer, ...others] = answersOf(result);
  if (!answer) return new Map();
  if (others.length > 0) return new Map([[null, { cell: wholeAnswerOf(result) }]]);
  const { confidence } = answer;
  const mustParse = result.stamp ? result.stamp.form === "json" : isJson;
  // Release 1 saved answers that were cut short, so one may not parse.
  const value =
    mustParse && typeof answer.value === "string" ? parseJsonOr(answer.value, answer.value) : answer.value;
  if (!isRecord(value)) return new Map([[null, fieldOf(value, confidence?.[""])]]);
  const pointerTo = (name: string) => `/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
  return new Map(
    Object.entries(value).map(([name, part]) => [name, fieldOf(part, confidence?.[pointerTo(name)])]),
  );
}

/** Gives the reply to the question of --choices a chat's `choices` too, which is where release 2's programs read it. */
export function addChatChoice(result: RowResult): void {
  const reply = replyOf(result) as Partial<QuestionsReply> | undefined;
  const answer = reply?.answers?.answer;
  if (!reply || answer?.type !== "choice") return;
  const message = { role: "assistant", content: answer.choice };
  const confidence = { "": answer.probabilities };
  Object.assign(reply, { choices: [{ index: 0, message, finish_reason: "stop", confidence }] });
}

/** Makes each choice's text the likeliest of those allowed. */
export function keepLikeliest(result: RowResult): void {
  const answers = answersOf(result);
  const { choices = [] } = (result.response?.body ?? {}) as {
    choices?: { text?: string; message?: object }[];
  };
  for (const [at, choice] of choices.entries()) {
    const text = likeliestChoice(answers[at] as Answer);
    if (text !== undefined)
      Object.assign(choice.message ?? choice, choice.message ? { content: text } : { text });
  }
}
