// A Responses body as the chat that it amounts to.
import { isFilePart } from "../../protocol/files.js";
import type { ChatBody, Message } from "../../protocol/request-schema.js";
import { CHAT_FIELDS, type Content, type InputItem, type ResponsesBody } from "../../protocol/responses.js";
import { allItemsOf } from "./conversation.js";
import { chatCallOf, chatToolChoiceOf, chatToolsOf } from "./tools.js";

/** Text is one string, unless there are files in it. */
function contentOf(content: Content): NonNullable<Message["content"]> {
  if (typeof content === "string") return content;
  const parts = content.map((part) =>
    isFilePart(part)
      ? part
      : { type: "text" as const, text: part.type === "refusal" ? part.refusal : part.text },
  );
  return parts.every((part) => part.type === "text") ? parts.map(({ text }) => text).join("\n") : parts;
}

/** A turn's thinking, text and calls are items of their own, and one message of a chat. */
function addItem(messages: Message[], item: InputItem): void {
  const last = messages.at(-1);
  const turn = (continues: boolean): Message => {
    if (last?.role !== "assistant" || !continues) messages.push({ role: "assistant" });
    return messages.at(-1) as Message;
  };
  if (item.type === "item_reference") return;
  if (item.type === "function_call_output" || item.type === "custom_tool_call_output") {
    messages.push({ role: "tool", tool_call_id: item.call_id, content: contentOf(item.output) });
  } else if (item.type === "function_call" || item.type === "custom_tool_call") {
    const message = turn(true);
    message.tool_calls ??= [];
    message.tool_calls.push(chatCallOf(item));
  } else if (item.type === "reasoning") {
    const thought = (item.content?.length ? item.content : (item.summary ?? []))
      .map(({ text }) => text)
      .join("\n");
    if (thought !== "") turn(false).reasoning_content = thought;
  } else if (item.role === "assistant") {
    turn(last?.content == null).content = contentOf(item.content);
  } else {
    messages.push({ role: item.role, content: contentOf(item.content) });
  }
}

export function chatOf(body: ResponsesBody): ChatBody {
  const messages: Message[] = body.instructions ? [{ role: "system", content: body.instructions }] : [];
  for (const item of allItemsOf(body)) addItem(messages, item);
  const format = body.text?.format;
  return {
    ...Object.fromEntries(Object.keys(CHAT_FIELDS).map((field) => [field, Reflect.get(body, field)])),
    messages,
    max_tokens: body.max_output_tokens,
    tools: chatToolsOf(body),
    tool_choice: chatToolChoiceOf(body),
    response_format: format?.type === "json_schema" ? { type: format.type, json_schema: format } : format,
    reasoning_effort: body.reasoning?.effort,
    verbosity: body.text?.verbosity,
    logprobs: Boolean(body.top_logprobs) || body.include?.includes("message.output_text.logprobs"),
    truncate_prompt_tokens: body.truncation === "auto" ? -1 : null,
    stream: body.stream || body.background,
  };
}

export const FIELD_NAMES: [chat: RegExp, own: string][] = [
  [/\bresponse_format(\.json_schema)?/g, "text.format"],
  [/(?<=tools\[\d+\])\.function\b|\bfunction\.(?=parameters)/g, ""],
  [/\bmax_tokens\b/g, "max_output_tokens"],
  [/^messages\b/, "input"],
];
