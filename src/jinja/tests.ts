// Jinja's tests, as in `x is mapping`.
import { own } from "./members.js";
import { OPERATORS } from "./operators.js";
import { str } from "./printing.js";
import { asNumber, isList, isNumber, type List, type Value } from "./values.js";

/** Undefined can be measured and looped over too. */
function isContainer(value: Value): boolean {
  return value === undefined || typeof value === "string" || isList(value) || value instanceof Map;
}

const TESTS: Record<string, (value: Value, argument?: Value) => Value> = {
  ...OPERATORS,
  boolean: (value) => typeof value === "boolean",
  callable: (value) => typeof value === "function",
  defined: (value) => value !== undefined,
  divisibleby: (value, divisor) => asNumber(value) % asNumber(divisor) === 0,
  eq: OPERATORS["=="],
  equalto: OPERATORS["=="],
  even: (value) => asNumber(value) % 2 === 0,
  false: (value) => value === false,
  float: (value) => typeof value === "number",
  ge: OPERATORS[">="],
  gt: OPERATORS[">"],
  integer: (value) => typeof value === "bigint",
  iterable: isContainer,
  le: OPERATORS["<="],
  lower: (value) => /\p{Ll}/u.test(str(value)) && !/\p{Lu}/u.test(str(value)),
  lt: OPERATORS["<"],
  mapping: (value) => value instanceof Map,
  ne: OPERATORS["!="],
  none: (value) => value === null,
  number: isNumber,
  odd: (value) => asNumber(value) % 2 !== 0,
  sameas: (value, other) => value === other,
  sequence: isContainer,
  string: (value) => typeof value === "string",
  true: (value) => value === true,
  undefined: (value) => value === undefined,
  upper: (value) => /\p{Lu}/u.test(str(value)) && !/\p{Ll}/u.test(str(value)),
};

export function passes(name: string, [value, argument]: List): boolean {
  const test = own(TESTS, name);
  if (!test) throw new Error(`there is no test named ${name}`);
  return Boolean(test(value, argument));
}
