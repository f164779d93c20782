// Turns the inputs of an embedding model or a reranker into prompts: each text's tokens, between the control tokens
// that the model expects or inside its template. A text never spells a control token.
import type { TokenId } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { tokenizeEach } from "../engine/tokenizer.js";
import type { PairFrame } from "../model/gguf/embedding-rules.js";
import type { EmbeddingsBody, RerankBody } from "../protocol/embeddings.js";
import { badRequest, contextExceeded } from "../protocol/errors.js";
import type { Segment } from "../protocol/variables.js";
import { ControlTokens } from "./control-tokens.js";
import { spellOpenAiTokens } from "./openai-tokens.js";
import { layOut, type RerankTemplate, rerankTemplateOf } from "./rerank-template.js";
import { vocabularyOf } from "./token-vocabulary.js";

/** `truncate_prompt_tokens`. */
type Truncation = number | null | undefined;

/** Of all the documents in one request. It is Cohere's limit too. */
const MOST_PASSAGES = 10_000;
/** Each passage's prompt repeats the query, so with a decoder's long context a small request could fill the heap. */
const MOST_REPEATED_TOKENS = 2 ** 23;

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

/** How one request's query and documents become prompts. */
interface Pairing {
  frame: PairFrame;
  /** Empty where the frame holds the query, which is then never cut. */
  query: Int32Array;
  tokensOf(document: string, limit?: number): Promise<Int32Array>;
  /** The prompt of a document that is not cut, where tokens may reach across the document's edges. */
  wholePrompt?(document: string): Promise<Int32Array>;
}

const sizeOf = ({ opening, between, closing }: PairFrame) => opening.length + between.length + closing.length;

const noPlaceForInstruction = () =>
  badRequest(
    "unsupported_field",
    "This reranker has no place for an instruction. Leave it out.",
    "instruction",
  );

export class EmbeddingPrompter {
  readonly #inputFrame: PairFrame;
  readonly #pairFrame: PairFrame;
  readonly #template?: RerankTemplate;
  #controls?: ControlTokens;

