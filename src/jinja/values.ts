// Python's values, as a template sees them. An int is a bigint, a float a number, a dict a Map, a tuple a frozen
// array, None is null, and Jinja's Undefined is undefined.
export type Value =
  undefined | null | boolean | bigint | number | string | List | Dict | Namespace | Callable;
export type List = readonly Value[];
export type Dict = Map<Value, Value>;
export type Keywords = ReadonlyMap<string, Value>;
export type Callable = (args: List, keywords: Keywords) => Value;

/** An object with attributes: what `namespace()` makes, and a for loop's `loop`. */
export class Namespace {
  constructor(readonly attributes: Record<string, Value>) {}
}

export const NO_KEYWORDS: Keywords = new Map();

export const isList = (value: Value): value is List => Array.isArray(value);
export const isTuple = (value: Value) => isList(value) && Object.isFrozen(value);
export const tuple = (...items: Value[]): List => Object.freeze(items);
export const pairsOf = (dict: Dict) => Array.from(dict, (pair) => tuple(...pair));

export function isNumber(value: Value): value is boolean | bigint | number {
  return typeof value === "bigint" || typeof value === "number" || typeof value === "boolean";
}

/** A JSON value, in which an integer may be a bigint already. */
export function fromJson(json: unknown): Value {
  if (Number.isSafeInteger(json)) return BigInt(json as number);
  if (typeof json !== "object" || json === null) return json as Value;
  if (Array.isArray(json)) return json.map(fromJson);
  return new Map(Object.entries(json).map(([key, child]) => [key, fromJson(child)]));
}

/** A function whose arguments may also be given by name. `names` has those of the parameters, with spaces between. */
export function taking(names: string, body: (...args: Value[]) => Value): Callable {
  const parameters = names.split(" ");
  return (args, keywords) =>
    keywords.size === 0
      ? body(...args)
      : body(...parameters.map((name, at) => (at < args.length ? args[at] : keywords.get(name))));
}

const TYPE_NAMES: Record<string, string> = { boolean: "bool", bigint: "int", number: "float", string: "str" };

export function typeName(value: Value): string {
  if (value === null) return "None";
  if (isList(value)) return "list";
  return value instanceof Map ? "dict" : (TYPE_NAMES[typeof value] ?? typeof value);
}

export function asString(value: Value): string {
  if (typeof value === "string") return value;
  throw new Error(`expected a str, and got ${typeName(value)}`);
}

export function asNumber(value: Value): number {
  if (isNumber(value)) return Number(value);
  throw new Error(`expected a number, and got ${typeName(value)}`);
}

export function isTrue(value: Value): boolean {
  if (isList(value)) return value.length > 0;
  return value instanceof Map ? value.size > 0 : Boolean(value);
}

/** Python counts a string's code points. Most strings have no surrogates, and can be indexed as they are. */
export const charactersOf = (text: string) => (/[\ud800-\udfff]/.test(text) ? [...text] : text);

/** What a for loop goes through. */
export function itemsOf(value: Value): List {
  if (isList(value)) return value;
  if (typeof value === "string") return [...value];
  if (value instanceof Map) return [...value.keys()];
  if (value === undefined) return [];
  throw new Error(`${typeName(value)} is not iterable`);
}

export function equals(a: Value, b: Value): boolean {
  if (a === b) return true;
  if (isNumber(a) && isNumber(b)) return a <= b && a >= b;
  if (isList(a) && isList(b))
    return isTuple(a) === isTuple(b) && a.length === b.length && a.every((item, at) => equals(item, b[at]));
  if (!(a instanceof Map && b instanceof Map)) return false;
  return a.size === b.size && [...a].every(([key, item]) => b.has(key) && equals(item, b.get(key)));
}

/** Negative if `a` comes first. */
export function compare(a: Value, b: Value): number {
  if ((isNumber(a) && isNumber(b)) || (typeof a === "string" && typeof b === "string"))
    return a < b ? -1 : Number(a > b);
  if (!isList(a) || !isList(b)) throw new Error(`${typeName(a)} and ${typeName(b)} cannot be compared`);
  const at = a.findIndex((item, index) => index < b.length && !equals(item, b[index]));
  return at < 0 ? a.length - b.length : compare(a[at], b[at]);
}

export function contains(container: Value, item: Value): boolean {
  if (typeof container === "string") return container.includes(asString(item));
  return container instanceof Map
    ? container.has(item)
    : itemsOf(container).some((each) => equals(each, item));
}
