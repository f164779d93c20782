// Turns a set of characters into a grammar of bytes: plain UTF-8, or the escapes of a quoted string.
import { type CharSet, charsIn, has, intersect, range, rangesOf, subtract, union } from "./char-set.js";
import { byte, choice, sequence, type Term, text } from "./term.js";

export type CharEncoder = (chars: CharSet) => Term;

/** The bytes for the digits from `low` to `high`, in a place that has `placesAfter` more to its right. */
type Digits = (low: number, high: number, placesAfter: number) => Term;

/**
 * The numbers in `set`, written with `placesAfter + 1` digits of `bits` each. Ranges are split by their leading
 * digit, as RE2 does for UTF-8, so no two branches start alike.
 */
function encodeRanges(set: CharSet, placesAfter: number, bits: number, digits: Digits): Term {
  if (placesAfter === 0) return choice(rangesOf(set).map(([low, high]) => digits(low, high, 0)));
  const unit = 2 ** (bits * placesAfter);
  const branches: Term[] = [];
  for (let left = set; left.length > 0; ) {
    const [start = 0, end = 0] = left;
    const low = Math.floor(start / unit);
    const high = start % unit === 0 ? Math.max(low, Math.floor(end / unit) - 1) : low;
    const rest = intersect(left, [low * unit, (low + 1) * unit]).map((edge) => edge - low * unit);
    branches.push(
      sequence(digits(low, high, placesAfter), encodeRanges(rest, placesAfter - 1, bits, digits)),
    );
    left = subtract(left, [0, (high + 1) * unit]);
  }
  return choice(branches);
}

const ASTRAL = range(0x10000, 0x10ffff);
const UTF8_FORMS = [
  { lead: 0, chars: range(0, 0x7f) },
  { lead: 0xc0, chars: range(0x80, 0x7ff) },
  { lead: 0xe0, chars: range(0x800, 0xffff) },
  { lead: 0xf0, chars: ASTRAL },
];

export function inUtf8(chars: CharSet): Term {
  const forms = UTF8_FORMS.flatMap((form, following) => {
    const part = intersect(chars, form.chars);
    const digits: Digits = (low, high, placesAfter) => {
      const mark = placesAfter === following ? form.lead : 0x80;
      return byte(mark + low, mark + high);
    };
    return part.length > 0 ? [encodeRanges(part, following, 6, digits)] : [];
  });
  return choice(forms);
}

function hexDigits(low: number, high: number): Term {
  const letters = (a: number) => byte(a + Math.max(low, 10) - 10, a + high - 10);
  const decimal = low < 10 ? [byte(0x30 + low, 0x30 + Math.min(high, 9))] : [];
  return choice(high < 10 ? decimal : [...decimal, letters(0x61), letters(0x41)]);
}

const hex = (units: CharSet) => encodeRanges(units, 3, 4, hexDigits);

const SHORT_ESCAPES = Object.entries({ "\\": "\\", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" });
const HAVE_SHORT_ESCAPES = charsIn(SHORT_ESCAPES.map(([, char]) => char).join(""));
const HEX_ESCAPED = subtract([0, 0x20, 0x80, 0x10000], HAVE_SHORT_ESCAPES);

/** Many models write "é" as \u00e9. So the escape is allowed as well as the plain character. */
function inQuotes(quote: string, unescaped: CharSet, chars: CharSet): Term {
  const escapes = [[quote, quote] as const, ...SHORT_ESCAPES]
    .filter(([, char]) => has(chars, char.charCodeAt(0)))
    .map(([name]) => text(name));
  const units = intersect(chars, HEX_ESCAPED);
  if (units.length > 0) escapes.push(sequence(text("u"), hex(units)));
  if (subtract(ASTRAL, chars).length === 0) {
    escapes.push(sequence(text("u"), hex(range(0xd800, 0xdbff)), text("\\u"), hex(range(0xdc00, 0xdfff))));
  }
  const mustEscape = subtract(union(range(0, 0x1f), charsIn(`${quote}\\`)), unescaped);
  const plain = inUtf8(subtract(chars, mustEscape));
  return escapes.length > 0 ? choice([plain, sequence(text("\\"), choice(escapes))]) : plain;
}

export const inJsonString: CharEncoder = (chars) => inQuotes('"', [], chars);

/** LFM2.5's template leaves line breaks and tabs as they are, so its model may too. */
export const inSingleQuotes: CharEncoder = (chars) => inQuotes("'", charsIn("\n\t"), chars);
