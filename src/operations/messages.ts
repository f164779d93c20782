// Anthropic's POST /v1/messages, which runs as a chat, and its count_tokens, which only writes that chat's prompt.
import {
  COUNT_TOKENS_URL,
  CountTokensBody,
  MESSAGES_URL,
  type MessageEvent,
  MessageReply,
  MessagesBody,
  TokenCountReply,
} from "../protocol/messages.js";
import { chat } from "./chat.js";
import { MessageBuilder } from "./message-builder.js";
import { blocksOf, chatOf, FIELD_NAMES } from "./messages/as-chat.js";
import { errors, framing } from "./messages/events.js";
import { filesOf } from "./messages/files.js";
import type { Answer, Operation } from "./operation.js";
import { NO_TEXT } from "./reply-size.js";
import { flatFormatOf, throughChat } from "./through-chat.js";

const asChat = throughChat(chatOf, FIELD_NAMES);

const ANTHROPIC = {
  errors,
  headers: { apiKey: "x-api-key", requestId: "request-id" },
  check: asChat.check,
  sortKey: asChat.sortKey,
  filesOf,
};

function answersOf({ content, stop_reason }: MessageReply): Answer[] {
  const calls = content.filter(({ type }) => type === "tool_use");
  const text = content.map((block) => (block.type === "text" ? block.text : "")).join("");
  const isCut = stop_reason === "max_tokens" || stop_reason === "model_context_window_exceeded";
  return [{ value: calls.length > 0 ? calls : text, isCut, finishReason: stop_reason ?? undefined }];
}

function asksToCache(body: MessagesBody): boolean {
  const blocks = body.messages.flatMap(({ content }) => blocksOf(content));
  const inResults = blocks.flatMap((block) => (block.type === "tool_result" ? blocksOf(block.content) : []));
  const marked = [body, ...(body.tools ?? []), ...blocksOf(body.system), ...blocks, ...inResults];
  return marked.some((each) => "cache_control" in each && each.cache_control);
}

export const messages: Operation<typeof MESSAGES_URL, MessagesBody, MessageReply, MessageEvent> = {
  ...ANTHROPIC,
  url: MESSAGES_URL,
  name: "chat",
  summary: "Create a message, as Anthropic's API does",
  example: { messages: [{ role: "user", content: "What is the capital of France?" }], max_tokens: 32 },
  bodySchema: MessagesBody,
  replySchema: MessageReply,
  framing,
  checkGrammar: asChat.checkGrammar,
  replyExtent: (body) => chat.replyExtent(chatOf(body)),

  reader: {
    keyField: "stop_reason",
    answersOf,
    countsOf: ({ input_tokens, cache_read_input_tokens: cached, output_tokens: output }) => ({
      input: input_tokens + cached,
      cached,
      output,
    }),
  },

  sampling: {
    limitFields: ["max_tokens"],
    formOf: ({ output_config }) => (output_config?.format ? "json" : undefined),
    fromChatFields: ({ response_format, stop, ...rest }) => ({
      ...rest,
      stop_sequences: stop,
      output_config: flatFormatOf(response_format),
    }),
  },

  // Clients move their marks from turn to turn, so the key is the conversation's start without any.
  cacheKey(body) {
    if (!asksToCache(body)) return undefined;
    return chatOf({ system: body.system, messages: body.messages.slice(0, 1) }).messages;
  },

  // Anthropic's clients ask for tens of thousands of tokens by habit. As a default, the limit shrinks to what fits.
  prepare(body, context) {
    const defaultMaxTokens = body.max_tokens ?? context.defaultMaxTokens;
    const request = { ...chatOf(body), max_tokens: body.max_tokens === 0 ? 0 : null };
    return asChat.prepare(request, { ...context, defaultMaxTokens }, new MessageBuilder(body, context));
  },
};

export const countTokens: Operation<typeof COUNT_TOKENS_URL, CountTokensBody, TokenCountReply> = {
  ...ANTHROPIC,
  url: COUNT_TOKENS_URL,
  name: "count_tokens",
  summary: "Count the tokens of a message's prompt",
  example: { messages: [{ role: "user", content: "What is the capital of France?" }] },
  bodySchema: CountTokensBody,
  replySchema: TokenCountReply,
  reader: { keyField: "input_tokens", answersOf: ({ input_tokens }) => [{ value: input_tokens }] },
  replyExtent: () => ({ ...NO_TEXT, promptTokens: [] }),

  async prepare(body, { prompter, files, model, fingerprint }) {
    const { prompt } = await prompter.chatPrompt(files.chatOf(chatOf(body))).catch(asChat.throwInOwnWords);
    const reply = { model, system_fingerprint: fingerprint, input_tokens: prompt.length, usage: null };
    return { jobs: [], heap: { replyBytes: 0 }, writer: { finish: () => reply } };
  },
};
