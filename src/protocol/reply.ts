// OpenAI's replies and stream chunks, with vLLM's `prompt_logprobs`.
import { type Static, type TObject, Type } from "typebox";
import { ToolCall } from "./request-schema.js";
import { nullable } from "./schema.js";

const Usage = Type.Object({
  prompt_tokens: Type.Integer(),
  completion_tokens: Type.Integer(),
  total_tokens: Type.Integer(),
  prompt_tokens_details: Type.Object({
    cached_tokens: Type.Integer({ description: "Prompt tokens that were shared and not computed." }),
  }),
  completion_tokens_details: Type.Optional(
    Type.Object({ reasoning_tokens: Type.Integer() }, { description: "Only where the model may think." }),
  ),
});
export type Usage = Static<typeof Usage>;

const alternative = { token: Type.String(), logprob: Type.Number(), bytes: Type.Array(Type.Integer()) };
const ChatLogprobs = Type.Object({
  content: Type.Array(Type.Object({ ...alternative, top_logprobs: Type.Array(Type.Object(alternative)) })),
  refusal: Type.Null(),
});
export type ChatLogprobs = Static<typeof ChatLogprobs>;

/** The first token of an echoed prompt has no score. */
const CompletionLogprobs = Type.Object({
  tokens: Type.Array(Type.String()),
  token_logprobs: Type.Array(nullable(Type.Number())),
  top_logprobs: Type.Array(nullable(Type.Record(Type.String(), Type.Number()))),
  text_offset: Type.Array(Type.Integer()),
});
export type CompletionLogprobs = Static<typeof CompletionLogprobs>;

const RankedToken = Type.Object({
  logprob: Type.Number(),
  rank: nullable(Type.Integer({ description: "From 1. Null for a token outside the alternatives." })),
  decoded_token: Type.String(),
});
const PromptLogprobs = Type.Array(nullable(Type.Record(Type.String(), RankedToken)), {
  description: "For each prompt token but the first, that token and its alternatives by id.",
});
export type PromptLogprobs = Static<typeof PromptLogprobs>;

const Confidence = Type.Record(Type.String(), Type.Record(Type.String(), Type.Number()), {
  description:
    "For the JSON Pointer of each enum or boolean in the answer, the probability of each allowed value.",
});
export type Confidence = Static<typeof Confidence>;

const head = {
  id: Type.String(),
  created: Type.Integer(),
  model: Type.String(),
  system_fingerprint: Type.Optional(
    Type.String({ description: "Which weights answered. Results of release 1 have none." }),
  ),
};
export type ReplyHead = Static<TObject<typeof head>>;

const ChatFinish = Type.Enum(["stop", "length", "tool_calls"]);
export type ChatFinish = Static<typeof ChatFinish>;
const CompletionFinish = Type.Enum(["stop", "length"]);

export const ChatReply = Type.Object({
  ...head,
  object: Type.Literal("chat.completion"),
  choices: Type.Array(
    Type.Object({
      index: Type.Integer(),
      message: Type.Object({
        role: Type.Literal("assistant"),
        content: nullable(Type.String()),
        reasoning_content: Type.Optional(Type.String()),
        refusal: Type.Null(),
        tool_calls: Type.Optional(Type.Array(ToolCall)),
      }),
      logprobs: nullable(ChatLogprobs),
      finish_reason: ChatFinish,
      confidence: Type.Optional(Confidence),
    }),
  ),
  usage: Usage,
  prompt_logprobs: Type.Optional(PromptLogprobs),
});
export type ChatReply = Static<typeof ChatReply>;

export const CompletionReply = Type.Object({
  ...head,
  object: Type.Literal("text_completion"),
  choices: Type.Array(
    Type.Object({
      index: Type.Integer(),
      text: Type.String(),
      logprobs: nullable(CompletionLogprobs),
      finish_reason: CompletionFinish,
      confidence: Type.Optional(Confidence),
      prompt_logprobs: Type.Optional(PromptLogprobs),
    }),
  ),
  usage: Usage,
});
export type CompletionReply = Static<typeof CompletionReply>;

/** What every operation's reply has. Only the operation reads the other fields, and what is inside `usage`. */
export interface AnyReply {
  id?: string;
  model: string;
  /** Which weights answered. */
  system_fingerprint?: string;
  /** That of an operation with a `promptVersion`. */
  prompt_version?: number;
  usage: object | null;
}

/** The first delta of a call has its id and name; later ones add to its arguments. */
export interface ToolCallDelta {
  index: number;
  id?: string;
  type?: "function";
  function: { name?: string; arguments: string };
}

interface Chunk<Kind, Choice> extends ReplyHead {
  object: Kind;
  choices: Choice[];
  /** With `include_usage`: null, until a last chunk that has no choices. */
  usage?: Usage | null;
}

export type ChatChunk = Chunk<
  "chat.completion.chunk",
  {
    index: number;
    delta: { role?: "assistant"; content?: string; reasoning_content?: string; tool_calls?: ToolCallDelta[] };
    logprobs: ChatLogprobs | null;
    finish_reason: ChatFinish | null;
  }
>;

export type CompletionChunk = Chunk<
  "text_completion",
  {
    index: number;
    text: string;
    logprobs: CompletionLogprobs | null;
    finish_reason: Static<typeof CompletionFinish> | null;
  }
>;

export type ReplyChunk = ChatChunk | CompletionChunk;

/** One piece of any operation's stream. */
export type AnyChunk = object;
