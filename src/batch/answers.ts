// Reads the answers out of a reply of any kind, and fails a row whose constrained answer was cut short.
import { badRequest } from "../protocol/errors.js";
import { quote } from "../protocol/request-check.js";
import { errorOf, type RowHead, type RowResult, reject, rejectedResult, replyOf } from "./row.js";
import type { Stamp } from "./stamp.js";

/** For each enum or boolean of an answer, by its JSON Pointer: the probability of each value. */
export type Confidence = Record<string, Record<string, number>>;

/** The fields that answers are in, over all operations. */
interface ReplyFields {
  choices?: {
    text?: string;
    message?: { content: string | null; tool_calls?: unknown[] };
    finish_reason: string;
    confidence?: Confidence;
  }[];
  status?: string;
  output?: { type: string; content?: { text?: string }[] }[];
  data?: { embedding: unknown }[];
  results?: unknown[];
  answers?: object;
  truncated?: boolean;
}

export interface Answer {
  /** Text; or a list, for tool calls, a vector or a ranking; or an object, for questions. */
  value: unknown;
  /** Whether the limit on tokens ended it. */
  isCut?: boolean;
  confidence?: Confidence;
}

/** One for each choice or input. None for a row that failed. */
export function answersOf(result: RowResult): Answer[] {
  const { choices, status, output, data, results, answers } = (replyOf(result) ?? {}) as ReplyFields;
  if (choices) {
    return choices.map(({ text, message, finish_reason, confidence }) => ({
      value: text ?? message?.tool_calls ?? message?.content ?? "",
      isCut: finish_reason === "length",
      confidence,
    }));
  }
  if (output) {
    const calls = output.filter(({ type }) => type === "function_call");
    const parts = output.flatMap(({ type, content = [] }) => (type === "message" ? content : []));
    const text = parts.map((part) => part.text ?? "").join("");
    return [{ value: calls.length > 0 ? calls : text, isCut: status === "incomplete" }];
  }
  const whole = results ?? answers;
  return whole ? [{ value: whole }] : (data ?? []).map(({ embedding }) => ({ value: embedding }));
}

function isWhole({ value, isCut }: Answer, form: Stamp["form"]): boolean {
  if (form === undefined || typeof value !== "string") return true;
  if (form === "text") return !isCut;
  try {
    // The start of a number is JSON too.
    return typeof JSON.parse(value) !== "number" || !isCut;
  } catch {
    return false;
  }
}

const CUT_SHORT = "answer_cut_short";

/** The result as `plateau batch` saves it: with its request's stamp, and failed if the answer is not whole. */
export function settle(row: RowHead & { stamp?: Stamp }, result: RowResult): RowResult {
  const { stamp } = row;
  const broken = answersOf(result).find((answer) => !isWhole(answer, stamp?.form));
  if (!broken) return { ...result, stamp };
  const cause = broken.isCut
    ? "by the limit on its tokens. Raise --max-tokens, and add --retry-failed"
    : "by a stop string. Run without it";
  const message = `The answer was cut short ${cause}. It began ${quote(broken.value)}.`;
  const error = badRequest(CUT_SHORT, message, broken.isCut ? "max_tokens" : "stop");
  return { ...rejectedResult(reject(row, error), result.memory), stamp };
}

/** Whether the limit on tokens ended an answer of this row, which may have failed for it. */
export function wasCut(result: RowResult): boolean {
  const error = errorOf(result);
  if (error) return error.code === CUT_SHORT && error.param === "max_tokens";
  return answersOf(result).some(({ isCut }) => isCut);
}

/** The code of a row whose prompt and answer do not fit in the model's context. */
export const TOO_LONG = "context_length_exceeded";

export const isTooLong = (result: RowResult) => errorOf(result)?.code === TOO_LONG;

/** Whether the row's fields were cut to fit the model's context. */
export const wasTruncated = (result: RowResult) =>
  (replyOf(result) as ReplyFields | undefined)?.truncated === true;
