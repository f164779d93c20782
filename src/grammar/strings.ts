// The strings of a shape: their lengths, patterns and formats.
import { quote } from "../protocol/request-check.js";
import { accepts, automatonTerm, type State } from "./automaton.js";
import type { CharEncoder } from "./char-encoding.js";
import { ANY_CHAR, type CharSet } from "./char-set.js";
import { ANYTHING, all, type Condition, read, toAutomaton } from "./condition.js";
import { FORMAT_PATTERNS, OPEN_FORMATS } from "./formats.js";
import { Patterns } from "./pattern.js";
import { type Budget, unsupported } from "./refusals.js";
import { keywordValues, largest, pathOf, type Shape, smallest } from "./shape.js";
import { call, repeat, type Term } from "./term.js";

export function memoize<K, V>(known: Map<K, V>, key: K, make: () => V): V {
  if (!known.has(key)) known.set(key, make());
  return known.get(key) as V;
}

function patternsOf(shape: Shape): { source: string; path: string }[] {
  return shape.parts.flatMap(({ pattern, format, path }) => {
    const patterns = pattern === undefined ? [] : [{ source: pattern, path: `${path}.pattern` }];
    if (format === undefined || OPEN_FORMATS.has(format)) return patterns;
    const source = FORMAT_PATTERNS.get(format);
    if (source) return [...patterns, { source, path: `${path}.format` }];
    // Zod gives its own formats a name, and a pattern that says what the name means.
    if (keywordValues(shape, "pattern").length > 0) return patterns;
    throw unsupported(`${path}.format`, `: ${quote(format)} is not a known format. Give a pattern for it.`);
  });
}

/** Patterns for host and user names open with a bound on their length, which would multiply their states. */
const LENGTH_AHEAD = /^\^\(\?=\.\{(\d+),(\d+)\}(?:\\\.\?)?\$\)/;

/** The strings of one request. Equal ones share their automaton and their rules. */
export class Strings {
  readonly patterns: Patterns;
  readonly #automata = new Map<string, State>();
  readonly #termsByEncoder = new Map<CharEncoder, Map<string, Term>>();

  constructor(private readonly budget: Budget) {
    this.patterns = new Patterns(budget);
  }

  matches(source: string, text: string, path: string): boolean {
    this.budget.spend(1 + 4 * text.length, path);
    const make = () => toAutomaton(this.patterns.condition(source, path), this.budget, path);
    return accepts(memoize(this.#automata, source, make), text);
  }

  admits(shape: Shape, text: string): boolean {
    this.budget.spend(text.length / 8, pathOf(shape, "pattern"));
    const { length } = [...text];
    if (length < largest(shape, "minLength") || length > smallest(shape, "maxLength")) return false;
    return patternsOf(shape).every(({ source, path }) => this.matches(source, text, path));
  }

  /** The shape's strings, without quotes. They must also meet `extra`, whose key identifies it in the cache. */
  term(shape: Shape, encoder: CharEncoder, extra?: { condition: Condition; key: string }): Term {
    const path = pathOf(shape, "pattern");
    const terms = memoize(this.#termsByEncoder, encoder, () => new Map<string, Term>());
    const encode = (chars: CharSet) =>
      memoize(terms, chars.join(), () => {
        this.budget.spend(20 * chars.length, path);
        const term = encoder(chars);
        return chars.length === 2 && (chars[1] as number) <= 0x80 ? term : call(() => term);
      });
    const min = largest(shape, "minLength");
    const max = smallest(shape, "maxLength");
    const patterns = patternsOf(shape);
    if (patterns.length === 0 && !extra) {
      return memoize(terms, `${min} to ${max}`, () => repeat(encode(ANY_CHAR), min, max));
    }

    const make = () => {
      // The matcher's counter enforces maxLength. It cannot tell whether a text can still get long enough, so
      // minLength goes into the DFA.
      this.budget.spend(min, pathOf(shape, "minLength"));
      let longEnough = ANYTHING;
      for (let count = 0; count < min; count++) longEnough = read(ANY_CHAR, longEnough);
      const conditions = patterns.map((pattern) =>
        this.patterns.condition(
          pattern.source.replace(LENGTH_AHEAD, (_, from) => `^(?=.{${from},}$)`),
          pattern.path,
        ),
      );
      const bounds = patterns.map(({ source }) => Number(LENGTH_AHEAD.exec(source)?.[2] ?? max));
      const automaton = toAutomaton(
        all([...conditions, longEnough, extra?.condition ?? ANYTHING]),
        this.budget,
        path,
      );
      return automatonTerm(
        automaton,
        encode,
        bounds.reduce((a, b) => Math.min(a, b), max),
      );
    };
    const key = JSON.stringify([min, max, patterns.map(({ source }) => source), extra?.key]);
    return memoize(terms, key, make);
  }
}
