// POST /v1/chat/completions.

import { fieldsOfContent, isFilePart } from "../protocol/files.js";
import { stringifyJson } from "../protocol/json.js";
import { type ChatChunk, ChatReply } from "../protocol/reply.js";
import { activeToolsOf, CHAT_URL, templateVariablesOf, toolUseOf } from "../protocol/request.js";
import { check, quote } from "../protocol/request-check.js";
import { ChatBody } from "../protocol/request-schema.js";
import { truncatedChatPrompt } from "./chat-truncation.js";
import { ChatWriter } from "./chat-writer.js";
import { WITH_CHOICES } from "./choices.js";
import { engineJobsOf } from "./engine-jobs.js";
import type { Operation } from "./operation.js";
import { estimateTokens, extentOf } from "./reply-size.js";
import { checkAlternatives, checkSampling } from "./sampling-checks.js";
import { refuseStraySchemas, unsupportedField } from "./unknown-fields.js";

const alternativesOf = (body: ChatBody) => (body.logprobs ? (body.top_logprobs ?? 0) : null);

/** Ollama's pictures, and two providers' ways to continue a message. */
const MESSAGE_FIXES = new Map([
  ["images", "Put each in content, as an image_url part."],
  ["prefix", "Use continue_final_message."],
  ["partial", "Use continue_final_message."],
]);

function checkMessages(body: ChatBody): void {
  for (const [index, message] of body.messages.entries()) {
    if (message.content == null)
      check(message.role === "assistant", `messages[${index}].content`, "is required.");
    if (Array.isArray(message.content) && message.content.some(isFilePart)) {
      const where = "Pictures and files can be only in a user's message or a tool's result.";
      check(
        message.role === "user" || message.role === "tool",
        "messages",
        `has a file in a message of the ${message.role}. ${where}`,
      );
      check(body.prompt_logprobs == null, "prompt_logprobs", "cannot be used with pictures or files.");
    }
    for (const [field, fix] of MESSAGE_FIXES) {
      const value = Reflect.get(message, field);
      if (Array.isArray(value) ? value.length > 0 : value)
        throw unsupportedField(`messages[${index}].${field}`, fix);
    }
  }
  const clash = body.continue_final_message && body.add_generation_prompt;
  check(!clash, "continue_final_message", "cannot be used with add_generation_prompt set to true.");
}

function checkTools(body: ChatBody): void {
  const tools = body.tools ?? [];
  const names = tools.map((tool) => tool.function.name);
  for (const [index, tool] of tools.entries()) {
    const { name } = tool.function;
    check(names.indexOf(name) === index, `tools[${index}].function.name`, `repeats ${quote(name)}.`);
    refuseStraySchemas(tool, `tools[${index}]`, "", "function.parameters");
    refuseStraySchemas(tool.function, `tools[${index}].function`, "parameters", "function.parameters");
  }
  const { mode, names: chosen = [] } = toolUseOf(body);
  for (const name of chosen)
    check(names.includes(name), "tool_choice", `names ${quote(name)}, which is not in tools.`);
  check(mode !== "required" || names.length > 0, "tool_choice", 'is "required", but there are no tools.');
}

export const chat: Operation<typeof CHAT_URL, ChatBody, ChatReply, ChatChunk> = {
  ...WITH_CHOICES,
  url: CHAT_URL,
  name: "chat",
  summary: "Answer a chat",
  example: { messages: [{ role: "user", content: "What is the capital of France?" }], max_tokens: 32 },
  bodySchema: ChatBody,
  replySchema: ChatReply,
  keyField: "messages",

  check(body, limits) {
    checkSampling(body, limits);
    check(
      (body.num_beams ?? 1) === 1 || activeToolsOf(body).length === 0,
      "tools",
      "cannot be used with num_beams.",
    );
    checkAlternatives("top_logprobs", body.top_logprobs, limits);
    check(!body.top_logprobs || body.logprobs === true, "top_logprobs", "needs logprobs set to true.");
    checkMessages(body);
    checkTools(body);
  },

  filesOf: ({ messages }) =>
    messages.flatMap(({ content }, at) => fieldsOfContent(content, `messages[${at}].content`)),

  sortKey: (body) => [
    templateVariablesOf(body),
    body.tools,
    body.messages.map(({ role, content }) => [role, content]),
  ],

  replyExtent(body) {
    // A chat's prompt shows in its reply only when it is scored.
    const promptTokens =
      body.prompt_logprobs == null ? 0 : estimateTokens(stringifyJson([body.tools, body.messages]));
    return extentOf(body, [promptTokens], { alternatives: alternativesOf(body), echo: false });
  },

  async prepare(body, context) {
    const promptChat = context.files.chatOf(body);
    const { prompt, images, output } = await (body.truncate_prompt_tokens == null
      ? context.prompter.chatPrompt(promptChat)
      : truncatedChatPrompt(promptChat, context));
    const structure = await output.structureOf(body, prompt);
    const fields = {
      promptField: "messages",
      alternatives: alternativesOf(body),
      echo: false,
      grammar: structure.grammar,
    };
    const { jobs, heap } = engineJobsOf(body, [prompt], context, fields);
    if (images) for (const job of jobs) job.images = images;
    return { jobs, heap, writer: new ChatWriter(body, { ...context, jobs, structure }) };
  },
};
