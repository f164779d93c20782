// The bodies, replies, stream events and errors of Anthropic's /v1/messages.
import { type Static, Type } from "typebox";
import { ChatBody, FUNCTION_FIELDS, FunctionName, MOST_TOOLS, textPart } from "./request-schema.js";
import { ErrorObject, integer, JsonObject, maybe, nullable, tagged } from "./schema.js";

export const MESSAGES_URL = "/v1/messages";
export const COUNT_TOKENS_URL = "/v1/messages/count_tokens";

const cache_control = maybe(JsonObject, "Keeps the whole prompt and answer in the KV pool for five minutes.");

const FILE_SOURCES = [
  tagged("base64", { media_type: Type.String({ pattern: "^[\\w.+/-]{1,100}$" }), data: Type.String() }),
  tagged("file", { file_id: Type.String() }),
  tagged("url", { url: Type.String({ description: "Refused: Plateau fetches no URL." }) }),
] as const;
const FileSource = Type.Union([...FILE_SOURCES]);
export type FileSource = Static<typeof FileSource>;

const Text = tagged("text", { text: Type.String(), cache_control });
const Image = tagged("image", { source: FileSource, cache_control });
const Document = tagged("document", {
  source: Type.Union([...FILE_SOURCES, tagged("text", { data: Type.String() })]),
  title: maybe(Type.String()),
  context: maybe(Type.String()),
  citations: maybe(Type.Object({ enabled: maybe(Type.Literal(false)) })),
  cache_control,
});
const Shown = Type.Union([Text, Image, Document]);
/** What a user or a tool can show the model. */
export type Shown = Static<typeof Shown>;

const toolUse = { id: Type.String(), name: Type.String(), input: JsonObject };

const Block = Type.Union([
  ...Shown.anyOf,
  tagged("thinking", { thinking: Type.String() }),
  tagged("redacted_thinking", {}),
  tagged("tool_use", { ...toolUse, cache_control }),
  tagged("tool_result", {
    tool_use_id: Type.String(),
    content: maybe(Type.Union([Type.String(), Type.Array(Shown)])),
    is_error: maybe(Type.Boolean()),
    cache_control,
  }),
]);
export type Block = Static<typeof Block>;

const Tool = Type.Object({
  type: maybe(Type.Literal("custom")),
  name: FunctionName,
  description: FUNCTION_FIELDS.description,
  input_schema: JsonObject,
  strict: FUNCTION_FIELDS.strict,
  cache_control,
});

const parallel = { disable_parallel_tool_use: maybe(Type.Boolean()) };
const display = { display: maybe(Type.Enum(["summarized", "omitted"])) };
const Format = tagged("json_schema", { schema: JsonObject });
const chat = ChatBody.properties;

export const CountTokensBody = Type.Object({
  model: chat.model,
  messages: Type.Array(
    Type.Object({
      role: Type.Enum(["user", "assistant", "system"]),
      content: Type.Union([Type.String(), Type.Array(Block)]),
    }),
    { minItems: 1, description: "If the last is the assistant's, the answer goes on from its text." },
  ),
  system: maybe(Type.Union([Type.String(), Type.Array(Text)])),
  tools: maybe(Type.Array(Tool, { maxItems: MOST_TOOLS }), "Your own tools. Server tools are refused."),
  tool_choice: maybe(
    Type.Union([
      tagged("auto", parallel),
      tagged("any", parallel),
      tagged("tool", { name: FunctionName, ...parallel }),
      tagged("none", parallel),
    ]),
  ),
  thinking: maybe(
    Type.Union([tagged("enabled", display), tagged("adaptive", display), tagged("disabled", display)]),
    "Off by default. max_tokens is the only limit on it.",
  ),
  output_config: maybe(Type.Object({ effort: chat.reasoning_effort, format: maybe(Format) })),
  cache_control,
  chat_template_kwargs: chat.chat_template_kwargs,
});
export type CountTokensBody = Static<typeof CountTokensBody>;

/** These pass to the chat as they are. Anthropic has none after `stream`. */
export const CHAT_FIELDS = {
  temperature: chat.temperature,
  top_p: chat.top_p,
  top_k: chat.top_k,
  stream: chat.stream,
  seed: chat.seed,
  logit_bias: chat.logit_bias,
  repetition_penalty: chat.repetition_penalty,
};

export const MessagesBody = Type.Object({
  ...CountTokensBody.properties,
  max_tokens: maybe(integer(0), "An answer also ends where the context does."),
  stop_sequences: maybe(Type.Array(Type.String())),
  ...CHAT_FIELDS,
});
export type MessagesBody = Static<typeof MessagesBody>;

const OutputBlock = Type.Union([
  textPart("text"),
  tagged("thinking", { thinking: Type.String(), signature: Type.String() }),
  tagged("tool_use", toolUse),
]);
export type OutputBlock = Static<typeof OutputBlock>;

export const MessageReply = tagged("message", {
  id: Type.String(),
  role: Type.Literal("assistant"),
  model: Type.String(),
  system_fingerprint: Type.String(),
  content: Type.Array(OutputBlock),
  stop_reason: nullable(
    Type.Enum(["end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"]),
  ),
  stop_sequence: nullable(Type.String()),
  usage: Type.Object({
    input_tokens: Type.Integer({ description: "Without those that were read from the cache." }),
    cache_creation_input_tokens: Type.Literal(0),
    cache_read_input_tokens: Type.Integer(),
    output_tokens: Type.Integer(),
  }),
});
export type MessageReply = Static<typeof MessageReply>;

export const TokenCountReply = Type.Object({
  model: Type.String(),
  system_fingerprint: Type.String(),
  input_tokens: Type.Integer(),
  usage: Type.Null(),
});
export type TokenCountReply = Static<typeof TokenCountReply>;

/** `type` says which other fields it has, as at Anthropic. */
export interface MessageEvent {
  type: string;
  [field: string]: unknown;
}

/** `code` and `param` are those of Plateau's other errors. */
export const MessagesError = Type.Object(
  { type: Type.Literal("error"), error: ErrorObject },
  { description: "An error." },
);
