// Finds the control tokens that a text spells, and keeps users' text from spelling any.

import type { TokenId } from "../addon/wire.js";
import type { SpecialToken } from "../engine/vocabulary.js";
import { orderedObject } from "../protocol/json.js";
import { isRecord } from "../protocol/request-check.js";
import type { Segment } from "../protocol/variables.js";

/** Runs of plain text, and the control tokens between them. */
export type Parts = (string | TokenId)[];

/** A noncharacter: Unicode reserves these for a program's own use, so no token has one. */
const WEDGE = "\ufdd0";

/** Another noncharacter. The tokenizer is given the text on each side of it apart, so no token spans it. */
const SEAM = "\ufdd2";

/** Of a vocabulary's markers, those that set off thinking, calls and results. The rest are such things as HTML's tags. */
export const markupOf = (markers: string[]) =>
  markers.filter((marker) => /^[<[].*(think|tool|arg_|param|function)/i.test(marker));

/** What control tokens are wrapped in, as opposed to their names. */
const BRACKETS = /[^\p{L}\p{N}\s_./-]/gu;

/** Matches the longest of the texts that start at one place. */
function anyOf(texts: Iterable<string>): RegExp {
  const longestFirst = [...new Set(texts)].sort((a, b) => b.length - a.length);
  const escaped = longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(escaped.join("|") || "(?!)", "g");
}

export class ControlTokens {
  readonly #bySpelling: Map<string, SpecialToken>;
  readonly #spellings: RegExp;
  readonly #brackets: RegExp;
  readonly #names: Set<string>;
  readonly #markup: RegExp;

  /** `markup` has the added tokens, such as <think>, that are not control tokens and yet have a meaning to the model. */
  constructor(tokens: readonly SpecialToken[], markup: readonly string[] = []) {
    const texts = tokens.map(({ text }) => text);
    this.#bySpelling = new Map(tokens.map((special) => [special.text, special]));
    this.#spellings = anyOf(texts);
    this.#brackets = anyOf(texts.flatMap((text) => text.match(BRACKETS) ?? []));
    this.#names = new Set(texts.map((text) => text.replace(BRACKETS, "")).filter(Boolean));
    this.#markup = anyOf(markup);
  }

  /** The text, marked so that `split` cuts each tag of markup after its bracket. The tag is then tokenized as words. */
  breakMarkup(text: string): string {
    return text.replace(this.#markup, (tag) => tag.replace(/^.\/?/, `$&${SEAM}`));
  }

  /** A variable's value is plain text: it spells no token, and no part of one. */
  split(source: string | Iterable<Segment>): Parts {
    const parts: Parts = [];
    let run = "";
    let previous: SpecialToken | undefined;
    const endRun = (next?: SpecialToken) => {
      if (previous?.stripsRight) run = run.trimStart();
      if (next?.stripsLeft) run = run.trimEnd();
      for (const text of run.split(SEAM)) if (text !== "") parts.push(text);
      if (next) parts.push(next.token);
      [run, previous] = ["", next];
    };
    for (const segment of typeof source === "string" ? [source] : source) {
      if (typeof segment !== "string") {
        run += this.breakMarkup(segment.value);
        continue;
      }
      let from = 0;
      for (const { 0: spelling, index } of segment.matchAll(this.#spellings)) {
        run += segment.slice(from, index);
        endRun(this.#bySpelling.get(spelling));
        from = index + spelling.length;
      }
      run += segment.slice(from);
    }
    endRun();
    return parts;
  }

  /**
   * Wedges apart all that could become a control token, in every string and key of a JSON value. Breaking
   * whole spellings is not enough: templates join strings, cut words out of them, and put them in brackets.
   * Gives the very same value if it needed nothing.
   */
  defuse<T>(value: T): T {
    if (typeof value === "string") return this.#defuseText(value) as T;
    if (!Array.isArray(value) && !isRecord(value)) return value;
    const before = Object.entries(value);
    const after = before.map(([key, child]) => [this.#defuseText(key), this.defuse(child)] as const);
    if (after.every(([key, child], at) => key === before[at]?.[0] && child === before[at]?.[1])) return value;
    return (Array.isArray(value) ? after.map(([, child]) => child) : orderedObject(after)) as T;
  }

  /** Splits a text that was made from defused values, and gives those their own spelling back. */
  splitDefused(text: string): Parts {
    return this.split(text).map((part) => (typeof part === "string" ? part.replaceAll(WEDGE, "") : part));
  }

  #defuseText(text: string): string {
    const wedged = text
      .replace(this.#spellings, (spelling) => [...spelling].join(WEDGE))
      .replace(this.#brackets, `${WEDGE}$&${WEDGE}`);
    return this.#names.has(text.trim()) ? wedged.replace(/\S/, `${WEDGE}$&`) : wedged;
  }
}
