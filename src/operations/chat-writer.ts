// Engine events to a chat completion and its chunks.
import type { Progress } from "../addon/wire.js";
import type { ChatChunk, ChatFinish, ChatLogprobs, ChatReply, Usage } from "../protocol/reply.js";
import type { ChatBody } from "../protocol/request-schema.js";
import type { ReplyDelta } from "../tools/reply-parser.js";
import { chatLogprobs, positionsOf } from "./logprobs.js";
import { type Choice, type ReplySettings, ReplyWriter } from "./reply-writer.js";

const finishReasonOf = ({ finish, parser }: Choice<ChatLogprobs>): ChatFinish | null =>
  finish === "stop" && parser.calls.length > 0 ? "tool_calls" : finish;

export class ChatWriter extends ReplyWriter<ChatBody, ChatChunk, ChatReply, ChatLogprobs> {
  constructor(body: ChatBody, settings: ReplySettings) {
    super(body, settings, { idPrefix: "chatcmpl", chunkKind: "chat.completion.chunk", isFreshText: true });
  }

  protected begin(choice: Choice<ChatLogprobs>): string {
    if (this.body.logprobs) choice.logprobs = { content: [], refusal: null };
    const delta = { role: "assistant" as const, content: "" };
    if (this.streams) this.send([{ index: choice.index, delta, logprobs: null, finish_reason: null }]);
    return "";
  }

  protected write(
    choice: Choice<ChatLogprobs>,
    { reasoning, content, toolCalls }: ReplyDelta,
    progress: Progress,
  ): void {
    const logprobs = this.#logprobsOf(progress);
    choice.logprobs?.content.push(...(logprobs?.content ?? []));
    if (!this.streams) return;

    const { index } = choice;
    if (reasoning !== "" || content !== "" || toolCalls.length > 0 || logprobs?.content.length) {
      const delta = {
        ...(reasoning !== "" && { reasoning_content: reasoning }),
        ...(content !== "" && { content }),
        ...(toolCalls.length > 0 && { tool_calls: toolCalls }),
      };
      this.send([{ index, delta, logprobs, finish_reason: null }]);
    }
    if (choice.finish)
      this.send([{ index, delta: {}, logprobs: null, finish_reason: finishReasonOf(choice) }]);
  }

  protected reply(usage: Usage): ChatReply {
    const choices = this.choices.map((choice) => {
      const { index, reasoning, content, logprobs } = choice;
      const { calls } = choice.parser;
      const message = {
        role: "assistant" as const,
        content: content === "" && calls.length > 0 ? null : content,
        ...(reasoning !== "" && { reasoning_content: reasoning }),
        refusal: null,
        ...(calls.length > 0 && { tool_calls: calls }),
      };
      const finish_reason = finishReasonOf(choice) ?? "length";
      return { index, message, logprobs, finish_reason, ...this.confidenceField(choice) };
    });
    return { ...this.head, object: "chat.completion", choices, usage, ...this.promptLogprobsField(0) };
  }

  /** As at OpenAI, the token that ends the turn has no entry. */
  #logprobsOf({ tokens, scores, finish }: Progress): ChatLogprobs | null {
    if (!scores) return null;
    const { vocabulary } = this.settings;
    const content = chatLogprobs(vocabulary, positionsOf(tokens, [scores], this.body.top_logprobs ?? 0));
    if (finish === "stop" && vocabulary.isEnd(tokens.at(-1) ?? -1)) content.pop();
    return { content, refusal: null };
  }
}
