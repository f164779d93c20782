// Seeded property tests of the compiler: against Ajv on random schemas, and against the runtime's own RegExp.
import fc from "fast-check";
import { expect, test } from "vitest";
import { FORMAT_PATTERNS } from "../../dist/grammar/formats.js";
import { PlateauError } from "../../dist/protocol/errors.js";
import { Dice } from "../support/dice.js";
import { variedSchema } from "../support/schemas.js";
import { machineFor } from "./machine.js";
import { expectValid, validatorOf } from "./validate.js";

const SCALE = Number(process.env.PLATEAU_TEST_SCALE ?? 1);
const runs = (count) => ({ seed: SCALE, numRuns: count * SCALE, endOnFailure: true });

function textsOf(machine, count) {
  const dice = new Dice(count);
  return Array.from({ length: count }, () => machine.text(dice));
}

/** The machine, or the code of the refusal. */
function attempt(schema) {
  try {
    return machineFor(schema);
  } catch (error) {
    if (error instanceof PlateauError && error.status === 400) return error.code;
    throw error;
  }
}

test("every text of a varied schema's grammar is valid", () => {
  for (let seed = 0; seed < 100 * SCALE; seed++) {
    const schema = variedSchema(seed, 3);
    expectValid(schema, ...textsOf(machineFor(schema), 8));
  }
});

test.each([...FORMAT_PATTERNS.keys()])("every text of the format %s is valid", (format) => {
  const schema = { type: "string", format };
  const judge = { type: "string", format: format.replace(/^uuid\d/, "uuid") };
  expectValid(judge, ...textsOf(machineFor(schema), 60 * SCALE));
});

const key = fc.constantFrom("a", "b", "ab", "é");
const small = fc.integer({ min: 0, max: 3 });
const value = fc.constantFrom(
  null,
  true,
  0,
  1,
  2.5,
  -3,
  "",
  "a",
  "ab",
  [],
  [1],
  [1, 1],
  ["a", 0],
  {},
  { a: 1 },
  { b: "a", a: 0 },
);
const type = fc.constantFrom("object", "array", "string", "number", "integer", "boolean", "null");
const pattern = fc.constantFrom("^a", "b$", "^[ab]*$", "^(ab)+$");
const list = (item) => fc.array(item, { minLength: 1, maxLength: 3 });
const distinct = (item) => fc.uniqueArray(item, { minLength: 1, maxLength: 4 });

const { schema: anySchema } = fc.letrec((tie) => {
  const schema = tie("schema");
  const inside = fc.oneof(
    { arbitrary: schema, weight: 9 },
    { arbitrary: fc.constant({ $ref: "#" }), weight: 1 },
  );
  const plain = {
    type: fc.oneof(type, distinct(type)),
    enum: distinct(value),
    const: value,
    pattern,
    required: distinct(key),
    uniqueItems: fc.boolean(),
    multipleOf: fc.constantFrom(0.5, 2, 3),
    ...Object.fromEntries(
      ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"]
        .concat("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
        .map((keyword) => [keyword, small]),
    ),
  };
  const nested = {
    properties: fc.dictionary(key, inside, { maxKeys: 3 }),
    patternProperties: fc.dictionary(pattern, inside, { maxKeys: 2 }),
    additionalProperties: inside,
    propertyNames: schema,
    prefixItems: list(inside),
    items: inside,
    allOf: list(schema),
    anyOf: list(schema),
    oneOf: list(schema),
    not: schema,
  };
  const keywords = (choices) =>
    fc.oneof(...Object.entries(choices).map(([keyword, given]) => fc.tuple(fc.constant(keyword), given)));
  const typed = fc.array(fc.tuple(fc.constant("type"), type), { maxLength: 1 });
  const of = (entry) =>
    fc.tuple(typed, fc.array(entry, { maxLength: 4 })).map((entries) => Object.fromEntries(entries.flat()));
  const [leaf, branch] = [of(keywords(plain)), of(fc.oneof(keywords(plain), keywords(nested)))];
  return { schema: fc.oneof({ maxDepth: 3 }, leaf, fc.boolean(), branch, branch, branch) };
});

test("any mix of keywords is either refused or enforced, with no dead end", () => {
  let enforced = 0;
  const property = fc.property(anySchema, (schema) => {
    const machine = attempt(schema);
    if (typeof machine === "string") return;
    enforced++;
    expectValid(schema, ...textsOf(machine, 8));
  });
  fc.assert(property, runs(600));
  expect(enforced).toBeGreaterThan(300 * SCALE);
});

test("an enum keeps exactly the values that fit the other keywords", () => {
  const property = fc.property(anySchema, distinct(value), (inner, values) => {
    const schema = { enum: values, allOf: [inner] };
    const fitting = values.filter(validatorOf(schema));
    const machine = attempt(schema);
    if (fitting.length === 0) expect(machine).toBe("invalid_schema");
    else expect(values.filter((each) => machine.accepts(JSON.stringify(each)))).toEqual(fitting);
  });
  fc.assert(property, runs(400));
});

test("a schema of arbitrary JSON is compiled or refused, and nothing else", () => {
  const keyword = fc.constantFrom(
    ...`type enum const $ref $id allOf anyOf oneOf not properties patternProperties additionalProperties required
      propertyNames items prefixItems pattern format minimum exclusiveMaximum multipleOf minLength maxItems`.split(
      /\s+/,
    ),
  );
  const junk = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    type,
    fc.constantFrom("#", "#/not", "#/%", "(", 1e308, 5e-324),
  );
  const property = fc.property(fc.dictionary(keyword, junk, { maxKeys: 3 }), (schema) => {
    const machine = attempt(schema);
    if (typeof machine === "string") expect(machine).toMatch(/schema/);
    else expect(machine.accepts("") || machine.accepts("{")).toBe(false);
  });
  fc.assert(property, runs(1500));
});

