// How many bytes to set aside in Redis for generated text that does not exist yet.
import { maxTokensOf } from "../protocol/request.js";
import type { Scoring } from "./engine-jobs.js";
import type { ModelSizes, ReplyExtent } from "./operation.js";
import type { SamplingBody } from "./sampling-checks.js";

// Generous for real text, but no worst case: a single token can spell more than a hundred bytes.
const TEXT_BYTES = 8;
const SCORE_BYTES = 96;
const CHUNK_BYTES = 256;
/** An enum of ten values in every five tokens. */
const CONFIDENCE_BYTES = 64;
const CHOICE_BYTES = 128;
const REPLY_BYTES = 512;
const CHARACTERS_PER_TOKEN = 2;

function scoreBytes(alternatives: number | null | undefined): number {
  return alternatives == null ? 0 : (alternatives + 1) * SCORE_BYTES;
}

/** The extent of a reply in which nothing is generated. */
export const NO_TEXT = { choices: 1, promptTokenBytes: 0, maxTokens: 0, outputTokenBytes: 0 };

export function estimateTokens(prompt: string | number[]): number {
  return prompt.length / (typeof prompt === "string" ? CHARACTERS_PER_TOKEN : 1);
}

/** `promptTokens` has the length of each prompt. */
export function extentOf(
  body: SamplingBody,
  promptTokens: number[],
  { alternatives, echo }: Scoring,
): ReplyExtent {
  const tokenBytes = TEXT_BYTES + scoreBytes(alternatives);
  return {
    choices: body.n ?? 1,
    promptTokens,
    promptTokenBytes: scoreBytes(body.prompt_logprobs) + (echo ? tokenBytes : 0),
    maxTokens: maxTokensOf(body),
    outputTokenBytes: body.stream
      ? 2 * tokenBytes + CHUNK_BYTES
      : tokenBytes + (body.confidence ? CONFIDENCE_BYTES : 0),
  };
}

export function estimateReplyBytes(extent: ReplyExtent, model: ModelSizes): number {
  const maxTokens = Math.min(extent.maxTokens ?? model.defaultMaxTokens, model.context);
  let bytes = 0;
  for (const tokens of extent.promptTokens) {
    bytes += CHOICE_BYTES + Math.min(tokens, model.context) * extent.promptTokenBytes;
    bytes += maxTokens * extent.outputTokenBytes + model.vectorWidth * (extent.vectorValueBytes ?? 0);
  }
  return REPLY_BYTES + (extent.echoedBytes ?? 0) + Math.ceil(bytes * extent.choices);
}
