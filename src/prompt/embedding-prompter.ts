// Turns the inputs of an embedding model or a reranker into prompts: each text's tokens, between the control tokens
// that the model expects. A text never spells a control token.
import type { TokenId } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { tokenizeEach } from "../engine/tokenizer.js";
import { badRequest, contextExceeded } from "../protocol/errors.js";
import { spellOpenAiTokens } from "./openai-tokens.js";

/** `truncate_prompt_tokens`. */
type Truncation = number | null | undefined;

const present = (...tokens: (TokenId | null | false)[]) =>
  tokens.filter((token) => typeof token === "number");

export class EmbeddingPrompter {
  readonly #opening: TokenId[];
  readonly #between: TokenId[];
  readonly #closing: TokenId[];

  constructor(
    private readonly session: Session,
    private readonly context: number,
  ) {
    const { wordPiece, bos, eos, separator, addsBos, addsEos } = session.facts;
    this.#opening = present((wordPiece || addsBos) && bos);
    this.#closing = present(wordPiece ? separator : addsEos && eos);
    // BERT has [CLS] A [SEP] B [SEP], and RoBERTa <s> A </s></s> B </s>.
    this.#between = wordPiece ? this.#closing : present(eos, eos);
  }

  /** Token ids are the model's own if they are framed as it frames a text. All others are OpenAI's. */
  async inputPrompts(inputs: (string | TokenId[])[], truncation: Truncation): Promise<Int32Array[]> {
    const lists = inputs.filter((input) => typeof input !== "string");
    const given = lists.every((tokens) => this.#isFramed(tokens)) ? inputs : await spellOpenAiTokens(lists);
    const room = this.#room(truncation, 0);
    const { defaultPrompt } = this.session.embeddingRules;
    return tokenizeEach(given, async (input, index) => {
      const tokens =
        typeof input === "string"
          ? await this.#tokenize(defaultPrompt + input)
          : Int32Array.from(input.slice(this.#opening.length, input.length - this.#closing.length));
      return this.#frame([truncation == null ? tokens : tokens.subarray(0, room)], `input[${index}]`);
    });
  }

  /** As transformers does, a pair that is too long loses the end of its longer text first. */
  async pairPrompts(query: string, documents: string[], truncation: Truncation): Promise<Int32Array[]> {
    const room = this.#room(truncation, this.#between.length);
    const first = await this.#tokenize(query);
    return tokenizeEach(documents, async (document, index) => {
      const second = await this.#tokenize(document);
      const half = first.length > second.length ? Math.ceil(room / 2) : Math.floor(room / 2);
      const kept = first.subarray(0, Math.max(half, room - second.length));
      const pair = truncation == null ? [first, second] : [kept, second.subarray(0, room - kept.length)];
      return this.#frame(pair, `documents[${index}]`);
    });
  }

  #isFramed(tokens: TokenId[]): boolean {
    const frame = [...this.#opening, ...this.#closing];
    const ends = [
      ...tokens.slice(0, this.#opening.length),
      ...tokens.slice(tokens.length - this.#closing.length),
    ];
    return frame.length > 0 && String(ends) === String(frame);
  }

  /** For the texts' own tokens. */
  #room(truncation: Truncation, between: number): number {
    const frame = this.#opening.length + between + this.#closing.length;
    const most = truncation == null || truncation < 0 ? this.context : Math.min(truncation, this.context);
    if (most > frame) return most - frame;
    const message = `truncate_prompt_tokens is ${truncation}, but the model's own control tokens take ${frame}.`;
    throw badRequest("invalid_value", message, "truncate_prompt_tokens");
  }

  /** It stops soon after the context is full. */
  #tokenize(text: string): Promise<Int32Array> {
    const { facts, vocabulary } = this.session;
    // BPE is slow on a long run of one character. An encoder's tokenizer may drop any amount of whitespace.
    const enough = facts.encoder ? text : text.slice(0, (this.context + 2) * vocabulary.longestBytes);
    return this.session.tokenize([enough], { limit: this.context });
  }

  #frame([first = [], second]: Iterable<TokenId>[], param: string): Int32Array {
    const rest = second ? [...this.#between, ...second] : [];
    const prompt = Int32Array.from([...this.#opening, ...first, ...rest, ...this.#closing]);
    if (prompt.length === 0) throw badRequest("empty_prompt", `${param} has no tokens.`, param);
    if (prompt.length <= this.context) return prompt;
    const problem = `${param} has at least ${prompt.length}${second ? " with the query" : ""}.`;
    throw contextExceeded(this.context, `${problem} Shorten it, or set truncate_prompt_tokens to -1.`, param);
  }
}