  /** `chatTemplate` is that of --chat-template. */
  constructor(
    private readonly session: Session,
    chatTemplate: string | null,
    private readonly context: number,
  ) {
    const { wordPiece, bos, eos, separator, addsBos, addsEos } = session.facts;
    const opening = present((wordPiece || addsBos) && bos);
    const closing = present(wordPiece ? separator : addsEos && eos);
    this.#inputFrame = { opening, between: [], closing };
    // BERT has [CLS] A [SEP] B [SEP], and RoBERTa <s> A </s></s> B </s>.
    const between = wordPiece ? closing : present(eos, eos);
    this.#pairFrame = session.embeddingRules.pairFrame ?? { opening, between, closing };
    this.#template = rerankTemplateOf(session, chatTemplate);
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
    const room = this.#room(truncation, this.#inputFrame);
    const { defaultPrompt } = this.session.embeddingRules;
    return tokenizeEach(areOpenAis ? await spellOpenAiTokens(lists) : inputs, async (input, index) => {
      const tokens =
        typeof input === "string"
          ? await this.#tokenize(defaultPrompt + input)
          : Int32Array.from(this.#unframed(input));
      const kept = truncation == null ? tokens : tokens.subarray(0, room);
      return this.#framed(this.#inputFrame, [kept], `input[${index}]`);
    });
  }

  /** Each document's prompts. It has several only under `max_tokens_per_doc`. */
  async pairPrompts(
    query: string,
    instruction: string,
    documents: string[],
    { max_tokens_per_doc: most, truncate_prompt_tokens: truncation }: RerankBody,
  ): Promise<Int32Array[][]> {
    const pairing = await (this.#template
      ? this.#inTemplate(this.#template, query, instruction)
      : this.#sideBySide(query, instruction));
    const room = this.#room(truncation, pairing.frame);
    const pairsOf = (pair: Pair) => {
      if (truncation != null) return [truncated(pair, room)];
      return most == null ? [pair] : inPassages(pair, room);
    };
    const repeated = this.session.facts.encoder
      ? 0
      : sizeOf(pairing.frame) + Math.min(pairing.query.length, room);
    const mostPassages = Math.min(MOST_PASSAGES, Math.floor(MOST_REPEATED_TOKENS / repeated));
    let passages = documents.length;
    const prompts = await tokenizeEach(documents, async (document, index) => {
      const text = await pairing.tokensOf(document, most ?? undefined);
      const pairs = pairsOf([pairing.query, text.subarray(0, most ?? undefined)]);
      passages += pairs.length - 1;
      if (passages > mostPassages) {
        const message = `The documents make over ${mostPassages} passages, the most for this query. Send fewer, or lower max_tokens_per_doc.`;
        throw badRequest("invalid_value", message, "documents");
      }
      const fits = text.length <= Math.min(room, most ?? room);
      const whole = fits ? await pairing.wholePrompt?.(document) : undefined;
      if (whole && whole.length <= sizeOf(pairing.frame) + room) return [whole];
      return pairs.map((pair) => this.#framed(pairing.frame, pair, `documents[${index}]`));
    });
    return prompts.map((own) => own.map((prompt) => this.#withoutPadding(prompt)));
  }

  async #sideBySide(query: string, instruction: string): Promise<Pairing> {
    if (instruction) throw noPlaceForInstruction();
    return {
      frame: this.#pairFrame,
      query: await this.#tokenize(this.session.embeddingRules.defaultPrompt + query),
      tokensOf: (document, limit) => this.#tokenize(document, { limit }),
    };
  }

  async #inTemplate(template: RerankTemplate, query: string, instruction: string): Promise<Pairing> {
    this.#controls ??= new ControlTokens(this.session.vocabulary.specialTokens);
    const controls = this.#controls;
    const tokenize = (segments: Segment[], continues = false) =>
      this.session.tokenize(controls.split(segments), { limit: this.context, continues });
    const { before, after, hasInstruction, placed } = layOut(
      template,
      this.#enough(query),
      this.#enough(instruction || this.session.embeddingRules.defaultPrompt),
    );
    if (instruction && !hasInstruction) throw noPlaceForInstruction();
    const frame = {
      opening: [...(await tokenize(before))],
      between: [],
      closing: [...(await tokenize(after, true))],
    };
    if (sizeOf(frame) >= this.context) {
      const problem = `The query in its template has at least ${sizeOf(frame)}, which leaves none for a document.`;
      throw contextExceeded(this.context, `${problem} Shorten it, or raise --context.`, "query");
    }
    return {
      frame,
      query: new Int32Array(),
      tokensOf: (document, limit) => this.#tokenize(placed(document), { limit, continues: true }),
      wholePrompt: (document) => tokenize([...before, { value: placed(document) }, ...after]),
    };
  }

  /** Without the model's opening and closing tokens, where the list has them. */
  #unframed(tokens: TokenId[]): TokenId[] {
    const { opening, closing } = this.#inputFrame;
    return tokens.slice(tokens[0] === opening[0] ? 1 : 0, tokens.at(-1) === closing[0] ? -1 : undefined);
  }

  /** A decoder's score does not depend on later tokens, so a prompt ends at the token that is scored. */
  #withoutPadding(prompt: Int32Array): Int32Array {
    const last = prompt.findLastIndex((token) => token !== this.session.embeddingRules.paddingToken);
    return prompt.subarray(0, Math.max(last, 0) + 1);
  }

  /** For the texts' own tokens. */
  #room(truncation: Truncation, frame: PairFrame): number {
    const most = truncation == null || truncation < 0 ? this.context : Math.min(truncation, this.context);
    if (most > sizeOf(frame)) return most - sizeOf(frame);
    const uncut = this.#template ? "the query and its template" : "the model's own control tokens";
    const message = `truncate_prompt_tokens is ${truncation}, but ${uncut} take ${sizeOf(frame)}.`;
    throw badRequest("invalid_value", message, "truncate_prompt_tokens");
  }

  /** As much of a text as gives over `limit` tokens. BPE is slow on a long run of one character. */
  #enough(text: string, limit = this.context): string {
    const { facts, vocabulary } = this.session;
    // An encoder's tokenizer may drop any amount of whitespace.
    return facts.encoder ? text : text.slice(0, (limit + 2) * vocabulary.longestBytes);
  }

  /** It stops soon after `limit` tokens. */
  #tokenize(text: string, { limit = this.context, continues = false } = {}): Promise<Int32Array> {
    return this.session.tokenize([this.#enough(text, limit)], { limit, continues });
  }

  #framed(
    { opening, between, closing }: PairFrame,
    [first = [], second]: Iterable<TokenId>[],
    param: string,
  ): Int32Array {
    const prompt = Int32Array.from([...opening, ...first, ...between, ...(second ?? []), ...closing]);
    if (prompt.length === 0) throw badRequest("empty_prompt", `${param} has no tokens.`, param);
    if (prompt.length <= this.context) return prompt;
    const problem = `${param} has at least ${prompt.length}${second ? " with the query" : ""}.`;
    const fix = `Shorten it, or set ${second ? "max_tokens_per_doc, or " : ""}truncate_prompt_tokens to -1.`;
    throw contextExceeded(this.context, `${problem} ${fix}`, param);
  }
}
