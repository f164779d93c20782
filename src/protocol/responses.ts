// The body, reply and stream events of OpenAI's /v1/responses.
import { type Static, Type } from "typebox";
import { RESPONSE_FILE_PARTS } from "./files.js";
import { ChatBody, FUNCTION_FIELDS, MOST_TOOLS, RefusalPart, textPart } from "./request-schema.js";
import { integer, JsonObject, maybe, nullable, Seconds, tagged } from "./schema.js";

export const RESPONSES_URL = "/v1/responses";

const Part = Type.Union([
  textPart("input_text"),
  textPart("output_text"),
  textPart("text"),
  RefusalPart,
  ...RESPONSE_FILE_PARTS,
]);
const Content = Type.Union([Type.String(), Type.Array(Part)]);
export type Content = Static<typeof Content>;

const Texts = Type.Array(Type.Object({ text: Type.String() }));
const callee = { call_id: Type.String(), name: Type.String(), namespace: maybe(Type.String()) };
const call = { type: Type.Literal("function_call"), ...callee, arguments: Type.String() };
const customCall = { type: Type.Literal("custom_tool_call"), ...callee, input: Type.String() };
const callOutput = { call_id: Type.String(), output: Content };

const InputItem = Type.Union([
  Type.Object({
    type: Type.Optional(Type.Literal("message")),
    role: Type.Enum(["system", "developer", "user", "assistant"]),
    content: Content,
  }),
  Type.Object(call),
  tagged("function_call_output", callOutput),
  Type.Object(customCall),
  tagged("custom_tool_call_output", callOutput),
  tagged("reasoning", { content: maybe(Texts), summary: maybe(Texts) }),
  tagged("item_reference", { id: Type.String() }),
]);
export type InputItem = Static<typeof InputItem>;
export type CallItem = Extract<InputItem, { name: string }>;

const { name, description } = FUNCTION_FIELDS;
const InputFormat = Type.Union([
  tagged("text", {}),
  tagged("grammar", { syntax: Type.Enum(["regex", "lark"]), definition: Type.String() }),
]);
const CallableTool = Type.Union([
  tagged("function", FUNCTION_FIELDS),
  tagged("custom", { name, description, format: maybe(InputFormat) }),
]);
export type CallableTool = Static<typeof CallableTool>;
const Tool = Type.Union([
  ...CallableTool.anyOf,
  tagged("namespace", { name, description, tools: Type.Array(CallableTool) }),
]);

const namedTool = <Kind extends string>(kind: Kind) => tagged(kind, { name, namespace: maybe(name) });
const NamedTool = Type.Union([namedTool("function"), namedTool("custom")]);
const ToolChoice = Type.Union([
  Type.Enum(["none", "auto", "required"]),
  NamedTool,
  tagged("allowed_tools", {
    mode: Type.Enum(["auto", "required"]),
    tools: Type.Array(NamedTool, { minItems: 1, maxItems: MOST_TOOLS }),
  }),
]);

const Format = Type.Union([
  tagged("text", {}),
  tagged("json_object", {}),
  tagged("json_schema", { schema: JsonObject, name: maybe(Type.String()), strict: maybe(Type.Boolean()) }),
]);

const chat = ChatBody.properties;

/** These pass to the chat as they are. */
export const CHAT_FIELDS = {
  model: chat.model,
  temperature: chat.temperature,
  top_p: chat.top_p,
  top_logprobs: chat.top_logprobs,
  parallel_tool_calls: chat.parallel_tool_calls,
  // OpenAI's responses have none of the rest.
  top_k: chat.top_k,
  seed: chat.seed,
  stop: chat.stop,
  logit_bias: chat.logit_bias,
  presence_penalty: chat.presence_penalty,
  frequency_penalty: chat.frequency_penalty,
  repetition_penalty: chat.repetition_penalty,
  chat_template_kwargs: chat.chat_template_kwargs,
};

