// Engine events to a chat completion and its chunks.
import type { Progress } from "../addon/wire.js";
import type { ChatChunk, ChatLogprobs, ChatReply, Usage } from "../protocol/reply.js";
import type { ChatBody } from "../protocol/request-schema.js";
import type { ReplyParser } from "../tools/reply-parser.js";
import { chatLogprobs, positionsOf } from "./logprobs.js";
import { type ReplySettings, ReplyWriter } from "./reply-writer.js";
import { withoutSpacePrefix } from "./space-prefix.js";

interface Choice {
  parser: ReplyParser;
  trim(run: string): string;
  reasoning: string;
  content: string;
  logprobs: ChatLogprobs | null;
  finish: ChatChunk["choices"][number]["finish_reason"];
}

export class ChatWriter extends ReplyWriter<ChatBody, ChatChunk, ChatReply> {
  readonly #choices: Choice[] = [];

  constructor(body: ChatBody, settings: ReplySettings) {
    super(body, settings, "chatcmpl", "chat.completion.chunk");
  }

  protected write(_job: number, progress: Progress): void {
    const index = progress.choice;
    const choice = this.#choices[index] ?? this.#begin(index);
    const { reasoning, content: run, toolCalls } = choice.parser.read(progress);
    const content = choice.trim(run);
    const logprobs = this.#logprobsOf(progress);
    choice.reasoning += reasoning;
    choice.content += content;
    choice.logprobs?.content.push(...(logprobs?.content ?? []));
    choice.finish =
      progress.finish === "stop" && choice.parser.calls.length > 0 ? "tool_calls" : progress.finish;
    if (!this.streams) return;

    if (reasoning !== "" || content !== "" || toolCalls.length > 0 || logprobs?.content.length) {
      const delta = {
        ...(reasoning !== "" && { reasoning_content: reasoning }),
        ...(content !== "" && { content }),
        ...(toolCalls.length > 0 && { tool_calls: toolCalls }),
      };
      this.send([{ index, delta, logprobs, finish_reason: null }]);
    }
    if (choice.finish) this.send([{ index, delta: {}, logprobs: null, finish_reason: choice.finish }]);
  }

  protected reply(usage: Usage): ChatReply {
    const choices = this.#choices.map(
      ({ parser: { calls }, reasoning, content, logprobs, finish }, index) => ({
        index,
        message: {
          role: "assistant" as const,
          content: content === "" && calls.length > 0 ? null : content,
          ...(reasoning !== "" && { reasoning_content: reasoning }),
          refusal: null,
          ...(calls.length > 0 && { tool_calls: calls }),
        },
        logprobs,
        finish_reason: finish ?? "length",
        ...this.confidenceField(0, index),
      }),
    );
    return { ...this.head, object: "chat.completion", choices, usage, ...this.promptLogprobsField(0) };
  }

  protected answersOf(): string[] {
    return this.#choices.map(({ content }) => content);
  }

  protected override usageDetails(): Partial<Usage> {
    const reasoning_tokens = this.#choices.reduce((sum, { parser }) => sum + parser.reasoningTokens, 0);
    return this.settings.structure.thinks ? { completion_tokens_details: { reasoning_tokens } } : {};
  }

  #begin(index: number): Choice {
    const { structure, facts } = this.settings;
    const choice = {
      parser: structure.newParser(),
      trim: facts.addsSpacePrefix ? withoutSpacePrefix() : String,
      reasoning: "",
      content: "",
      logprobs: this.body.logprobs ? { content: [], refusal: null } : null,
      finish: null,
    };
    this.#choices[index] = choice;
    if (this.streams) {
      this.send([{ index, delta: { role: "assistant", content: "" }, logprobs: null, finish_reason: null }]);
    }
    return choice;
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
