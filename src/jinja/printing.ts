// Values as text: Python's str, repr and json.dumps. Noncharacters (U+FDD0 to U+FDEF) are never escaped, because the
// caller marks places in its variables with them, and must find them again.
import { compare, isList, isNumber, isTuple, typeName, type Value } from "./values.js";

const UNPRINTABLE = /(?![ \ufdd0-\ufdef])[\p{C}\p{Z}\\']/gu;
const NOT_ASCII = /[\x7f-\ufdcf\ufdf0-\uffff]/g;
const ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\" };

const hex = (code: number, digits: number) => code.toString(16).padStart(digits, "0");

function stringRepr(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(UNPRINTABLE, (char) => {
    if (char === "'") return char === quote ? "\\'" : char;
    const code = char.codePointAt(0) as number;
    if (code < 0x100) return ESCAPES[char] ?? `\\x${hex(code, 2)}`;
    return code < 0x10000 ? `\\u${hex(code, 4)}` : `\\U${hex(code, 8)}`;
  });
  return quote + escaped + quote;
}

function floatRepr(float: number): string {
  const size = Math.abs(float);
  if (size >= 1e16 || (size > 0 && size < 1e-4)) return float.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
  return Number.isInteger(float) ? float.toFixed(1) : String(float);
}

export function repr(value: Value): string {
  if (typeof value === "string") return stringRepr(value);
  if (typeof value === "number") return floatRepr(value);
  if (typeof value === "bigint") return String(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value == null) return value === null ? "None" : "Undefined";
  if (value instanceof Map) return `{${Array.from(value, (pair) => pair.map(repr).join(": ")).join(", ")}}`;
  if (!isList(value)) return `<${typeName(value)}>`;
  const items = value.map(repr).join(", ");
  return isTuple(value) ? `(${items}${value.length === 1 ? "," : ""})` : `[${items}]`;
}

export function str(value: Value): string {
  return typeof value === "string" ? value : value === undefined ? "" : repr(value);
}

export interface JsonStyle {
  asciiOnly: boolean;
  /** Null for one line. */
  indent: string | null;
  comma: string;
  colon: string;
  sortsKeys: boolean;
}

/** `margin` starts each line of the value but its first. */
export function dumps(value: Value, style: JsonStyle, margin = "\n"): string {
  if (typeof value === "string") {
    const json = JSON.stringify(value);
    return style.asciiOnly ? json.replace(NOT_ASCII, (char) => `\\u${hex(char.charCodeAt(0), 4)}`) : json;
  }
  if (value == null) return "null";
  if (isNumber(value)) return repr(value).toLowerCase();

  const inner = margin + (style.indent ?? "");
  const joined = (items: string[]) =>
    style.indent === null || items.length === 0
      ? items.join(style.comma)
      : inner + items.join(style.comma + inner) + margin;
  if (isList(value)) return `[${joined(value.map((item) => dumps(item, style, inner)))}]`;
  if (!(value instanceof Map)) throw new Error(`${typeName(value)} cannot be written as JSON`);
  const pairs = style.sortsKeys ? [...value].sort(([a], [b]) => compare(a, b)) : [...value];
  const keyOf = (key: Value) => dumps(typeof key === "string" ? key : dumps(key, style), style);
  return `{${joined(pairs.map(([key, item]) => keyOf(key) + style.colon + dumps(item, style, inner)))}}`;
}