test("a pattern's grammar has exactly the strings that RegExp matches", () => {
  const atom = fc.constantFrom(
    "a",
    "b",
    "é",
    "🙂",
    '"',
    ".",
    "[ab]",
    "[^a]",
    "\\d",
    "\\W",
    "\\s",
    "\\n",
    "(?:^)",
    "(?:$)",
  );
  const { expression } = fc.letrec((tie) => {
    const inner = tie("expression");
    const wrapped = (...forms) =>
      fc.tuple(fc.constantFrom(...forms), inner).map(([form, x]) => form.replace("_", () => x));
    const joined = (by) => fc.tuple(inner, inner).map((parts) => `(?:${parts.join(by)})`);
    const repeated = wrapped("(_)*", "(_)+?", "(_)?", "(_){2}", "(_){1,3}", "(_){2,}");
    return {
      expression: fc.oneof(
        { maxDepth: 4 },
        atom,
        joined(""),
        joined("|"),
        repeated,
        wrapped("(?=_)", "(?!_)", "^_", "_$"),
      ),
    };
  });
  const string = fc.string({ unit: fc.constantFrom(...'aab1 é🙂"\n'), maxLength: 5 });
  const property = fc.property(
    expression,
    small,
    small,
    fc.array(string, { minLength: 20 }),
    (source, least, more, strings) => {
      const schema = { type: "string", pattern: source, minLength: least, maxLength: least + more };
      // V8 also tries a pattern from the middle of a surrogate pair, which the standard does not.
      const validate = validatorOf({ ...schema, pattern: `^[^]*?(?:${source})` });
      const machine = attempt(schema);
      const accepted =
        machine === "invalid_schema" ? [] : strings.filter((each) => machine.accepts(JSON.stringify(each)));
      expect(accepted).toEqual(strings.filter((each) => validate(each)));
      if (machine !== "invalid_schema")
        expect(textsOf(machine, 5).filter((text) => !validate(JSON.parse(text)))).toEqual([]);
    },
  );
  fc.assert(property, runs(300));
});

test("a range's grammar has exactly the numbers in it", () => {
  const near = fc.oneof(fc.integer({ min: -12, max: 12 }), fc.integer({ min: -1200, max: 1200 }));
  const number = fc.tuple(near, fc.constantFrom(1, 1, 4, 10, 1000, 1e-9)).map(([digits, by]) => digits / by);
  const schemas = fc.record(
    {
      type: fc.constantFrom("integer", "number"),
      minimum: number,
      exclusiveMinimum: number,
      maximum: number,
      exclusiveMaximum: number,
      multipleOf: fc.constantFrom(0.25, 1.5, 7, 10),
    },
    { requiredKeys: ["type"] },
  );
  const property = fc.property(schemas, fc.array(number, { minLength: 20 }), (schema, others) => {
    const bounds = Object.values(schema).filter(Number.isFinite);
    const numbers = [
      ...others,
      ...bounds.flatMap((bound) => [bound, Math.ceil(bound - 1), Math.floor(bound + 1)]),
    ];
    const validate = validatorOf(schema);
    const machine = attempt(schema);
    const accepted =
      machine === "invalid_schema" ? [] : numbers.filter((each) => machine.accepts(JSON.stringify(each)));
    expect(accepted).toEqual(numbers.filter((each) => validate(each)));
    if (machine !== "invalid_schema") expectValid(schema, ...textsOf(machine, 10));
  });
  fc.assert(property, runs(300));
});
