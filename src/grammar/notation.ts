// How a value is spelled. An answer is compact JSON. A call's arguments are in the notation of the model's template:
// JSON with spaces, Python's literals, or Gemma 4's, whose keys are bare and whose strings lie between control tokens.
import { stringifyJson } from "../protocol/json.js";
import { isRecord } from "../protocol/request-check.js";
import { type CharEncoder, inJsonString, inSingleQuotes, inUtf8 } from "./char-encoding.js";
import { charsIn, subtract } from "./char-set.js";
import { choice, controlToken, oneOfTexts, optional, sequence, type Term, text } from "./term.js";

/** Plain data, so that it can cross to a side thread. */
export interface Notation {
  /** The only whitespace outside strings is in these two, so a model can neither waste tokens on it nor get lost in it. */
  comma: string;
  colon: string;
  /** A space may follow either. */
  optionalSpace?: boolean;
  /** Single quotes, `True`, `False` and `None` are allowed beside JSON's spellings. */
  python?: boolean;
  /** Strings lie between two of this token, with no escapes, and keys are bare. */
  quoteToken?: number;
  /** Keys come in the order of Jinja's `dictsort`, and not in the schema's. */
  sortsKeys?: boolean;
}

export const COMPACT: Notation = { comma: ",", colon: ":" };
export const SPACED: Notation = { comma: ", ", colon: ": " };

export const PYTHON_WORDS = new Map<unknown, string>([
  [true, "True"],
  [false, "False"],
  [null, "None"],
]);

/** What a string may hold, between its quotes, in a given encoding. */
type Contents = (encoder: CharEncoder) => Term;

const PUNCTUATION = ":,{}[]";
const inBareKey: CharEncoder = (chars) => inUtf8(subtract(chars, charsIn(PUNCTUATION)));

const between = (quote: Term, contents: Term) => sequence(quote, contents, quote);

export function serialize(value: unknown, notation: Notation): string {
  const { comma, colon } = notation;
  if (Array.isArray(value)) return `[${value.map((item) => serialize(item, notation)).join(comma)}]`;
  if (!isRecord(value)) return stringifyJson(value);
  const entries = Object.keys(value).map(
    (key) => JSON.stringify(key) + colon + serialize(value[key], notation),
  );
  return `{${entries.join(comma)}}`;
}

export function separatorTerm(notation: Notation, which: "comma" | "colon"): Term {
  const separator = text(notation[which]);
  return notation.optionalSpace ? sequence(separator, optional(text(" "))) : separator;
}

export function inWrittenOrder<Entry extends { key: string }>(entries: Entry[], notation: Notation): Entry[] {
  if (!notation.sortsKeys) return entries;
  const precedes = (a: Entry, b: Entry) => Number(a.key.toLowerCase() < b.key.toLowerCase());
  return entries.toSorted((a, b) => precedes(b, a) - precedes(a, b));
}

export function stringTerm({ quoteToken, python }: Notation, contents: Contents): Term {
  if (quoteToken !== undefined) return between(controlToken(quoteToken), contents(inUtf8));
  const json = between(text('"'), contents(inJsonString));
  return python ? choice([json, between(text("'"), contents(inSingleQuotes))]) : json;
}

/** A key that the model makes up. */
export function freeKeyTerm(notation: Notation, contents: Contents): Term {
  const quoted = stringTerm(notation, contents);
  return notation.quoteToken === undefined ? quoted : choice([contents(inBareKey), quoted]);
}

export function keyTerm(key: string, notation: Notation): Term {
  if (notation.quoteToken === undefined) return choice(spellingsOf(key, notation).map(text));
  return [...PUNCTUATION].some((char) => key.includes(char)) ? constantsTerm([key], notation) : text(key);
}

function spellingsOf(value: unknown, notation: Notation): string[] {
  const json = serialize(value, notation);
  if (!notation.python) return [json];
  if (typeof value !== "string") return [json, PYTHON_WORDS.get(value) ?? json];
  return [json, `'${json.slice(1, -1).replaceAll('\\"', '"').replaceAll("'", "\\'")}'`];
}

/** An array or an object, where strings lie between control tokens and so cannot be spelled as text. */
function containerTerm(value: object, notation: Notation): Term {
  const entries = Object.entries(value).map(([key, item]) => ({
    key,
    term: constantsTerm([item], notation),
  }));
  const [open, close, items] = Array.isArray(value)
    ? ["[", "]", entries.map(({ term }) => term)]
    : [
        "{",
        "}",
        inWrittenOrder(entries, notation).map(({ key, term }) =>
          sequence(keyTerm(key, notation), text(notation.colon), term),
        ),
      ];
  return sequence(text(open), ...items.flatMap((item) => [text(notation.comma), item]).slice(1), text(close));
}

/** One of `values`. */
export function constantsTerm(values: unknown[], notation: Notation): Term {
  const spelled = (some: unknown[]) => oneOfTexts(some.flatMap((value) => spellingsOf(value, notation)));
  if (notation.quoteToken === undefined) return spelled(values);
  const isContainer = (value: unknown): value is object => typeof value === "object" && value !== null;
  return choice([
    between(
      controlToken(notation.quoteToken),
      oneOfTexts(values.filter((value) => typeof value === "string")),
    ),
    spelled(values.filter((value) => typeof value !== "string" && !isContainer(value))),
    ...values.filter(isContainer).map((value) => containerTerm(value, notation)),
  ]);
}
