// Text and control tokens in one string, so that a call's markup can be searched for like any other text.
// A character below 256 is a byte of UTF-8. One above stands for a control token, which no text can spell.
import type { TokenId } from "../addon/wire.js";
import type { Vocabulary } from "../engine/vocabulary.js";
import { byte, bytesOf, choice, controlToken, sequence, type Term } from "../grammar/term.js";

const FIRST_CONTROL = 0x100;

/** Stands for any letter or digit of a call's id, in formats where the model writes one. */
export const ID_SYMBOL = "\uffff";
const ID_TERM = choice([byte(0x30, 0x39), byte(0x41, 0x5a), byte(0x61, 0x7a)]);

export const isByte = (symbol: string) => symbol.charCodeAt(0) < FIRST_CONTROL;
export const textOf = (bytes: string) => Buffer.from(bytes, "latin1").toString();

/** What a grammar needs of the symbols. It is made from plain data, so that a side thread can have one. */
export class SymbolTerms {
  constructor(readonly controls: TokenId[] = []) {}

  term(symbols: string): Term {
    const terms = symbols.split("").map((symbol) => {
      if (symbol === ID_SYMBOL) return ID_TERM;
      return isByte(symbol) ? byte(symbol.charCodeAt(0)) : controlToken(this.tokenOf(symbol));
    });
    return sequence(...terms);
  }

  /** As a prompt has them: runs of text, and control tokens. */
  partsOf(symbols: string): (string | TokenId)[] {
    const runs = symbols.match(/[\u0100-\uffff]|[^\u0100-\uffff]+/g) ?? [];
    return runs.map((run) => (isByte(run) ? textOf(run) : this.tokenOf(run)));
  }

  tokenOf(symbol: string): TokenId {
    return this.controls[symbol.charCodeAt(0) - FIRST_CONTROL] ?? -1;
  }
}

/** The control tokens that one template writes. */
export class Symbols extends SymbolTerms {
  constructor(readonly vocabulary: Vocabulary) {
    super();
  }

  /** Reads a rendered chat, in which control tokens are spelled out. */
  encode(rendered: string): string {
    const longestFirst = this.vocabulary.specialTokens
      .filter(({ text, token }) => this.vocabulary.isControl(token) && rendered.includes(text))
      .sort((a, b) => b.text.length - a.text.length);
    return longestFirst.reduce((symbols, { text, token }) => {
      if (!this.controls.includes(token)) this.controls.push(token);
      return symbols.replaceAll(bytesOf(text), this.ofControl(token));
    }, bytesOf(rendered));
  }

  /** Empty for a token that the template does not write. */
  ofControl(token: TokenId): string {
    const index = this.controls.indexOf(token);
    return index < 0 ? "" : String.fromCharCode(FIRST_CONTROL + index);
  }

  /** Where the first token that ends a turn is, or -1. */
  endOfTurn(symbols: string): number {
    return symbols.split("").findIndex((symbol) => this.vocabulary.isEnd(this.tokenOf(symbol)));
  }
}

/** The bytes that `symbols` starts with. */
export function leadingBytes(symbols: string): string {
  const end = symbols.split("").findIndex((symbol) => !isByte(symbol));
  return end < 0 ? symbols : symbols.slice(0, end);
}

/** The length of the longest suffix of `symbols` that is a prefix of `marker`. */
export function overlap(symbols: string, marker: string): number {
  let length = Math.min(symbols.length, marker.length);
  while (!symbols.endsWith(marker.slice(0, length))) length--;
  return length;
}
