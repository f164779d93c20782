// Seeded JSON schemas and tool sets, in the shapes that Zod and Pydantic emit. Each seed gives a different one.
// Every string, list and number is bounded, so that even a model with random weights gets to the end.
import { Dice } from "./dice.js";

const NAMES = `name title city status total count price tags items owner email note kind score due parent
  größe 名前 a/b say"hi"`.split(/\s+/);
const WORDS = [
  "red",
  "green",
  "blue",
  "open",
  "closed",
  "low",
  "high",
  "n/a",
  "",
  "naïve",
  "日本",
  'a "b"\n',
];
const PATTERNS = [
  "^[A-Z]{2}-\\d{3}$",
  "^(cat|dog)s?$",
  "^#[0-9a-f]{6}$",
  "^\\w{1,4}@\\w{1,3}$",
  '^[é"\\\\]{1,3}$',
];
const FORMATS = ["date", "uuid", "ipv4"];

function closedObject(properties, required = Object.keys(properties)) {
  return { type: "object", properties, required, additionalProperties: false };
}

const SCALARS = [
  (dice) => ({ type: "string", minLength: dice.int(0, 2), maxLength: dice.int(2, 12) }),
  (dice) => ({ type: "string", enum: dice.some(WORDS, 1, 5) }),
  (dice) => ({ type: "string", pattern: dice.pick(PATTERNS) }),
  (dice) => ({ type: "string", format: dice.pick(FORMATS) }),
  (dice) => ({ type: ["string", "null"], maxLength: dice.int(1, 8) }),
  (dice) => ({ type: "integer", minimum: dice.int(-500, 20), maximum: dice.int(20, 5000) }),
  (dice) => ({ type: "integer", exclusiveMinimum: 0, maximum: 900, multipleOf: dice.int(2, 25) }),
  (dice) => ({ type: "number", exclusiveMinimum: dice.int(-40, 3) / 8, maximum: dice.int(4, 900) / 10 }),
  (dice) => ({ enum: dice.some([1, 2.5, -3, true, null, "x", [1, "y"], { a: 1 }], 1, 4) }),
  (dice) => ({ const: dice.pick(WORDS) }),
  () => ({ type: "boolean" }),
];

function object(dice, inner) {
  const names = dice.some(NAMES, 1, 3);
  const properties = Object.fromEntries(names.map((name) => [name, inner()]));
  return closedObject(
    properties,
    names.filter(() => dice.int(0, 3) > 0),
  );
}

function define(defs, make) {
  const name = `Model${Object.keys(defs).length}`;
  const reference = { $ref: `#/$defs/${name}` };
  defs[name] = true;
  defs[name] = make(reference);
  return reference;
}

const COMPOUNDS = [
  object,
  (dice, inner) => ({ type: "array", items: inner(), minItems: dice.int(0, 1), maxItems: dice.int(1, 3) }),
  (_, inner) => ({ type: "array", prefixItems: [inner(), inner()], minItems: 2, maxItems: 2 }),
  (_, inner) => ({ anyOf: [inner(), { type: "null" }], default: null }),
  (_, inner) => ({ anyOf: [inner(), inner()] }),
  (dice, inner) => ({
    oneOf: dice.some(WORDS, 2, 3).map((tag) => closedObject({ kind: { const: tag }, value: inner() })),
  }),
  (_, inner) => ({
    type: "object",
    propertyNames: { pattern: "^[a-z]{1,4}$" },
    additionalProperties: inner(),
    maxProperties: 2,
  }),
  (dice, inner, defs) => ({ ...define(defs, () => object(dice, inner)), description: "A nested model." }),
  (_, inner, defs) =>
    define(defs, (self) => closedObject({ value: inner(), next: { anyOf: [self, { type: "null" }] } })),
];

function value(dice, depth, defs) {
  if (depth === 0 || dice.int(0, 2) === 0) return dice.pick(SCALARS)(dice);
  return dice.pick(COMPOUNDS)(dice, () => value(dice, depth - 1, defs), defs);
}

/** An object's schema, nested up to `depth` levels below its properties. */
export function variedSchema(seed, depth = 2) {
  const dice = new Dice(seed);
  const defs = {};
  const { properties, required } = object(dice, () => value(dice, depth, defs));
  const schema = closedObject({ ...properties, [`n${seed}`]: { type: "boolean" } }, [
    ...required,
    `n${seed}`,
  ]);
  return Object.keys(defs).length > 0 ? { ...schema, $defs: defs } : schema;
}

/** One to three tools, as a request's `tools` field. */
export function variedTools(seed) {
  const verbs = new Dice(seed).some(["get", "find", "send", "book", "list"], 1, 3);
  return verbs.map((verb, index) => ({
    type: "function",
    function: { name: `${verb}_${seed}`, parameters: variedSchema(seed * 3 + index, 1) },
  }));
}
