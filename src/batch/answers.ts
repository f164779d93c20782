// Reads the answers of a row's result, and fails a row whose constrained answer was cut short.
import type { Answer } from "../operations/operation.js";
import { answersIn } from "../operations/registry.js";
import { badRequest } from "../protocol/errors.js";
import { quote } from "../protocol/request-check.js";
import type { RequestKey } from "./request-key.js";
import { errorOf, type RowHead, type RowResult, reject, rejectedResult, replyOf } from "./row.js";

/** One for each choice or input. None for a row that failed. */
export function answersOf(result: RowResult): Answer[] {
  const reply = replyOf(result);
  return reply ? answersIn(reply) : [];
}

function isWhole({ value, isCut }: Answer, form: RequestKey["form"]): boolean {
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

/** The result as `plateau batch` saves it: with its request's key, and failed if the answer is not whole. */
export function settle(row: RowHead & { requestKey?: RequestKey }, result: RowResult): RowResult {
  const { requestKey: stamp } = row;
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
  (replyOf(result) as { truncated?: boolean } | undefined)?.truncated === true;
