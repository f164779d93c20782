// The strings of a shape: their lengths, patterns and formats.
import { quote } from "../protocol/request-check.js";
import { accepts, automatonTerm, type State } from "./automaton.js";
import { ANY_CHAR, type CharSet } from "./char-set.js";
import { ANYTHING, all, type Condition, read, solve } from "./condition.js";
import { FORMAT_PATTERNS, OPEN_FORMATS } from "./formats.js";
import { Patterns } from "./pattern.js";
import { type Budget, unsupported } from "./refusals.js";
import { given, largest, pathOf, type Shape, smallest } from "./shape.js";
import type { Spelling } from "./spelling.js";
import { call, repeat, type Term } from "./term.js";

export function remembered<K, V>(known: Map<K, V>, key: K, make: () => V): V {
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
    if (given(shape, "pattern").length > 0) return patterns;
    throw unsupported(`${path}.format`, `: ${quote(format)} is not a known format. Give a pattern for it.`);
  });
}

/** Patterns for host and user names open with a bound on their length, which would multiply their states. */
const LENGTH_AHEAD = /^\^\(\?=\.\{(\d+),(\d+)\}(?:\\\.\?)?\$\)/;

/** The strings of one request. Equal ones share their automaton and their rules. */
export class Strings {
  readonly patterns: Patterns;
  readonly #automata = new Map<string, State>();
  readonly #spellings = new Map<Spelling, Map<string, Term>>();

  constructor(private readonly budget: Budget) {
    this.patterns = new Patterns(budget);
  }

  matches(source: string, text: string, path: string): boolean {
    this.budget.spend(1 + 4 * text.length, path);
    const make = () => solve(this.patterns.condition(source, path), this.budget, path);
    return accepts(remembered(this.#automata, source, make), text);
  }

  admits(shape: Shape, text: string): boolean {
    this.budget.spend(text.length / 8, pathOf(shape, "pattern"));
    const { length } = [...text];
    if (length < largest(shape, "minLength") || length > smallest(shape, "maxLength")) return false;
    return patternsOf(shape).every(({ source, path }) => this.matches(source, text, path));
  }

  /** The characters of the shape's strings that also meet `further`, without quotes. Its key names it. */
  term(shape: Shape, spelling: Spelling, further?: { condition: Condition; key: string }): Term {
    const path = pathOf(shape, "pattern");
    const terms = remembered(this.#spellings, spelling, () => new Map<string, Term>());
    const spell = (chars: CharSet) =>
      remembered(terms, chars.join(), () => {
        this.budget.spend(20 * chars.length, path);
        const term = spelling(chars);
        return chars.length === 2 && (chars[1] as number) <= 0x80 ? term : call(() => term);
      });
    const [least, most] = [largest(shape, "minLength"), smallest(shape, "maxLength")];
    const patterns = patternsOf(shape);
    if (patterns.length === 0 && !further) {
      return remembered(terms, `${least} to ${most}`, () => repeat(spell(ANY_CHAR), least, most));
    }

    const make = () => {
      // A count can tell whether the end is still in reach, but not whether a text can get long enough.
      this.budget.spend(least, pathOf(shape, "minLength"));
      let longEnough = ANYTHING;
      for (let count = 0; count < least; count++) longEnough = read(ANY_CHAR, longEnough);
      const conditions = patterns.map((pattern) =>
        this.patterns.condition(
          pattern.source.replace(LENGTH_AHEAD, (_, from) => `^(?=.{${from},}$)`),
          pattern.path,
        ),
      );
      const bounds = patterns.map(({ source }) => Number(LENGTH_AHEAD.exec(source)?.[2] ?? most));
      const automaton = solve(
        all([...conditions, longEnough, further?.condition ?? ANYTHING]),
        this.budget,
        path,
      );
      return automatonTerm(
        automaton,
        spell,
        bounds.reduce((a, b) => Math.min(a, b), most),
      );
    };
    const key = JSON.stringify([least, most, patterns.map(({ source }) => source), further?.key]);
    return remembered(terms, key, make);
  }
}
