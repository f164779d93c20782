// Jinja's filters, with transformers' own `tojson`. Each takes the filtered value as its first argument.
import { itemOf, own } from "./members.js";
import { formatted, OPERATORS } from "./operators.js";
import { dumps, repr, str } from "./printing.js";
import { capitalized, linesOf, STRING_METHODS } from "./strings.js";
import { passes } from "./tests.js";
import {
  asNumber,
  asString,
  type Callable,
  charactersOf,
  compare,
  isNumber,
  isTrue,
  itemsOf,
  type List,
  pairsOf,
  taking,
  typeName,
  type Value,
} from "./values.js";

const filter = (names: string, body: (...args: Value[]) => Value) => taking(`value ${names}`, body);

/** Follows a path such as "function.name". With none, it gives the item itself. */
function pick(item: Value, path: Value): Value {
  const keys = path == null ? [] : str(path).split(".");
  return keys.reduce((value: Value, key) => itemOf(value, /^\d+$/.test(key) ? BigInt(key) : key), item);
}

function sortKey(item: Value, caseSensitive: Value, path: Value): Value {
  const key = pick(item, path);
  return typeof key === "string" && !isTrue(caseSensitive) ? key.toLowerCase() : key;
}

function sorted(items: Value, reverse?: Value, caseSensitive?: Value, path?: Value): List {
  const sign = isTrue(reverse) ? -1 : 1;
  return itemsOf(items).toSorted(
    (a, b) => sign * compare(sortKey(a, caseSensitive, path), sortKey(b, caseSensitive, path)),
  );
}

function unique(items: Value, caseSensitive: Value, path: Value): List {
  const seen = new Set<string>();
  return itemsOf(items).filter((item) => seen.size < seen.add(repr(sortKey(item, caseSensitive, path))).size);
}

function selecting(wanted: boolean, byAttribute: boolean): Callable {
  return ([items, ...args]) => {
    const [path, test, argument] = byAttribute ? args : [null, ...args];
    const holds = (value: Value) =>
      test === undefined ? isTrue(value) : passes(str(test), [value, argument]);
    return itemsOf(items ?? []).filter((item) => holds(pick(item, path)) === wanted);
  };
}

const map: Callable = ([items, name, ...args], keywords) =>
  itemsOf(items ?? []).map((item) => {
    if (name !== undefined) return filterNamed(str(name))([item, ...args], keywords);
    const value = pick(item, keywords.get("attribute"));
    return value === undefined ? keywords.get("default") : value;
  });

function items(dict: Value): List {
  if (dict instanceof Map || dict === undefined) return dict ? pairsOf(dict) : [];
  throw new Error(`expected a dict, and got ${typeName(dict)}`);
}

const marginOf = (width: Value) => (typeof width === "string" ? width : str(OPERATORS["*"](" ", width)));

function indent(text: Value, width: Value = 4n, first?: Value, blank?: Value): string {
  const margin = marginOf(width);
  const isIndented = (line: string, at: number) => (at === 0 ? isTrue(first) : line !== "" || isTrue(blank));
  return linesOf(`${asString(text)}\n`)
    .map((line, at) => (isIndented(line, at) ? margin + line : line))
    .join("\n");
}

function toJson(value: Value, asciiOnly: Value, width: Value, separators: Value, sortsKeys: Value): string {
  const [comma = width == null ? ", " : ",", colon = ": "] = itemsOf(separators ?? []).map(asString);
  const indent = width == null ? null : marginOf(width);
  return dumps(value, { asciiOnly: isTrue(asciiOnly), indent, comma, colon, sortsKeys: isTrue(sortsKeys) });
}

function toFloat(value: Value): number | undefined {
  const float = isNumber(value) || (typeof value === "string" && value.trim()) ? Number(value) : Number.NaN;
  return Number.isFinite(float) ? float : undefined;
}

function toInteger(value: Value, fallback: Value = 0n): Value {
  const float = toFloat(value);
  if (typeof value === "bigint") return value;
  return float === undefined ? fallback : BigInt(Math.trunc(float));
}

const length: Callable = ([value]) =>
  BigInt((typeof value === "string" ? charactersOf(value) : itemsOf(value)).length);

const orDefault = filter("default_value boolean", (value, fallback = "", ifFalse) =>
  value === undefined || (isTrue(ifFalse) && !isTrue(value)) ? fallback : value,
);

const FILTERS: Record<string, Callable> = {
  abs: ([value]) => (asNumber(value) < 0 ? OPERATORS["-"](0n, value) : value),
  capitalize: STRING_METHODS.capitalize,
  count: length,
  d: orDefault,
  default: orDefault,
  dictsort: filter("case_sensitive by reverse", (dict, caseSensitive, by, reverse) =>
    sorted(items(dict), reverse, caseSensitive, by === "value" ? 1n : 0n),
  ),
  first: ([value]) => itemsOf(value)[0],
  float: filter("default", (value, fallback = 0) => toFloat(value) ?? fallback),
  format: ([text, ...values]) => formatted(str(text), values),
  indent: filter("width first blank", indent),
  int: filter("default", toInteger),
  items: ([dict]) => items(dict),
  join: filter("d attribute", (value, separator, path) =>
    itemsOf(value)
      .map((item) => str(pick(item, path)))
      .join(str(separator)),
  ),
  last: ([value]) => itemsOf(value).at(-1),
  length,
  list: ([value]) => [...itemsOf(value)],
  lower: STRING_METHODS.lower,
  map,
  max: filter("case_sensitive attribute", (value, ...by) => sorted(value, true, ...by)[0]),
  min: filter("case_sensitive attribute", (value, ...by) => sorted(value, false, ...by)[0]),
  reject: selecting(false, false),
  rejectattr: selecting(false, true),
  replace: STRING_METHODS.replace,
  reverse: ([value]) =>
    typeof value === "string" ? [...value].reverse().join("") : itemsOf(value).toReversed(),
  safe: ([value]) => str(value),
  select: selecting(true, false),
  selectattr: selecting(true, true),
  sort: filter("reverse case_sensitive attribute", sorted),
  string: ([value]) => str(value),
  sum: filter("attribute start", (value, path, start = 0n) =>
    itemsOf(value).reduce((total, item) => OPERATORS["+"](total, pick(item, path)), start),
  ),
  title: ([value]) => str(value).replace(/[^-\s({[<]+/g, capitalized),
  tojson: filter("ensure_ascii indent separators sort_keys", toJson),
  trim: STRING_METHODS.strip,
  unique: filter("case_sensitive attribute", unique),
  upper: STRING_METHODS.upper,
};

/** A test comes here too, under a name such as "is not none" (see syntax.ts). */
export function filterNamed(name: string): Callable {
  if (name.startsWith("is not ")) return (args) => !passes(name.slice("is not ".length), args);
  if (name.startsWith("is ")) return (args) => passes(name.slice("is ".length), args);
  const found = own(FILTERS, name);
  if (!found) throw new Error(`there is no filter named ${name}`);
  return found;
}
