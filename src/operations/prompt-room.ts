// How long a prompt that is cut to fit may be, and the search for the most of it that can stay.
import { PlateauError } from "../protocol/errors.js";
import { maxTokensOf } from "../protocol/request.js";
import type { ChatBody, CompletionBody } from "../protocol/request-schema.js";
import { probeTokensFor } from "./confidence.js";
import type { WorkContext } from "./operation.js";

/** With no `max_tokens`, the answer's default length takes at most this share of the context from the prompt. */
const ANSWER_SHARE = 1 / 4;

/** More than ordinary text has, so that a prompt that fits is tried whole at once. */
export const CHARACTERS_PER_TOKEN = 8;

/** The codes that say only that there is too much of a prompt. */
const TOO_LONG = ["context_length_exceeded", "kv_pool_exceeded", "chat_too_complex"];

/** The most tokens that leave room for the answer, in the context and in the KV pool. It may be 0 or less. */
export function promptRoom(
  body: Omit<ChatBody, "messages"> | CompletionBody,
  work: WorkContext,
  defaultAnswer = work.defaultMaxTokens,
): number {
  const { context, kv_tokens: pool } = work.plan;
  const asked = body.truncate_prompt_tokens ?? -1;
  const most = asked > 0 ? Math.min(asked, context) : context;
  if (work.facts.encoderDecoder) return most;
  const sequences = Math.max(body.n ?? 1, body.num_beams ?? 1);
  const share = Math.ceil(ANSWER_SHARE * Math.min(context, pool / sequences));
  const answer =
    maxTokensOf(body) ??
    Math.max(body.min_tokens ?? 0, Math.min(defaultAnswer, work.defaultMaxTokens, share));
  const reserved = answer + (body.confidence ? probeTokensFor(body) : 0);
  return Math.min(most, context - reserved, pool - sequences * reserved);
}

/**
 * The largest amount from 1 to `most` for which `attempt` gives a result. It doubles from `guess` and then bisects, so
 * its cost follows the amount that fits, however large `most` is. An attempt may also fail by a 400 for its length.
 */
export async function largestFitting<Result>(
  most: number,
  guess: number,
  attempt: (amount: number) => Promise<Result | undefined>,
): Promise<{ amount: number; result: Result } | undefined> {
  let best: { amount: number; result: Result } | undefined;
  let [low, high] = [1, most];
  let amount = Math.max(1, Math.min(guess, most));
  while (low <= high) {
    const result = await attempt(amount).catch((error) => {
      if (error instanceof PlateauError && TOO_LONG.includes(error.code)) return undefined;
      throw error;
    });
    if (result === undefined) high = amount - 1;
    else [best, low] = [{ amount, result }, amount + 1];
    amount = high === most ? Math.min(2 * amount, most) : Math.floor((low + high) / 2);
  }
  return best;
}
