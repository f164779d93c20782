// The grammar of a reply that may think first and may call tools, in the model's own formats.
import { type CharSet, range, rangesOf, subtract } from "../grammar/char-set.js";
import {
  byte,
  call,
  choice,
  controlToken,
  EMPTY,
  jump,
  NEVER,
  optional,
  type Rule,
  repeat,
  sequence,
  type Term,
  text,
} from "../grammar/term.js";
import type { CallMarkup } from "./call-format.js";
import { isByte, overlap, type SymbolTerms } from "./symbols.js";
import type { HarmonyMarks, Thinking } from "./thinking-format.js";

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

/**
 * Any text, and `rest` once that has come to `marker`. `end` is EMPTY if the text may end without one. With `onlyAtStart`,
 * a marker that comes later is text too.
 */
function scanFor(symbols: SymbolTerms, marker: string, rest: Term, end: Term, onlyAtStart = false): Term {
  const notable = [...new Set(marker)];
  const others = oneOfBytes(notable.map((symbol) => range(symbol.charCodeAt(0))).reduce(subtract, ANY_BYTE));
  const plainText: Rule = () => ANY_TEXT;
  // The Knuth-Morris-Pratt automaton: one rule for each length of the marker that the text so far ends with.
  const rules: Rule[] = Array.from(marker, (expected, matched) => () => {
    const after = (symbol: string) => {
      if (onlyAtStart && symbol !== expected) return jump(plainText);
      const next = rules[overlap(marker.slice(0, matched) + symbol, marker)];
      return next ? jump(next) : rest;
    };
    const restarts = notable.map((symbol) => sequence(symbols.term(symbol), after(symbol)));
    return choice([sequence(others, jump(onlyAtStart ? plainText : (rules[0] as Rule))), ...restarts, end]);
  });
  return call(rules[0] as Rule);
}

/** Any text. If it comes to the trigger, `calls` must follow. */
export function textOrCalls({ symbols, trigger, bare }: CallMarkup, calls: Term): Term {
  if (!isByte(trigger)) return sequence(ANY_TEXT, optional(sequence(symbols.term(trigger), calls)));
  return scanFor(symbols, trigger, calls, EMPTY, bare);
}

/** The header of Harmony's final message. It may name what the answer is written in, as in `final <|constrain|>json`. */
function finalHeader(symbols: SymbolTerms, { final, constrain, message }: HarmonyMarks): Term {
  const language = repeat(choice([byte(0x41, 0x5a), byte(0x61, 0x7a), text("_")]), 1, 16);
  const marked = sequence(optional(text(" ")), symbols.term(constrain));
  const constraint = sequence(choice([marked, text(" ")]), language);
  return sequence(symbols.term(final), optional(constraint), symbols.term(message));
}

/** Free thinking, and then `answer`. Unless the prompt has opened it, the thinking may be left out. */
export function afterThinking(
  symbols: SymbolTerms,
  { open, close, answerLead, harmony, isOpen }: Thinking,
  answer: Term,
): Term {
  const once = call(() => answer);
  const gap = repeat(choice([text("\n"), text(" ")]), 0, 2);
  const lead = harmony ? finalHeader(symbols, harmony) : symbols.term(answerLead);
  const thought = harmony
    ? scanFor(symbols, harmony.end, sequence(symbols.term(harmony.nextHeader), lead, gap, once), NEVER)
    : scanFor(symbols, close, sequence(gap, once), NEVER);
  return isOpen ? thought : choice([sequence(symbols.term(open), thought), sequence(lead, once)]);
}
