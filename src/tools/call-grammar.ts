// The grammar of a reply that may call tools, in the model's own format.
import { type CharSet, range, rangesOf, subtract } from "../grammar/char-set.js";
import {
  byte,
  call,
  choice,
  controlToken,
  EMPTY,
  jump,
  optional,
  type Rule,
  repeat,
  sequence,
  type Term,
  text,
} from "../grammar/term.js";
import type { CallMarkup } from "./call-format.js";
import { isByte, overlap } from "./symbols.js";

const ANY_BYTE = range(0, 0xff);
const ANY_TEXT = repeat(byte(0, 0xff));

const oneOfBytes = (bytes: CharSet) => choice(rangesOf(bytes).map(([low, high]) => byte(low, high)));

/** One call or more, from just after the trigger. `tools` holds the arguments of each name. */
export function callsTerm(format: CallMarkup, tools: Map<string, Term>, parallel: boolean): Term {
  const { symbols, opening, trigger, afterName, between, closing } = format;
  const each = [...tools].map(([name, args]) => sequence(text(name), symbols.term(afterName), args));
  const one = call(() => choice(each));
  const more = parallel && between !== null ? repeat(sequence(symbols.term(between), one)) : EMPTY;
  return call(() => sequence(symbols.term(opening.slice(trigger.length)), one, more, symbols.term(closing)));
}

/** A reply of nothing but `calls`. The parser skips `lead`, as it does any token outside the format. */
export function wholeCalls({ symbols, trigger, lead }: CallMarkup, calls: Term): Term {
  return sequence(lead === null ? EMPTY : optional(controlToken(lead)), symbols.term(trigger), calls);
}

/** Any text. If it comes to the trigger, `calls` must follow. */
export function textOrCalls({ symbols, trigger, bare }: CallMarkup, calls: Term): Term {
  if (!isByte(trigger)) return sequence(ANY_TEXT, optional(sequence(symbols.term(trigger), calls)));

  const notable = [...new Set(trigger)];
  const others = oneOfBytes(notable.map((symbol) => range(symbol.charCodeAt(0))).reduce(subtract, ANY_BYTE));
  const plainText: Rule = () => ANY_TEXT;
  // The Knuth-Morris-Pratt automaton: one rule for each length of the trigger that the text so far ends with.
  const rules: Rule[] = Array.from(trigger, (expected, matched) => () => {
    const after = (symbol: string) => {
      if (bare && symbol !== expected) return jump(plainText);
      const next = rules[overlap(trigger.slice(0, matched) + symbol, trigger)];
      return next ? jump(next) : calls;
    };
    const restarts = notable.map((symbol) => sequence(symbols.term(symbol), after(symbol)));
    return choice([sequence(others, bare ? jump(plainText) : jump(rules[0] as Rule)), ...restarts, EMPTY]);
  });
  return call(rules[0] as Rule);
}
