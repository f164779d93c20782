// The bodies of chat and text completion requests: one definition for types, checks and OpenAPI.
import { type Static, Type } from "typebox";
import { CHAT_FILE_PARTS, type FilePart } from "./files.js";
import { integer, JsonObject, maybe, number, record, tagged } from "./schema.js";
import type { VariableFields } from "./variables.js";

/** Prompts in a list, times `n`. */
export const MAX_CHOICES = 2048;

export const MOST_TOOLS = 128;

export const FunctionName = Type.String({ pattern: "^[A-Za-z0-9_.-]{1,64}$" });

export const textPart = <Kind extends string>(kind: Kind) => tagged(kind, { text: Type.String() });
export const RefusalPart = tagged("refusal", { refusal: Type.String() });
const TEXT_PARTS = [textPart("text"), RefusalPart] as const;
export type TextPart = Static<(typeof TEXT_PARTS)[number]>;

/** A response runs as a chat that has the response's own file parts, so the type allows those too. */
const Part = Type.Unsafe<TextPart | FilePart>(Type.Union([...TEXT_PARTS, ...CHAT_FILE_PARTS]));

export const ToolCall = Type.Object({
  id: Type.String(),
  type: Type.Literal("function"),
  function: Type.Object({ name: Type.String(), arguments: Type.String() }),
});
export type ToolCall = Static<typeof ToolCall>;

const Message = Type.Object({
  role: Type.Enum(["system", "developer", "user", "assistant", "tool"]),
  content: maybe(Type.Union([Type.String(), Type.Array(Part)])),
  name: maybe(Type.String()),
  reasoning_content: maybe(Type.String()),
  reasoning: maybe(Type.String(), "The same as reasoning_content."),
  tool_calls: maybe(Type.Array(ToolCall)),
  tool_call_id: maybe(Type.String()),
  audio: Type.Optional(Type.Null()),
  function_call: Type.Optional(Type.Null()),
});
export type Message = Static<typeof Message>;

export const FUNCTION_FIELDS = {
  name: FunctionName,
  description: maybe(Type.String()),
  parameters: maybe(JsonObject),
  strict: maybe(Type.Boolean()),
};

const Tool = tagged("function", { function: Type.Object(FUNCTION_FIELDS) });
export type Tool = Static<typeof Tool>;

const NamedFunction = tagged("function", { function: Type.Object({ name: FunctionName }) });
const ToolChoice = Type.Union([
  Type.Enum(["none", "auto", "required"]),
  NamedFunction,
  tagged("allowed_tools", {
    allowed_tools: Type.Object({
      mode: Type.Enum(["auto", "required"]),
      tools: Type.Array(NamedFunction, { minItems: 1, maxItems: MOST_TOOLS }),
    }),
  }),
]);

const ResponseFormat = Type.Union([
  tagged("text", {}),
  tagged("json_object", { schema: maybe(JsonObject) }),
  tagged("json_schema", {
    json_schema: Type.Object({
      name: maybe(Type.String()),
      description: maybe(Type.String()),
      schema: JsonObject,
      strict: maybe(Type.Boolean()),
    }),
  }),
]);

const Choices = maybe(
  Type.Array(Type.String({ minLength: 1 }), { minItems: 1, maxItems: 1024 }),
  "The answer is one of these.",
);
const Regex = maybe(Type.String(), "The whole answer matches this pattern.");
const SchemaOrText = maybe(Type.Union([JsonObject, Type.String()]), "A JSON schema, or its text.");
export const StructuredOutputs = Type.Object({
  choice: Choices,
  regex: Regex,
  json: SchemaOrText,
  json_object: maybe(Type.Boolean()),
});

export const ModelName = maybe(
  Type.String(),
  "A served model or adapter. May be left out when one of the right kind is served.",
);

const TokenIds = Type.Array(integer(0), { minItems: 1 });
const list = { minItems: 1, maxItems: MAX_CHOICES };
export const Prompts = (description: string) =>
  Type.Union([Type.String(), TokenIds, Type.Array(Type.String(), list), Type.Array(TokenIds, list)], {
    description,
  });

