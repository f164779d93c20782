// A copy of the model's token table, so that replies are put into words outside the engine.
import { typedArray } from "../addon/channel.js";
import type { TokenId } from "../addon/wire.js";

// TokenKind in native/core/vocabulary.h.
const MARKER = 1;
const CONTROL = 2;
const END = 3;

export interface SpecialToken {
  text: string;
  token: TokenId;
  /** The tokenizer drops whitespace on that side of the token. */
  stripsLeft: boolean;
  stripsRight: boolean;
}

export interface VocabularyTable {
  bytes: Uint8Array;
  offsets: Uint8Array;
  kinds: Uint8Array;
  special: Omit<SpecialToken, "text">[];
}

const NOTHING = new Uint8Array();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class Vocabulary {
  readonly size: number;
  /** No token spells more than this. */
  readonly longestBytes: number;
  /** The control tokens that text can spell, and that users' text therefore must not. */
  readonly specialTokens: SpecialToken[];
  /** Those that end generation. */
  readonly endTokens: TokenId[] = [];
  /** The spellings of added tokens that are not control tokens, such as <think>. The tokenizer finds them in any text. */
  readonly markers: string[] = [];
  readonly #bytes: Uint8Array;
  readonly #offsets: Uint32Array;
  readonly #kinds: Uint8Array;

  constructor(table: VocabularyTable) {
    this.#bytes = table.bytes;
    this.#offsets = typedArray(Uint32Array, table.offsets);
    this.#kinds = table.kinds;
    this.size = table.kinds.length;
    this.longestBytes = table.kinds.reduce((most, _kind, token) => Math.max(most, this.#lengthOf(token)), 1);
    for (const [token, kind] of table.kinds.entries()) {
      if (kind === END) this.endTokens.push(token);
      if (kind === MARKER) this.markers.push(this.name(token));
    }
    this.specialTokens = table.special
      .map((special) => ({ ...special, text: this.name(special.token) }))
      .filter(({ text }) => text !== "");
  }

  /** What the token adds to generated text: nothing for a control token, and perhaps part of a character. */
  piece(token: TokenId): Uint8Array {
    return this.isControl(token) ? NOTHING : this.#spelling(token);
  }

  /** The token as a person would read it. */
  name(token: TokenId): string {
    return decoder.decode(this.#spelling(token));
  }

  /** The text of a run of tokens, with control tokens spelled out. */
  spell(tokens: readonly TokenId[]): string {
    const text = new Uint8Array(this.spelledBytes(tokens));
    let at = 0;
    for (const token of tokens) {
      const spelling = this.#spelling(token);
      text.set(spelling, at);
      at += spelling.length;
    }
    return decoder.decode(text);
  }

  /** The length of that text in UTF-8, without making it. */
  spelledBytes(tokens: readonly TokenId[]): number {
    return tokens.reduce((sum, token) => sum + this.#lengthOf(token), 0);
  }

  isControl(token: TokenId): boolean {
    return (this.#kinds[token] ?? CONTROL) >= CONTROL;
  }

  isEnd(token: TokenId): boolean {
    return this.#kinds[token] === END;
  }

  #lengthOf(token: TokenId): number {
    return Math.max(0, (this.#offsets[token + 1] ?? 0) - (this.#offsets[token] ?? 0));
  }

  #spelling(token: TokenId): Uint8Array {
    return this.#bytes.subarray(this.#offsets[token] ?? 0, this.#offsets[token + 1] ?? 0);
  }
}
