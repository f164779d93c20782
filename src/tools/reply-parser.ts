// Splits one choice's tokens into thinking, content and tool calls, as they arrive.
import type { Progress } from "../addon/wire.js";
import type { ToolCallDelta } from "../protocol/reply.js";
import type { ToolCall } from "../protocol/request-schema.js";
import type { CallParser } from "./call-parser.js";
import { type SettledText, SymbolDecoder } from "./settled-text.js";
import type { ThoughtParser } from "./thought-parser.js";

export interface ReplyDelta {
  reasoning: string;
  content: string;
  toolCalls: ToolCallDelta[];
}

export class ReplyParser {
  /** The tokens so far that were thinking. */
  reasoningTokens = 0;
  readonly #thought = new SymbolDecoder();
  readonly #content = new SymbolDecoder();
  /** How many of each have come. */
  #tokens = 0;
  #symbols = 0;
  #hasEnded = false;

  /** The answer stops at the symbol `answerEnd`, if there is one. */
  constructor(
    private readonly text: SettledText,
    private readonly thoughtParser: ThoughtParser | null = null,
    private readonly callParser: CallParser | null = null,
    private readonly answerEnd = "",
  ) {}

  get calls(): ToolCall[] {
    return this.callParser?.calls ?? [];
  }

  read(progress: Progress): ReplyDelta {
    const finished = progress.finish !== null;
    const symbols = this.text.read(progress);
    const { thought, answer } = this.thoughtParser?.read(symbols, finished) ?? {
      thought: "",
      answer: symbols,
    };
    if (this.thoughtParser) this.#countThinking(progress.tokens, this.thoughtParser.length);
    const rest = this.callParser?.read(answer, finished) ?? {
      content: this.#content.write(this.#untilEnd(answer), finished),
      toolCalls: [],
    };
    // Half a character that ends the thinking must not wait until the answer has ended too.
    return { reasoning: this.#thought.write(thought, finished || answer !== ""), ...rest };
  }

  #untilEnd(answer: string): string {
    if (this.#hasEnded) return "";
    this.#hasEnded = this.answerEnd !== "" && answer.includes(this.answerEnd);
    return this.#hasEnded ? answer.slice(0, answer.indexOf(this.answerEnd)) : answer;
  }

  #countThinking(tokens: Int32Array, thinkingLength: number): void {
    for (const token of tokens) {
      this.#tokens++;
      if (this.#symbols < thinkingLength) this.reasoningTokens = this.#tokens;
      this.#symbols += this.text.symbolsOf(token).length;
    }
  }
}
