// Python's binary operators, but for `and` and `or`.
import { repr, str } from "./printing.js";
import {
  asNumber,
  compare,
  contains,
  equals,
  isList,
  isNumber,
  isTuple,
  type List,
  typeName,
  type Value,
} from "./values.js";

type Operator = (a: Value, b: Value) => Value;

/** Of the characters or items that `*` may make. */
const MAX_REPEATED = 2 ** 20;

const isInteger = (value: Value) => typeof value === "bigint" || typeof value === "boolean";

/** The result is an int if both operands are. */
function arithmetic(sign: string, onFloats: (a: number, b: number) => number): Operator {
  return (a, b) => {
    if (!isNumber(a) || !isNumber(b)) throw new Error(`${typeName(a)} ${sign} ${typeName(b)} has no meaning`);
    const result = onFloats(Number(a), Number(b));
    if (!Number.isFinite(result)) throw new Error(`${repr(a)} ${sign} ${repr(b)} is not a finite number`);
    return isInteger(a) && isInteger(b) && sign !== "/" && Number.isInteger(result) ? BigInt(result) : result;
  };
}

const sum = arithmetic("+", (a, b) => a + b);
const product = arithmetic("*", (a, b) => a * b);
const remainder = arithmetic("%", (a, b) => a - b * Math.floor(a / b));

/** Python refuses `"a" + 1` and `"a" + ["b"]`. A tool's schema can put either where a template expects a string. */
const isPrintable = (value: Value) => typeof value === "string" || isNumber(value) || isList(value);

function add(a: Value, b: Value): Value {
  if (isList(a) && isList(b)) return isTuple(a) ? Object.freeze([...a, ...b]) : [...a, ...b];
  const isText = (typeof a === "string" || typeof b === "string") && isPrintable(a) && isPrintable(b);
  return isText ? str(a) + str(b) : sum(a, b);
}

function repeated(unit: string | List, times: Value): Value {
  const count = Math.max(0, asNumber(times));
  if (Math.max(unit.length, 1) * count > MAX_REPEATED) throw new Error(`* ${count} makes too long a value`);
  if (typeof unit === "string") return unit.repeat(count);
  return Array.from({ length: unit.length * count }, (_, at) => unit[at % unit.length]);
}

function multiply(a: Value, b: Value): Value {
  if (typeof a === "string" || isList(a)) return repeated(a, b);
  return typeof b === "string" || isList(b) ? repeated(b, a) : product(a, b);
}

/** Fields are `%s`, `%d` or `%r`. */
export function formatted(text: string, values: List): string {
  let next = 0;
  return text.replace(/%./g, (field) => {
    if (field === "%%") return "%";
    if (field === "%d") return String(Math.trunc(asNumber(values[next++])));
    if (field === "%s" || field === "%r") return (field === "%s" ? str : repr)(values[next++]);
    throw new Error(`the format ${field} is not supported`);
  });
}

export const OPERATORS = {
  "+": add,
  "-": arithmetic("-", (a, b) => a - b),
  "*": multiply,
  "/": arithmetic("/", (a, b) => a / b),
  "//": arithmetic("//", (a, b) => Math.floor(a / b)),
  "%": (a, b) => (typeof a === "string" ? formatted(a, isTuple(b) ? (b as List) : [b]) : remainder(a, b)),
  "**": arithmetic("**", (a, b) => a ** b),
  "~": (a, b) => str(a) + str(b),
  "==": equals,
  "!=": (a, b) => !equals(a, b),
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  "not in": (a, b) => !contains(b, a),
} satisfies Record<string, Operator>;
