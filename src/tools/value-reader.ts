// Turns one value in any notation (see grammar/notation.ts) into JSON, as its symbols arrive. JSON itself comes out
// unchanged. The grammar has enforced the notation, so there are no errors.
import { PYTHON_WORDS } from "../grammar/notation.js";

const JSON_WORDS = new Map(Array.from(PYTHON_WORDS, ([value, word]) => [word, String(value)]));
const WORD_SYMBOL = /[\w.+-]/;

/** Of a number, a boolean or null. */
export const wordInJson = (word: string) => JSON_WORDS.get(word) ?? word;

const escaped = (symbol: string) => JSON.stringify(symbol).slice(1, -1);

export class ValueReader {
  isDone = false;
  /** The brackets that are open. */
  readonly #open: string[] = [];
  /** The symbol that will end the string that is being read. For a bare key it is the colon. */
  #closingQuote = "";
  #afterBackslash = false;
  #expectsKey = false;
  #word = "";

  /** `quoteMark` is the symbol of the notation's `quoteToken`, or empty. */
  constructor(private readonly quoteMark: string) {}

  /** The JSON, in bytes, for the first `length` symbols. That is all of them, unless the value ends sooner. */
  read(symbols: string): { json: string; length: number } {
    let json = "";
    let length = 0;
    for (; length < symbols.length && !this.isDone; length++) {
      const symbol = symbols.charAt(length);
      if (this.#word !== "" && !WORD_SYMBOL.test(symbol)) {
        json += wordInJson(this.#word);
        this.#word = "";
        this.#endValue();
        if (this.isDone) break;
      }
      json += this.#closingQuote ? this.#inString(symbol) : this.#outsideStrings(symbol);
    }
    return { json, length };
  }

  #endValue(): void {
    this.isDone = this.#open.length === 0;
  }

  #outsideStrings(symbol: string): string {
    const startsBareKey =
      this.#expectsKey && this.quoteMark !== "" && symbol !== this.quoteMark && symbol !== "}";
    this.#expectsKey = symbol === "{" || (symbol === "," && this.#open.at(-1) === "{");
    if (startsBareKey) {
      this.#closingQuote = ":";
      return `"${this.#inString(symbol)}`;
    }
    if (symbol === '"' || symbol === "'" || symbol === this.quoteMark) {
      this.#closingQuote = symbol;
      return '"';
    }
    if (WORD_SYMBOL.test(symbol)) {
      this.#word += symbol;
      return "";
    }
    if (symbol === "{" || symbol === "[") this.#open.push(symbol);
    if (symbol === "}" || symbol === "]") {
      this.#open.pop();
      this.#endValue();
    }
    return symbol;
  }

  #inString(symbol: string): string {
    if (this.#afterBackslash) {
      this.#afterBackslash = false;
      return symbol === "'" ? symbol : `\\${symbol}`;
    }
    if (symbol === this.#closingQuote) {
      this.#closingQuote = "";
      this.#endValue();
      return symbol === ":" ? '":' : '"';
    }
    this.#afterBackslash = symbol === "\\" && this.quoteMark === "";
    return this.#afterBackslash ? "" : escaped(symbol);
  }
}
