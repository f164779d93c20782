// `a.b`, `a[b]` and `a[b:c]`. What is not there is undefined. As in transformers' sandbox, no method changes a value.
import { STRING_METHODS } from "./strings.js";
import {
  asNumber,
  type Callable,
  charactersOf,
  type Dict,
  isList,
  isTuple,
  Namespace,
  pairsOf,
  typeName,
  type Value,
} from "./values.js";

const DICT_METHODS: Record<string, Callable> = {
  get: ([dict, key, fallback = null]) => ((dict as Dict).has(key) ? (dict as Dict).get(key) : fallback),
  items: ([dict]) => pairsOf(dict as Dict),
  keys: ([dict]) => [...(dict as Dict).keys()],
  values: ([dict]) => [...(dict as Dict).values()],
};

/** A template names what it looks up, so nothing may come from a prototype. */
export function own<T>(table: Record<string, T>, name: string): T | undefined {
  return Object.hasOwn(table, name) ? table[name] : undefined;
}

function attribute(object: Value, name: string): Value {
  if (object instanceof Namespace) return own(object.attributes, name);
  const methods = typeof object === "string" ? STRING_METHODS : object instanceof Map ? DICT_METHODS : null;
  const method = methods && own<Callable>(methods, name);
  return method ? (args, keywords) => method([object, ...args], keywords) : undefined;
}

/** `a.b` tries the attribute first. So `schema.items` is a method, even of a dict that has such a key. */
export function attributeOf(object: Value, name: string): Value {
  const found = attribute(object, name);
  return found === undefined && object instanceof Map ? object.get(name) : found;
}

/** `a[b]` tries the item first. */
export function itemOf(object: Value, key: Value): Value {
  if (object instanceof Map && object.has(key)) return object.get(key);
  if (typeof key === "string") return attribute(object, key);
  if (typeof key !== "bigint") return undefined;
  if (typeof object === "string") return charactersOf(object).at(Number(key));
  return isList(object) ? object.at(Number(key)) : undefined;
}

export function sliceOf(object: Value, start: Value, stop: Value, step: Value): Value {
  const whole = typeof object === "string" ? charactersOf(object) : object;
  if (typeof whole !== "string" && !isList(whole)) throw new Error(`${typeName(object)} cannot be sliced`);
  const stride = asNumber(step ?? 1n);
  if (stride === 0) throw new Error("a slice's step cannot be 0");
  // Backwards, a slice runs from the last item to just before the first.
  const [low, high] = stride > 0 ? [0, whole.length] : [-1, whole.length - 1];
  const index = (given: Value, fallback: number) => {
    if (given == null) return fallback;
    const at = asNumber(given);
    return Math.min(Math.max(at < 0 ? at + whole.length : at, low), high);
  };
  const [from, to] =
    stride > 0 ? [index(start, low), index(stop, high)] : [index(start, high), index(stop, low)];
  if (typeof whole === "string" && stride === 1) return whole.slice(from, to);
  const items = Array.from({ length: Math.ceil((to - from) / stride) }, (_, at) => whole[from + at * stride]);
  if (typeof object === "string") return items.join("");
  return isTuple(object) ? Object.freeze(items) : items;
}
