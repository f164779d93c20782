// How many bytes to set aside in Redis for a result that does not exist yet.

import { CHAT_URL, type GenerationRequest, promptsOf } from "../protocol/request.js";
import type { ServedModel } from "../runner/runner.js";

// Generous for real text, but no worst case: a single token can spell more than a hundred bytes.
const TEXT_BYTES = 8;
const SCORE_BYTES = 96;
const CHUNK_BYTES = 256;
const CHOICE_BYTES = 128;
const REPLY_BYTES = 512;
const CHARACTERS_PER_TOKEN = 2;

function scoreBytes(alternatives: number | null | undefined): number {
  return alternatives == null ? 0 : (alternatives + 1) * SCORE_BYTES;
}

function promptTokensOf(request: GenerationRequest, context: number): number[] {
  if (request.url !== CHAT_URL) {
    return promptsOf(request.body).map((prompt) => {
      return Math.min(context, prompt.length / (typeof prompt === "string" ? CHARACTERS_PER_TOKEN : 1));
    });
  }
  // A chat's prompt shows in its result only when it is scored.
  const scored = request.body.prompt_logprobs != null;
  return [
    scored ? Math.min(context, JSON.stringify(request.body.messages).length / CHARACTERS_PER_TOKEN) : 0,
  ];
}

export function estimateResultBytes(
  request: GenerationRequest,
  model: Pick<ServedModel, "context" | "defaultMaxTokens">,
): number {
  const { url, body } = request;
  const maxTokens = body.max_tokens ?? body.max_completion_tokens ?? model.defaultMaxTokens;
  const chatAlternatives = url === CHAT_URL && body.logprobs ? (body.top_logprobs ?? 0) : null;
  const tokenBytes = TEXT_BYTES + scoreBytes(url === CHAT_URL ? chatAlternatives : body.logprobs);
  const outputTokenBytes = body.stream ? 2 * tokenBytes + CHUNK_BYTES : tokenBytes;
  const promptTokenBytes =
    scoreBytes(body.prompt_logprobs) + (url !== CHAT_URL && body.echo ? tokenBytes : 0);

  let bytes = 0;
  for (const promptTokens of promptTokensOf(request, model.context)) {
    bytes += CHOICE_BYTES + promptTokens * promptTokenBytes;
    bytes += Math.min(maxTokens, model.context) * outputTokenBytes;
  }
  return REPLY_BYTES + Math.ceil(bytes * (body.n ?? 1));
}