export const ResponsesBody = Type.Object({
  input: maybe(Type.Union([Type.String(), Type.Array(InputItem)])),
  instructions: maybe(Type.String()),
  previous_response_id: maybe(
    Type.String(),
    "A stored response to go on from. Its instructions are not carried over.",
  ),
  previous_items: maybe(Type.Array(InputItem), "That response's conversation. The API fills it in."),
  max_output_tokens: maybe(integer(1)),
  tools: maybe(
    Type.Array(Tool, { maxItems: MOST_TOOLS }),
    "Functions, custom tools and namespaces of those. Hosted tools are refused.",
  ),
  tool_choice: maybe(ToolChoice),
  text: maybe(Type.Object({ format: maybe(Format), verbosity: chat.verbosity })),
  reasoning: maybe(Type.Object({ effort: chat.reasoning_effort, summary: maybe(Type.String()) })),
  include: maybe(Type.Array(Type.String()), "Only message.output_text.logprobs adds anything."),
  truncation: maybe(Type.Enum(["auto", "disabled"])),
  store: maybe(
    Type.Boolean(),
    "Keeps it for --retention, to be read again or continued. The default is true.",
  ),
  background: maybe(Type.Boolean(), "Answers at once, and runs it as a job."),
  metadata: maybe(JsonObject),
  stream: chat.stream,
  stream_options: maybe(JsonObject),
  prompt_cache_key: chat.prompt_cache_key,
  ...CHAT_FIELDS,
});
export type ResponsesBody = Static<typeof ResponsesBody>;

/** As the `openai` package types it, which allows more than we serve. */
export type SdkResponsesBody = Omit<
  ResponsesBody,
  "input" | "tools" | "tool_choice" | "text" | "stream_options"
> & {
  input?: string | object[];
  tools?: { type: string }[];
  tool_choice?: string | { type: string };
  text?: object;
  stream_options?: object | null;
};

const item = { id: Type.String(), status: Type.Enum(["in_progress", "completed", "incomplete"]) };

const OutputText = tagged("output_text", {
  text: Type.String(),
  annotations: Type.Array(Type.Unknown()),
  logprobs: Type.Array(Type.Unknown()),
});
export type OutputText = Static<typeof OutputText>;

const OutputItem = Type.Union([
  Type.Object({
    ...item,
    type: Type.Literal("reasoning"),
    summary: Texts,
    content: Type.Array(textPart("reasoning_text")),
  }),
  Type.Object({
    ...item,
    type: Type.Literal("message"),
    role: Type.Literal("assistant"),
    content: Type.Array(OutputText),
  }),
  Type.Object({ ...item, ...call }),
  Type.Object({ ...item, ...customCall }),
]);
export type OutputItem = Static<typeof OutputItem>;

const ResponseUsage = Type.Object({
  input_tokens: Type.Integer(),
  input_tokens_details: Type.Object({ cached_tokens: Type.Integer(), cache_write_tokens: Type.Integer() }),
  output_tokens: Type.Integer(),
  output_tokens_details: Type.Object({ reasoning_tokens: Type.Integer() }),
  total_tokens: Type.Integer(),
});

/** It also repeats its request's settings. */
export const ResponseReply = Type.Object({
  id: Type.String(),
  object: Type.Literal("response"),
  created_at: Seconds,
  completed_at: Type.Optional(nullable(Seconds)),
  status: Type.Enum(["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]),
  model: Type.String(),
  system_fingerprint: Type.Optional(Type.String()),
  background: Type.Boolean(),
  output: Type.Array(OutputItem),
  error: nullable(Type.Object({ code: Type.String(), message: Type.String() })),
  incomplete_details: nullable(Type.Object({ reason: Type.Literal("max_output_tokens") })),
  metadata: JsonObject,
  usage: nullable(ResponseUsage),
});
export type ResponseReply = Static<typeof ResponseReply>;

/** Of GET /v1/responses/:id. */
export const ResponseQuery = Type.Object(
  {
    stream: Type.Optional(
      Type.Enum(["true", "false"], {
        description: "Sends its events again. It must have been created with stream or background.",
      }),
    ),
    starting_after: Type.Optional(
      Type.Integer({
        minimum: 0,
        maximum: 2 ** 40,
        description: "The last sequence number that was received.",
      }),
    ),
    include: Type.Optional(Type.Unknown()),
    "include[]": Type.Optional(Type.Unknown()),
    include_obfuscation: Type.Optional(Type.Unknown()),
  },
  { additionalProperties: false },
);

/** `type` says which other fields it has, as at OpenAI. */
export interface ResponseEvent {
  type: string;
  sequence_number: number;
  response?: ResponseReply;
  item?: OutputItem;
  delta?: string;
  [field: string]: unknown;
}
