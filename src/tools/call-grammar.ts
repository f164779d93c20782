// The grammar of a reply that may think first and may call tools, in the model's own formats.
import {
  call,
  choice,
  controlToken,
  EMPTY,
  NEVER,
  optional,
  repeat,
  sequence,
  type Term,
  text,
} from "../grammar/term.js";
import type { CallMarkup } from "./call-format.js";
import { isByte, type SymbolTerms } from "./symbols.js";
import { ANY_TEXT, scanFor } from "./text-scan.js";
import type { Thinking } from "./thinking-format.js";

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
  return scanFor(symbols, trigger, calls, EMPTY, bare);
}

/** Free thinking, and then `answer`. Unless the prompt has opened it, the thinking may be left out. */
export function afterThinking(
  symbols: SymbolTerms,
  { open, close, answerLead, isOpen }: Thinking,
  answer: Term,
): Term {
  const once = call(() => answer);
  const gap = repeat(choice([text("\n"), text(" ")]), 0, 2);
  const thought = scanFor(symbols, close, sequence(gap, once), NEVER);
  return isOpen
    ? thought
    : choice([sequence(symbols.term(open), thought), sequence(symbols.term(answerLead), once)]);
}
