// What cannot be enforced is refused by name, and no schema can make the check itself run away.
import { expect, test } from "vitest";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { requestOf, user } from "../support/engines.js";
import { machineFor, responseFormat } from "./machine.js";

const ROOT = "response_format.json_schema.schema";

function refusalOf(fields) {
  try {
    requestOf({ messages: user("Hi"), ...fields });
  } catch (error) {
    return error;
  }
  throw new Error("The request was accepted.");
}

function expectRefusal(schema, code, path) {
  const error = refusalOf({ response_format: responseFormat(schema) });
  expect(error).toMatchObject({ status: 400, code });
  if (path !== undefined) expect(error.param).toBe(ROOT + path);
  expect(error.message).toContain(error.param);
  expect(error.message.length).toBeLessThan(1500);
}

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const named = (count, make) => Object.fromEntries(times(count, (index) => [`d${index}`, make(index)]));
const ref = (index) => ({ $ref: `#/$defs/d${index}` });
/** Each definition refers to the next. */
const chain = (count, link, last = { type: "null" }) => ({
  ...ref(0),
  $defs: { ...named(count, (index) => link(ref(index + 1), index)), [`d${count}`]: last },
});
const nested = (depth, wrap) => times(depth, () => wrap).reduce((inner, each) => each(inner), {});

test.each([
  ["if", { if: { type: "string" } }],
  ["contains", { type: "array", contains: { const: 1 } }],
  ["dependentRequired", { dependentRequired: { a: ["b"] } }],
  ["dependencies", { dependencies: { a: ["b"] } }],
  ["unevaluatedProperties", { unevaluatedProperties: false }],
  ["$dynamicRef", { $dynamicRef: "#node" }],
  ["$ref", { $ref: "other.json#/a" }],
  ["format", { type: "string", format: "jwt" }],
  ["pattern", { type: "string", pattern: "(a)\\1" }],
  ["pattern", { type: "string", pattern: "\\bword" }],
  ["pattern", { type: "string", pattern: "(?<=a)b" }],
  ["uniqueItems", { type: "array", items: { type: "string" }, uniqueItems: true }],
  ["minProperties", { type: "object", minProperties: 2 }],
  ["oneOf", { oneOf: [{ type: "number" }, { type: "number", minimum: 3 }] }],
  ["not", { type: "string", not: { const: "a" } }],
])("%s is refused by name in %j", (keyword, schema) => {
  expectRefusal({ properties: { a: schema } }, "unsupported_schema", `.properties.a.${keyword}`);
});

test("a strict tool's schema is refused under the tool's index, unless the tool cannot be called", () => {
  const tool = (name, parameters) => ({ type: "function", function: { name, parameters, strict: true } });
  const tools = [tool("plain", {}), tool("odd", { properties: { a: { contains: {} } } })];
  expect(refusalOf({ tools }).param).toBe("tools[1].function.parameters.properties.a.contains");
  expect(refusalOf({ tools: [tool("text", { type: "string" })] }).code).toBe("invalid_schema");
  for (const tool_choice of ["none", { type: "function", function: { name: "plain" } }]) {
    expect(requestOf({ messages: user("Hi"), tools, tool_choice }).body.tools).toBe(tools);
  }
});

test("notes are passed over, and a property may have the name of a keyword or of a built-in", () => {
  const schema = JSON.parse(`{"title": "T", "x-order": 1, "$comment": "c", "examples": [{"if": 1}],
    "properties": {"if": {"const": 1}, "__proto__": {"const": 2}, "constructor": {"const": 3}},
    "required": ["if", "__proto__", "constructor"]}`);
  const machine = machineFor(schema);
  expect(machine.accepts('{"if":1,"__proto__":2,"constructor":3}')).toBe(true);
  expect(machine.accepts('{"if":1,"constructor":3}')).toBe(false);
});

test.each([
  [".type", { type: "text" }],
  [".required", { required: true }],
  [".enum", { enum: [] }],
  [".anyOf", { anyOf: {} }],
  [".properties.a", { properties: { a: "string" } }],
  [".maxLength", { maxLength: -1 }],
  [".multipleOf", { multipleOf: 0 }],
  [".pattern", { pattern: "(" }],
  [".$ref", { $ref: "#/$defs/missing" }],
  [".$ref", { $ref: "#/constructor" }],
  ["", { $ref: "#" }],
  ["", { anyOf: [{ $ref: "#" }, { type: "null" }] }],
  [".$defs.d0", { ...ref(0), $defs: { d0: ref(1), d1: ref(0) } }],
  ["", { type: "object", properties: { self: { $ref: "#" } }, required: ["self"] }],
  ["", { type: "integer", minimum: 3, maximum: 2 }],
])("a malformed or impossible schema is refused at '%s': %j", (path, schema) => {
  expectRefusal(schema, "invalid_schema", path);
});

