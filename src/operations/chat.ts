// POST /v1/chat/completions.
import { ChatReply } from "../protocol/reply.js";
import { activeToolsOf, CHAT_URL } from "../protocol/request.js";
import { quote } from "../protocol/request-check.js";
import { ChatBody } from "../protocol/request-schema.js";
import { checkStructuredOutput } from "../tools/structured-output.js";
import { ChatWriter } from "./chat-writer.js";
import { engineJobsOf } from "./engine-jobs.js";
import type { Operation } from "./operation.js";
import { estimateTokens, extentOf } from "./reply-size.js";
import { check, checkAlternatives, checkSampling } from "./sampling-checks.js";

const alternativesOf = (body: ChatBody) => (body.logprobs ? (body.top_logprobs ?? 0) : null);

export const chat: Operation<typeof CHAT_URL, ChatBody, ChatReply> = {
  url: CHAT_URL,
  name: "chat",
  summary: "Answer a chat",
  bodySchema: ChatBody,
  replySchema: ChatReply,
  keyField: "messages",
  checkGrammar: checkStructuredOutput,

  check(body, limits) {
    checkSampling(body, limits);
    check(
      (body.num_beams ?? 1) === 1 || activeToolsOf(body).length === 0,
      "tools",
      "cannot be used with num_beams.",
    );
    checkAlternatives("top_logprobs", body.top_logprobs, limits);
    check(!body.top_logprobs || body.logprobs === true, "top_logprobs", "needs logprobs set to true.");
    for (const [index, { role, content }] of body.messages.entries()) {
      if (content == null) check(role === "assistant", `messages[${index}].content`, "is required.");
    }
    const names = (body.tools ?? []).map((tool) => tool.function.name);
    for (const [index, name] of names.entries()) {
      check(names.indexOf(name) === index, `tools[${index}].function.name`, `repeats ${quote(name)}.`);
    }
    const choice = body.tool_choice ?? "auto";
    if (typeof choice === "string") {
      check(
        choice !== "required" || names.length > 0,
        "tool_choice",
        'is "required", but there are no tools.',
      );
    } else {
      const { name } = choice.function;
      check(names.includes(name), "tool_choice", `names ${quote(name)}, which is not in tools.`);
    }
  },

  sortKey: (body) => [
    body.chat_template_kwargs,
    body.tools,
    body.messages.map(({ role, content }) => [role, content]),
  ],

  replyExtent(body) {
    // A chat's prompt shows in its reply only when it is scored.
    const promptTokens = body.prompt_logprobs == null ? 0 : estimateTokens(JSON.stringify(body.messages));
    return extentOf(body, [promptTokens], { alternatives: alternativesOf(body), echo: false });
  },

  async prepare(body, context) {
    const prompt = await context.prompter.chatPrompt(body);
    const { grammar, newCallParser } = await context.structured.structureOf(body);
    const fields = { promptField: "messages", alternatives: alternativesOf(body), echo: false, grammar };
    const jobs = engineJobsOf(body, [prompt], context, fields);
    return { jobs, writer: new ChatWriter(body, { ...context, jobs }, newCallParser) };
  },
};
