// Users' JSON keeps its digits and its order.
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../dist/protocol/json.js";

const { text: jsonText } = fc.letrec((tie) => {
  const key = fc.oneof(fc.nat(3000).map(String), fc.string(), fc.constant("__proto__"));
  const entries = fc.uniqueArray(fc.tuple(key, tie("text")), { selector: ([name]) => name, maxLength: 5 });
  return {
    text: fc.oneof(
      { maxDepth: 3 },
      fc.bigInt({ min: -(2n ** 80n), max: 2n ** 80n }).map(String),
      fc.double({ noNaN: true, min: -1e15, max: 1e15 }).map((value) => JSON.stringify(value)),
      fc.oneof(fc.string(), fc.constant('"7": 12345678901234567890\\')).map((value) => JSON.stringify(value)),
      fc.array(tie("text"), { maxLength: 4 }).map((items) => `[${items}]`),
      entries.map((all) => `{${all.map(([name, value]) => `${JSON.stringify(name)}:${value}`)}}`),
    ),
  };
});

test("compact JSON is written back as it was read", () => {
  fc.assert(
    fc.property(jsonText, (text) => stringifyJson(parseJson(text)) === text),
    { seed: 17, numRuns: 2000 },
  );
});

test("only an integer that a number cannot hold becomes a bigint", () => {
  expect(parseJson("[9007199254740991, 9007199254740993, 1234567890123456789.5, 1e30]")).toEqual([
    9007199254740991,
    9007199254740993n,
    1234567890123456800,
    1e30,
  ]);
});

test("an ordered object can still be changed", () => {
  const object = parseJson('{"b": 1, "2": 2, "1": 3}');
  object.a = 4;
  delete object.b;
  expect(stringifyJson(object)).toBe('{"2":2,"1":3,"a":4}');
});

test("a body of nothing but escapes is read", () => {
  const text = "\n".repeat(2 ** 21);
  expect(parseJson(JSON.stringify({ 1: text }))[1]).toBe(text);
});
