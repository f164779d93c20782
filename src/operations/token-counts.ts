// Reads the two shapes of `usage` that several operations share.
import type { QuestionsReply } from "../protocol/questions.js";
import type { Usage } from "../protocol/reply.js";
import type { TokenCounts } from "./operation.js";

/** Embeddings and rankings have only `prompt_tokens`. */
export function promptCompletionCounts(usage: Partial<Usage>): TokenCounts {
  return {
    input: usage.prompt_tokens ?? 0,
    cached: usage.prompt_tokens_details?.cached_tokens ?? 0,
    output: usage.completion_tokens ?? 0,
  };
}

export function inputOutputCounts(usage: QuestionsReply["usage"]): TokenCounts {
  const { input_tokens: input, input_tokens_details: details, output_tokens: output } = usage;
  return { input, cached: details.cached_tokens, output };
}
