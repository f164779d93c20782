// Turns the inputs of an embedding model or a reranker into prompts: each text's tokens, between the control tokens
// that the model expects. A text never spells a control token.
import type { TokenId } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { tokenizeEach } from "../engine/tokenizer.js";
import type { EmbeddingsBody, RerankBody } from "../protocol/embeddings.js";
import { badRequest, contextExceeded } from "../protocol/errors.js";
import { spellOpenAiTokens } from "./openai-tokens.js";
import { vocabularyOf } from "./token-vocabulary.js";

/** `truncate_prompt_tokens`. */
type Truncation = number | null | undefined;

/** Of all the documents in one request. It is Cohere's limit too. */
const MOST_PASSAGES = 10_000;

const present = (...tokens: (TokenId | null | false)[]) =>
  tokens.filter((token) => typeof token === "number");

type Pair = [query: Int32Array, text: Int32Array];

/** As transformers does, a pair that is too long loses the end of its longer text first. */
function truncated([query, text]: Pair, room: number): Pair {
  const half = query.length > text.length ? Math.ceil(room / 2) : Math.floor(room / 2);
  const kept = query.subarray(0, Math.max(half, room - text.length));
  return [kept, text.subarray(0, room - kept.length)];
}

/** As Cohere does, a text that is too long goes in passages, each beside the query, which gets up to half the room. */
function inPassages(pair: Pair, room: number): Pair[] {
  const [query] = truncated(pair, room);
  const [, text] = pair;
  const size = Math.max(1, room - query.length);
  const length = Math.max(1, Math.ceil(text.length / size));
  return Array.from({ length }, (_, at) => [query, text.subarray(at * size, (at + 1) * size)]);
}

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

  async inputPrompts(
    inputs: (string | TokenId[])[],
    { token_vocabulary: declared, truncate_prompt_tokens: truncation }: EmbeddingsBody,
  ): Promise<Int32Array[]> {
    const lists = inputs.filter((input) => typeof input !== "string");
    const framed = lists.every((tokens) => this.#unframed(tokens).length === tokens.length - 2);
    const areOpenAis =
      lists.length > 0 &&
      vocabularyOf(lists, this.session.vocabulary, { declared, framed }) === "cl100k_base";
    const room = this.#room(truncation, 0);
    const { defaultPrompt } = this.session.embeddingRules;
    return tokenizeEach(areOpenAis ? await spellOpenAiTokens(lists) : inputs, async (input, index) => {
      const tokens =
        typeof input === "string"
          ? await this.#tokenize(defaultPrompt + input)
          : Int32Array.from(this.#unframed(input));
      return this.#frame([truncation == null ? tokens : tokens.subarray(0, room)], `input[${index}]`);
    });
  }

  /** Each document's prompts. It has several only under `max_tokens_per_doc`. */
  async pairPrompts(
    query: string,
    documents: string[],
    { max_tokens_per_doc: most, truncate_prompt_tokens: truncation }: RerankBody,
  ): Promise<Int32Array[][]> {
    const room = this.#room(truncation, this.#between.length);
    const first = await this.#tokenize(this.session.embeddingRules.defaultPrompt + query);
    const pairsOf = (pair: Pair) => {
      if (truncation != null) return [truncated(pair, room)];
      return most == null ? [pair] : inPassages(pair, room);
    };
    let passages = 0;
    return tokenizeEach(documents, async (document, index) => {
      const second = await this.#tokenize(document, most ?? undefined);
      const pairs = pairsOf([first, second.subarray(0, most ?? undefined)]);
      passages += pairs.length;
      if (passages <= MOST_PASSAGES) return pairs.map((pair) => this.#frame(pair, `documents[${index}]`));
      const message = `The documents make over ${MOST_PASSAGES} passages. Send fewer, or lower max_tokens_per_doc.`;
      throw badRequest("invalid_value", message, "documents");
    });
  }

  /** Without the model's opening and closing tokens, where the list has them. */
  #unframed(tokens: TokenId[]): TokenId[] {
    const start = tokens[0] === this.#opening[0] ? 1 : 0;
    return tokens.slice(start, tokens.at(-1) === this.#closing[0] ? -1 : undefined);
  }

  /** For the texts' own tokens. */
  #room(truncation: Truncation, between: number): number {
    const frame = this.#opening.length + between + this.#closing.length;
    const most = truncation == null || truncation < 0 ? this.context : Math.min(truncation, this.context);
    if (most > frame) return most - frame;
    const message = `truncate_prompt_tokens is ${truncation}, but the model's own control tokens take ${frame}.`;
    throw badRequest("invalid_value", message, "truncate_prompt_tokens");
  }

  /** It stops soon after `limit` tokens. */
  #tokenize(text: string, limit = this.context): Promise<Int32Array> {
    const { facts, vocabulary } = this.session;
    // BPE is slow on a long run of one character. An encoder's tokenizer may drop any amount of whitespace.
    const enough = facts.encoder ? text : text.slice(0, (limit + 2) * vocabulary.longestBytes);
    return this.session.tokenize([enough], { limit });
  }

  #frame([first = [], second]: Iterable<TokenId>[], param: string): Int32Array {
    const rest = second ? [...this.#between, ...second] : [];
    const prompt = Int32Array.from([...this.#opening, ...first, ...rest, ...this.#closing]);
    if (prompt.length === 0) throw badRequest("empty_prompt", `${param} has no tokens.`, param);
    if (prompt.length <= this.context) return prompt;
    const problem = `${param} has at least ${prompt.length}${second ? " with the query" : ""}.`;
    const fix = `Shorten it, or set ${second ? "max_tokens_per_doc, or " : ""}truncate_prompt_tokens to -1.`;
    throw contextExceeded(this.context, `${problem} ${fix}`, param);
  }
}
