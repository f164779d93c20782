// Reads and writes users' JSON without the two changes that JavaScript would make to it: rounding an integer over 2^53,
// and moving keys such as "2024" to the front of their object.
import { randomUUID } from "node:crypto";

/** Text that does not match has neither. */
const MAY_CHANGE = /(?<![\d.])\d{16}|"\d+"\s*:/;
/** A string with its colon, if it is a key; or a number. */
const STRING_OR_NUMBER = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*/g;

/** An object whose keys are listed in this order. It is a Proxy where a plain object would have another order. */
export function orderedObject<Value>(entries: (readonly [string, Value])[]): Record<string, Value> {
  const object = Object.fromEntries(entries);
  const order = new Set<string | symbol>(entries.map(([key]) => key));
  const plainOrder = Object.keys(object);
  if ([...order].every((key, at) => key === plainOrder[at])) return object;
  const ownKeys = () =>
    [...new Set([...order, ...Reflect.ownKeys(object)])].filter((key) => Object.hasOwn(object, key));
  return new Proxy(object, { ownKeys });
}

/**
 * As JSON.parse, but an integer that a number cannot hold is a bigint, and objects keep their order. The result must
 * cross to another thread as text, because a Proxy cannot be cloned.
 */
export function parseJson(text: string): unknown {
  const plain: unknown = JSON.parse(text);
  if (!MAY_CHANGE.test(text)) return plain;

  // Both are disguised as ordinary strings for a second parse.
  const mark = randomUUID().slice(-12);
  const marked = text.replace(STRING_OR_NUMBER, (token, string?: string, colon?: string) => {
    if (string) return colon && /^"\d+"$/.test(string) ? `"${mark}${token.slice(1)}` : token;
    return /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) && Number.isFinite(Number(token))
      ? `"${mark}${token}"`
      : token;
  });
  if (marked.length === text.length) return plain;
  return JSON.parse(marked, (_key, value: unknown) => {
    if (typeof value === "string") return value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value;
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    return orderedObject(Object.entries(value).map(([key, child]) => [key.replace(mark, ""), child]));
  });
}

/** As `parseJson`, but text that is not JSON gives `fallback`. */
export function parseJsonOr(text: string, fallback: unknown): unknown {
  try {
    return parseJson(text);
  } catch {
    return fallback;
  }
}

/** As JSON.stringify, and a bigint is written as its digits. */
export function stringifyJson(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    // It throws at a bigint. Any other fault is thrown again below.
    const mark = randomUUID();
    const marked = JSON.stringify(value, (_key, part) => (typeof part === "bigint" ? mark + part : part));
    return marked.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
  }
}

/** For users' JSON that a reply repeats. A reply is stored by JSON.stringify, so a bigint becomes a string of its digits. */
export function stringifyForStorage(value: unknown): string {
  return JSON.stringify(value, (_key, each) => (typeof each === "bigint" ? String(each) : each));
}
