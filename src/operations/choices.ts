// What chat and text completions share: OpenAI's replies with `choices`, and its streams that end with [DONE].
import { constraintOf } from "../protocol/constraint.js";
import type { Framing } from "../protocol/framing.js";
import type { ChatReply, CompletionReply, ReplyChunk } from "../protocol/reply.js";
import { checkStructuredOutput } from "../tools/structured-output.js";
import type { ReplyReader, Sampling } from "./operation.js";
import type { SamplingBody } from "./sampling-checks.js";

const reader: ReplyReader<ChatReply | CompletionReply> = {
  keyField: "choices",
  answersOf: ({ choices }) =>
    choices.map((choice) => ({
      value: "text" in choice ? choice.text : (choice.message.tool_calls ?? choice.message.content ?? ""),
      isCut: choice.finish_reason === "length",
      finishReason: choice.finish_reason,
      confidence: choice.confidence,
    })),
};

const sampling: Sampling<SamplingBody> = {
  limitFields: ["max_completion_tokens", "max_tokens"],
  formOf(body) {
    // An echoed prompt comes before the answer, so the text cannot be checked.
    const kind = "echo" in body && body.echo ? undefined : constraintOf(body)?.kind;
    return kind && (kind === "json" ? "json" : "text");
  },
};

const framing: Framing<ReplyChunk> = {
  placeOf({ choices }) {
    // `include_usage` adds a chunk with no choices, after the last choice has finished.
    if (choices.length === 0) return "trailer";
    return choices.some((choice) => choice.finish_reason !== null) ? "final" : "inner";
  },
  eventOf: (data) => ({ data }),
  doneEvent: { data: "[DONE]" },
  errorEvent: (error) => ({ data: JSON.stringify({ error }) }),
};

const cacheKey = (body: SamplingBody) => body.prompt_cache_key;

export const WITH_CHOICES = { reader, sampling, framing, cacheKey, checkGrammar: checkStructuredOutput };
