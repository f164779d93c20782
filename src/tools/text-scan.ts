// The grammar of free text that runs up to a marker.
import { type CharSet, range, rangesOf, subtract } from "../grammar/char-set.js";
import { byte, call, choice, jump, type Rule, repeat, sequence, type Term } from "../grammar/term.js";
import { overlap, type SymbolTerms } from "./symbols.js";

const ANY_BYTE = range(0, 0xff);
export const ANY_TEXT = repeat(byte(0, 0xff));

const oneOfBytes = (bytes: CharSet) => choice(rangesOf(bytes).map(([low, high]) => byte(low, high)));

/**
 * Any text, and `rest` once that has come to `marker`. `end` is EMPTY if the text may end without one. With `onlyAtStart`,
 * a marker that comes later is text too.
 */
export function scanFor(
  symbols: SymbolTerms,
  marker: string,
  rest: Term,
  end: Term,
  onlyAtStart = false,
): Term {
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