test("the limits on depth and size are exact", () => {
  const { maxSchemaDepth, maxSchemaBytes } = DEFAULT_LIMITS;
  const lists = (depth) => nested(depth - 1, (items) => ({ type: "array", items }));
  expect(machineFor(lists(maxSchemaDepth)).accepts("[[[]]]")).toBe(true);
  expectRefusal(lists(maxSchemaDepth + 1), "schema_too_large");
  const padded = (bytes) => ({ title: "x".repeat(bytes - '{"title":""}'.length) });
  expect(machineFor(padded(maxSchemaBytes)).accepts("1")).toBe(true);
  expectRefusal(padded(maxSchemaBytes + 1), "schema_too_large", "");
});

test("a schema nested 100,000 deep is a 400", () => {
  const response_format = responseFormat(nested(100_000, (not) => ({ not })));
  expect(refusalOf({ response_format })).toMatchObject({ status: 400, message: expect.stringMatching(/64/) });
});

const string = (pattern) => ({ type: "string", pattern });

test.each(
  Object.entries({
    "a long chain of references": chain(5000, (next) => next),
    "alternatives that double": chain(30, (next) => ({ anyOf: [next, next] })),
    "alternatives that multiply": { allOf: times(30, (n) => ({ anyOf: [{ minimum: n }, { maximum: n }] })) },
    "schemas that meet in every combination": {
      $defs: chain(30, (next) => ({ properties: { a: next, b: next } }), {}).$defs,
      properties: { a: { $ref: "#" }, b: { $ref: "#" } },
      patternProperties: { "^a$": ref(0) },
    },
    "a pattern with exponentially many states": string("^[ab]*a[ab]{40}$"),
    "repeats of repeats": string("^((a{1000}){1000}){1000}$"),
    "a repeat of nothing": string("^(){999999999999}$"),
    "deep groups": string(`${"(".repeat(2000)}a${")".repeat(2000)}`),
    "many lookaheads": string("(?!a*b)".repeat(200)),
    "many Unicode classes": {
      anyOf: "L N P S Z M C Lu Ll Nd Sm".split(" ").map((name) => string(`\\p{${name}}`)),
    },
    "a vast least length": { ...string("a"), minLength: 1e15 },
    "a step with many remainders": { type: "integer", multipleOf: 1_000_003 },
    "thousands of different ranges": {
      properties: named(4000, (n) => ({ minimum: n + 0.1, maximum: 1e300 })),
      required: times(4000, (n) => `d${n}`),
    },
    "thousands of exclusive branches": { oneOf: times(3000, (n) => ({ const: n })) },
    "thousands of optional properties": { properties: named(3000, () => ({})) },
  }),
)("%s is refused as too large", (_, schema) => {
  expectRefusal(schema, "schema_too_large");
});

test("large schemas that are plain still compile", () => {
  const words = machineFor({ enum: times(10_000, (n) => `word number ${n}`) });
  expect([words.accepts('"word number 9999"'), words.accepts('"word number 10000"')]).toEqual([true, false]);
  const linked = machineFor(chain(3000, (next) => ({ type: "array", items: next })));
  expect(linked.accepts("[[],[[]]]")).toBe(true);
  const form = {
    properties: named(2000, () => ({ type: "integer" })),
    required: times(2000, (n) => `d${n}`),
  };
  expect(machineFor(form).accepts(JSON.stringify(named(2000, (n) => n)))).toBe(true);
  expect(machineFor({ type: "array", items: {}, minItems: 1e9, maxItems: 1e12 }).accepts("[1]")).toBe(false);
});

test("there is no whitespace outside strings, and no number without end", () => {
  const machine = machineFor({ type: "object" });
  const text = '{"a b":[1,{"c":null}]}';
  expect(machine.accepts(text)).toBe(true);
  const spaced = times(text.length + 1, (at) => `${text.slice(0, at)}\n${text.slice(at)}`);
  expect(spaced.filter((each) => machine.accepts(each))).toEqual([]);
  expect(machine.accepts('{"a": 1}')).toBe(false);
  expect(machine.accepts(`{"a":${"1".repeat(21)}}`)).toBe(false);
  expect(machine.accepts(`{"a":0.${"1".repeat(18)}}`)).toBe(false);
});