const shared = {
  model: ModelName,
  max_tokens: maybe(integer(0), "0 scores the prompt and generates nothing."),
  max_completion_tokens: maybe(integer(0), "The same as max_tokens."),
  n: maybe(integer(1, 128), "Answers for each prompt. Each takes a slot."),
  temperature: maybe(number(0, 2), "0 is greedy."),
  top_p: maybe(number(0, 1)),
  top_k: maybe(integer(-1), "0 and -1 keep every token."),
  min_p: maybe(number(0, 1)),
  presence_penalty: maybe(number(-2, 2)),
  frequency_penalty: maybe(number(-2, 2)),
  repetition_penalty: maybe(number(0.01, 100)),
  logit_bias: maybe(record(number(-100, 100), { maxProperties: 1024 }), "Keys are token ids."),
  seed: maybe(integer(-(2 ** 63), 2 ** 64), "Reproduces an answer under the same batching."),
  stop: maybe(Type.Union([Type.String(), Type.Array(Type.String())])),
  stop_token_ids: maybe(Type.Array(integer(0), { maxItems: 1024 })),
  min_tokens: maybe(integer(0), "Nothing but a schema ends an answer before it has this many tokens."),
  skip_special_tokens: maybe(Type.Boolean(), "False spells out the control tokens that the model writes."),
  truncate_prompt_tokens: maybe(
    integer(-1),
    "Cuts the prompt to this many tokens, or with -1 to what fits. A chat loses its oldest turns, and a text its start.",
  ),
  ignore_eos: maybe(Type.Boolean()),
  fail_on_loop: maybe(Type.Boolean(), "Stops an answer that only repeats itself, with an error."),
  prompt_cache_key: maybe(Type.String(), "Keeps the prompt and answer in the KV pool for five minutes."),
  prompt_logprobs: maybe(integer(0), "Scores each prompt token, with this many alternatives."),
  response_format: maybe(ResponseFormat),
  structured_outputs: maybe(StructuredOutputs),
  guided_choice: Choices,
  guided_regex: Regex,
  guided_json: SchemaOrText,
  confidence: maybe(
    Type.Boolean(),
    "Gives the probability of each value of each enum or boolean in the answer.",
  ),
  num_beams: maybe(integer(1, 128)),
  length_penalty: maybe(number(-10, 10), "For beams: the power of the length that divides a score."),
  stream: maybe(Type.Boolean()),
  stream_options: maybe(Type.Object({ include_usage: maybe(Type.Boolean()) })),
};

export const ChatBody = Type.Object({
  messages: Type.Array(Message, { minItems: 1 }),
  ...shared,
  logprobs: maybe(Type.Boolean()),
  top_logprobs: maybe(integer(0)),
  tools: maybe(Type.Array(Tool, { maxItems: MOST_TOOLS })),
  tool_choice: maybe(ToolChoice),
  parallel_tool_calls: maybe(Type.Boolean()),
  reasoning_effort: maybe(
    Type.String({ maxLength: 32 }),
    'For the chat template. "none" turns thinking off.',
  ),
  verbosity: maybe(Type.String({ maxLength: 32 }), "For the chat template."),
  add_generation_prompt: maybe(Type.Boolean()),
  continue_final_message: maybe(Type.Boolean(), "The answer goes on from the last message's text."),
  chat_template_kwargs: maybe(JsonObject, "Extra variables for the chat template."),
});
export type ChatBody = Static<typeof ChatBody>;

export const CompletionBody = Type.Object({
  prompt: Prompts("Text, token ids, or a list of either. Nothing is added to token ids."),
  ...shared,
  logprobs: maybe(integer(0), "Gives each token's logprob, with this many alternatives."),
  echo: maybe(Type.Boolean(), "Puts the prompt, and with logprobs its scores, before the answer."),
});
export type CompletionBody = Static<typeof CompletionBody>;

// The `openai` package's types allow more than we serve, such as audio. Such a body compiles, and is checked as it runs.
export type SdkChatBody = Omit<ChatBody, "messages" | "tools" | "tool_choice" | "response_format"> &
  VariableFields & {
    messages: { role: string; content?: unknown }[];
    tools?: { type: string }[];
    tool_choice?: string | { type: string };
    response_format?: { type: string };
  };
export type SdkCompletionBody = Omit<CompletionBody, "prompt"> &
  VariableFields & {
    prompt: CompletionBody["prompt"] | null;
  };
