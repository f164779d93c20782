// POST /v1/responses. It runs as a chat.

import { badRequest } from "../protocol/errors.js";
import { type FileField, fieldsOfContent } from "../protocol/files.js";
import { checkMetadata } from "../protocol/job.js";
import { check } from "../protocol/request-check.js";
import {
  type InputItem,
  RESPONSES_URL,
  type ResponseEvent,
  ResponseQuery,
  ResponseReply,
  ResponsesBody,
} from "../protocol/responses.js";
import { chat } from "./chat.js";
import type { Answer, Operation } from "./operation.js";
import { ResponseBuilder } from "./response-builder.js";
import { chatOf, FIELD_NAMES } from "./responses/as-chat.js";
import {
  firstItems,
  itemsOf,
  jobIdOf,
  responseNotFound,
  termsOf,
  withPast,
} from "./responses/conversation.js";
import { framing, queuedEvent, unanswered } from "./responses/events.js";
import { inputItemsOf } from "./responses/input-items.js";
import { settingsJson } from "./responses/settings.js";
import { flatFormatOf, throughChat } from "./through-chat.js";
import { inputOutputCounts } from "./token-counts.js";

/** Three events of a stream repeat the request's settings, and four the whole answer. So does the result. */
const STREAMED_COPIES = { settings: 4, answer: 5 };

const asChat = throughChat(chatOf, FIELD_NAMES);

const settingsBytes = (body: ResponsesBody) =>
  Buffer.byteLength(settingsJson(body)) * (body.stream || body.background ? STREAMED_COPIES.settings : 1);

/** Intake writes out what a body refers to. Batch rows, an application's queue and `Engine` do not pass through it. */
function refuseReferences(body: ResponsesBody): void {
  const { previous, earlier } = termsOf(body);
  if (earlier.length === 0) return;
  const param = previous ? "previous_response_id" : "input";
  const message = `${previous ? param : "An item_reference"} works only in a direct call or a job. Here, put the earlier items themselves in input.`;
  throw badRequest("unsupported_field", message, param);
}

function filesIn(items: InputItem[], path: string): FileField[] {
  return items.flatMap((item, at) => {
    if (item.type === "function_call_output" || item.type === "custom_tool_call_output")
      return fieldsOfContent(item.output, `${path}[${at}].output`);
    return (item.type ?? "message") === "message" && "role" in item
      ? fieldsOfContent(item.content, `${path}[${at}].content`)
      : [];
  });
}

function answersOf({ output, status }: ResponseReply): Answer[] {
  const calls = output.filter((item) => "call_id" in item);
  const parts = output.flatMap((item) => (item.type === "message" ? item.content : []));
  const text = parts.map((part) => part.text).join("");
  return [{ value: calls.length > 0 ? calls : text, isCut: status === "incomplete", finishReason: status }];
}

export const responses: Operation<typeof RESPONSES_URL, ResponsesBody, ResponseReply, ResponseEvent> = {
  url: RESPONSES_URL,
  name: "chat",
  summary: "Create a response",
  example: { input: "What is the capital of France?", max_output_tokens: 32 },
  bodySchema: ResponsesBody,
  replySchema: ResponseReply,
  reader: { keyField: "output", answersOf, countsOf: inputOutputCounts },
  framing,

  sampling: {
    limitFields: ["max_output_tokens"],
    formOf: ({ text }) => (text?.format && text.format.type !== "text" ? "json" : undefined),
    fromChatFields: ({ max_tokens, response_format, ...rest }) => ({
      ...rest,
      max_output_tokens: max_tokens,
      text: flatFormatOf(response_format),
    }),
  },

  storage: {
    noun: "response",
    querySchema: ResponseQuery,
    notFound: responseNotFound,
    termsOf,
    jobIdOf,
    unanswered,
    queuedEvent,
    withPast,
    firstItems,
    inputItemsOf,
  },

  check(body, limits) {
    check(!body.background || body.store !== false, "background", "needs store to be true.");
    const hasPrompt = itemsOf(body).length > 0 || body.previous_response_id != null || !!body.instructions;
    check(hasPrompt, "input", body.input ? "has no items." : "is required.");
    checkMetadata(body.metadata);
    asChat.check(body, limits);
  },

  checkGrammar: asChat.checkGrammar,

  filesOf: (body) => [
    ...filesIn(body.previous_items ?? [], "previous_items"),
    ...filesIn(itemsOf(body), "input"),
  ],

  sortKey: asChat.sortKey,

  // A chain of stored responses is known by its first item, which every turn repeats.
  cacheKey: (body, isJob) =>
    body.prompt_cache_key ??
    (isJob && body.store !== false ? (body.previous_items?.[0] ?? itemsOf(body)[0]) : undefined),

  replyExtent(body) {
    const request = chatOf(body);
    const extent = chat.replyExtent(request);
    // A chunk's own room covers the copies of a token's text, but not those of its logprobs.
    const copies = request.stream && request.logprobs ? STREAMED_COPIES.answer : 1;
    return {
      ...extent,
      outputTokenBytes: copies * extent.outputTokenBytes,
      echoedBytes: settingsBytes(body),
    };
  },

  async prepare(body, context) {
    refuseReferences(body);
    const request = chatOf(body);
    const builder = new ResponseBuilder(body, context, request.stream ? context.onChunk : undefined);
    const prepared = await asChat.prepare(request, context, builder);
    const replyBytes = STREAMED_COPIES.answer * (prepared.heap.replyBytes + settingsBytes(body));
    return { ...prepared, heap: { replyBytes } };
  },
};
