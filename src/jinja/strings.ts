// The methods of Python's str. Each takes the string as its first argument.
import { str } from "./printing.js";
import { asNumber, asString, type Callable, isList, itemsOf, taking, type Value } from "./values.js";

/** Python's whitespace is not quite JavaScript's. */
const SPACE = String.raw`\t-\r\x1c-\x20\x85\p{Z}`;
const IS_SPACE = new RegExp(`[${SPACE}]`, "u");
const WORD = new RegExp(`[^${SPACE}]+`, "gu");

function strip(text: string, chars: Value, sides: "start" | "end" | "both"): string {
  const goes = (char: string) => (chars == null ? IS_SPACE.test(char) : asString(chars).includes(char));
  let [start, end] = [0, text.length];
  while (sides !== "end" && start < end && goes(text.charAt(start))) start++;
  while (sides !== "start" && end > start && goes(text.charAt(end - 1))) end--;
  return text.slice(start, end);
}

/** A negative `most` sets no limit on the number of cuts. */
function split(text: string, separator: Value, most: number): string[] {
  if (separator == null) {
    const words = [...text.matchAll(WORD)];
    const rest = words[most];
    return rest ? [...words.slice(0, most).map(String), text.slice(rest.index)] : words.map(String);
  }
  const mark = asString(separator);
  const parts = text.split(mark);
  return most < 0 || parts.length <= most ? parts : [...parts.slice(0, most), parts.slice(most).join(mark)];
}

const reversed = (text: string) => [...text].reverse().join("");

function rsplit(text: string, separator: Value, most: number): string[] {
  const backwards = split(reversed(text), separator == null ? null : reversed(asString(separator)), most);
  return backwards.map(reversed).reverse();
}

export function linesOf(text: string): string[] {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: Python ends a line at each of these.
  const lines = text.split(/\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029]/);
  return lines.at(-1) === "" ? lines.slice(0, -1) : lines;
}

export const capitalized = (text: string) => text.charAt(0).toUpperCase() + text.slice(1).toLowerCase();

const anyOf = (texts: Value) => (isList(texts) ? texts : [texts]).map(asString);

function method(names: string, body: (text: string, ...args: Value[]) => Value): Callable {
  return taking(`self ${names}`, (text, ...args) => body(str(text), ...args));
}

/** Fields are `{}`, `{0}` or `{name}`. */
const format: Callable = ([text, ...args], keywords) => {
  let next = 0;
  return str(text).replace(/\{\{|\}\}|\{(\w*)\}/g, (braces, field?: string) => {
    if (field === undefined) return braces.charAt(0);
    return str(field === "" ? args[next++] : (keywords.get(field) ?? args[Number(field)]));
  });
};

export const STRING_METHODS = {
  capitalize: method("", capitalized),
  count: method("sub", (text, sub) => BigInt(split(text, sub, -1).length - 1)),
  endswith: method("suffix", (text, suffix) => anyOf(suffix).some((each) => text.endsWith(each))),
  find: method("sub", (text, sub) => {
    const at = text.indexOf(asString(sub));
    return BigInt(at < 0 ? at : [...text.slice(0, at)].length);
  }),
  format,
  isdigit: method("", (text) => /^\p{Nd}+$/u.test(text)),
  join: method("items", (text, items) => itemsOf(items).map(asString).join(text)),
  lower: method("", (text) => text.toLowerCase()),
  lstrip: method("chars", (text, chars) => strip(text, chars, "start")),
  replace: method("old new count", (text, old, replacement, most) =>
    split(text, str(old), asNumber(most ?? -1n)).join(str(replacement)),
  ),
  rsplit: method("sep maxsplit", (text, separator, most = -1n) => rsplit(text, separator, asNumber(most))),
  rstrip: method("chars", (text, chars) => strip(text, chars, "end")),
  split: method("sep maxsplit", (text, separator, most = -1n) => split(text, separator, asNumber(most))),
  splitlines: method("", linesOf),
  startswith: method("prefix", (text, prefix) => anyOf(prefix).some((each) => text.startsWith(each))),
  strip: method("chars", (text, chars) => strip(text, chars, "both")),
  title: method("", (text) => text.replace(/\p{L}+/gu, capitalized)),
  upper: method("", (text) => text.toUpperCase()),
};
