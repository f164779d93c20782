// A Messages body as the chat that it amounts to.

import { stringifyJson } from "../../protocol/json.js";
import { type Block, CHAT_FIELDS, type MessagesBody, type Shown } from "../../protocol/messages.js";
import { check } from "../../protocol/request-check.js";
import type { ChatBody, Message } from "../../protocol/request-schema.js";
import { sourceText } from "./files.js";

type Part = Extract<Message["content"], unknown[]>[number];
type TextBlock = Extract<Block, { type: "text" }>;

export const blocksOf = <Kind>(content: string | Kind[] | null | undefined): (Kind | TextBlock)[] =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);

const textParts = (...texts: (string | null | undefined)[]): Part[] =>
  texts.flatMap((text) => (text ? { type: "text", text } : []));

function partsOf(block: Shown): Part[] {
  if (block.type === "text") return textParts(block.text);
  if (block.type === "image") return [{ type: "image_url", image_url: sourceText(block.source) }];
  const { title, context, source } = block;
  if (source.type === "text") return textParts(title, context, source.data);
  return [...textParts(title, context), { type: "file", file: { file_data: sourceText(source) } }];
}

const ONLY_IN: Partial<Record<Block["type"], string>> = {
  thinking: "assistant",
  tool_use: "assistant",
  tool_result: "user",
};

/** Neighbours of one role are one turn, as at Anthropic. Each tool's result is a message of its own in a chat. */
function addBlock(messages: Message[], role: Message["role"], block: Block): void {
  if (block.type === "redacted_thinking") return;
  if (block.type === "tool_result") {
    const content = [
      ...textParts(block.is_error ? "Error:" : ""),
      ...blocksOf(block.content).flatMap(partsOf),
    ];
    messages.push({ role: "tool", tool_call_id: block.tool_use_id, content });
    return;
  }
  if (messages.at(-1)?.role !== role) messages.push({ role, content: [] });
  const message = messages.at(-1) as Message;
  if (block.type === "thinking") {
    if (block.thinking) message.reasoning_content = (message.reasoning_content ?? "") + block.thinking;
  } else if (block.type === "tool_use") {
    const call = { name: block.name, arguments: stringifyJson(block.input) };
    message.tool_calls ??= [];
    message.tool_calls.push({ id: block.id, type: "function", function: call });
  } else {
    (message.content as Part[]).push(...partsOf(block));
  }
}

function messagesOf(body: MessagesBody): Message[] {
  const messages: Message[] = [];
  for (const block of blocksOf(body.system)) if (block.text) addBlock(messages, "system", block);
  for (const [index, { role, content }] of body.messages.entries()) {
    check(content === "" || content.length > 0, `messages[${index}].content`, "has no blocks.");
    for (const block of blocksOf(content)) {
      const fits = (ONLY_IN[block.type] ?? role) === role;
      check(fits, `messages[${index}].content`, `is the ${role}'s, and cannot hold a ${block.type} block.`);
      addBlock(messages, role, block);
    }
  }
  return messages;
}

function toolChoiceOf({ tool_choice: choice }: MessagesBody): ChatBody["tool_choice"] {
  if (choice?.type === "tool") return { type: "function", function: { name: choice.name } };
  return choice?.type === "any" ? "required" : choice?.type;
}

export const thinks = ({ thinking }: MessagesBody) => (thinking?.type ?? "disabled") !== "disabled";

export function chatOf(body: MessagesBody): ChatBody {
  const messages = messagesOf(body);
  const last = messages.at(-1);
  const { effort, format } = body.output_config ?? {};
  return {
    ...Object.fromEntries(Object.keys(CHAT_FIELDS).map((field) => [field, Reflect.get(body, field)])),
    model: body.model,
    messages,
    continue_final_message: last?.role === "assistant" && !last.tool_calls,
    max_tokens: body.max_tokens,
    stop: body.stop_sequences,
    tools: body.tools?.map(({ name, description, input_schema, strict }) => ({
      type: "function",
      function: { name, description, parameters: input_schema, strict },
    })),
    tool_choice: toolChoiceOf(body),
    parallel_tool_calls: !body.tool_choice?.disable_parallel_tool_use,
    response_format: format && { type: format.type, json_schema: format },
    reasoning_effort: thinks(body) ? effort : "none",
    chat_template_kwargs: { enable_thinking: thinks(body), ...body.chat_template_kwargs },
  };
}

export const FIELD_NAMES: [chat: RegExp, own: string][] = [
  [/\bresponse_format(\.json_schema)?/g, "output_config.format"],
  [/\bfunction\.parameters\b/g, "input_schema"],
  [/(?<=tools\[\d+\])\.function\b/g, ""],
  [/^stop\b/, "stop_sequences"],
];
