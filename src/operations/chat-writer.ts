// Engine events to a chat completion and its chunks.
import type { Progress } from "../addon/wire.js";
import type { ChatChunk, ChatLogprobs, ChatReply, Usage } from "../protocol/reply.js";
import type { ChatBody } from "../protocol/request-schema.js";
import type { CallParser } from "../tools/call-parser.js";
import { ChoiceText, withoutSpacePrefix } from "./choice-text.js";
import { chatLogprobs, positionsOf } from "./logprobs.js";
import { type ReplySettings, ReplyWriter } from "./reply-writer.js";

type Parser = Pick<CallParser, "calls" | "read">;

interface Choice {
  parser: Parser;
  trim(run: string): string;
  content: string;
  logprobs: ChatLogprobs | null;
  finish: ChatChunk["choices"][number]["finish_reason"];
}

function textOnly(text: ChoiceText): Parser {
  return { calls: [], read: (progress) => ({ content: text.read(progress), toolCalls: [] }) };
}

export class ChatWriter extends ReplyWriter<ChatBody, ChatChunk, ChatReply> {
  readonly #choices: Choice[] = [];

  constructor(
    body: ChatBody,
    settings: ReplySettings,
    private readonly newCallParser: (() => CallParser) | null,
  ) {
    super(body, settings, "chatcmpl", "chat.completion.chunk");
  }

  protected write(_job: number, progress: Progress): void {
    const index = progress.choice;
    const choice = this.#choices[index] ?? this.#begin(index);
    const { content: run, toolCalls } = choice.parser.read(progress);
    const content = choice.trim(run);
    const logprobs = this.#logprobsOf(progress);
    choice.content += content;
    choice.logprobs?.content.push(...(logprobs?.content ?? []));
    choice.finish =
      progress.finish === "stop" && choice.parser.calls.length > 0 ? "tool_calls" : progress.finish;
    if (!this.streams) return;

    if (content !== "" || toolCalls.length > 0 || logprobs?.content.length) {
      const delta = {
        ...(content !== "" && { content }),
        ...(toolCalls.length > 0 && { tool_calls: toolCalls }),
      };
      this.send([{ index, delta, logprobs, finish_reason: null }]);
    }
    if (choice.finish) this.send([{ index, delta: {}, logprobs: null, finish_reason: choice.finish }]);
  }

  protected reply(usage: Usage): ChatReply {
    const choices = this.#choices.map(({ parser: { calls }, content, logprobs, finish }, index) => ({
      index,
      message: {
        role: "assistant" as const,
        content: content === "" && calls.length > 0 ? null : content,
        refusal: null,
        ...(calls.length > 0 && { tool_calls: calls }),
      },
      logprobs,
      finish_reason: finish ?? "length",
    }));
    return { ...this.head, object: "chat.completion", choices, usage, ...this.promptLogprobsField(0) };
  }

  #begin(index: number): Choice {
    const { vocabulary, facts } = this.settings;
    const choice = {
      parser: this.newCallParser?.() ?? textOnly(new ChoiceText(vocabulary)),
      trim: facts.addsSpacePrefix ? withoutSpacePrefix() : String,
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
