// Schemas as Zod and Pydantic emit them: a typical value is in the grammar, and the library takes what it gives.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { zodResponseFormat } from "openai/helpers/zod";
import { expect, test } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { Dice } from "../support/dice.js";
import { pythonPath } from "../support/python.js";
import { machineFor } from "./machine.js";

function textsOf(machine) {
  const dice = new Dice(1);
  return Array.from({ length: 25 }, () => machine.text(dice));
}

function expectAgreement(type, schema, sample) {
  const machine = machineFor(schema);
  expect(machine.accepts(JSON.stringify(sample))).toBe(true);
  for (const text of textsOf(machine)) expect(type.safeParse(JSON.parse(text)).error, text).toBeUndefined();
}

const Tree = z.object({
  label: z.string().max(4),
  get children() {
    return z.array(Tree).max(2);
  },
});
const Point = z.object({ x: z.number(), y: z.number() });
const pets = (zod) =>
  zod.discriminatedUnion("kind", [
    zod.object({ kind: zod.literal("cat"), lives: zod.number().int() }),
    zod.object({ kind: zod.literal("dog"), good: zod.boolean() }),
  ]);

const ZOD_TYPES = {
  nullable: [
    z.object({ a: z.string().nullable(), b: z.int().optional(), c: z.null() }),
    { a: null, c: null },
  ],
  default: [z.object({ a: z.boolean().default(true).describe("A flag.") }), { a: false }],
  enum: [z.array(z.array(z.enum(["a", "b"])).min(1)), [["a"], ["b", "a"]]],
  literal: [z.literal(["a", 2, true]), 2],
  union: [z.union([z.string(), Point, z.array(Point)]), [{ x: 1e21, y: -0.5 }]],
  discriminatedUnion: [pets(z), { kind: "dog", good: true }],
  intersection: [z.intersection(z.number().min(2), z.number().max(3)), 2.5],
  recursive: [Tree, { label: "a", children: [{ label: "b", children: [] }] }],
  tuple: [z.tuple([z.string(), z.int()], z.boolean()), ["a", 1, true, false]],
  record: [z.record(z.string(), z.number()), { a: 1, "b c": 2 }],
  recordOfEnum: [z.record(z.enum(["a", "b"]), z.int()), { a: 1, b: 2 }],
  looseObject: [z.looseObject({ a: z.int() }), { a: 1, more: [{}] }],
  json: [z.json(), { a: [1, null, { b: "c" }] }],
  numbers: [
    z.tuple([z.int32(), z.number().positive(), z.int().multipleOf(5), z.float32()]),
    [-7, 0.1, 35, 1.5],
  ],
  affixes: [z.string().startsWith("a.").includes("-").endsWith("z"), "a.b-z"],
  regex: [z.string().regex(/^\p{Lu}\p{Ll}+$/u), "Éva"],
  templateLiteral: [z.templateLiteral([z.int(), z.enum(["px", "em"])]), "12px"],
  email: [z.email(), "first.last+tag@example.com"],
  uuid: [z.uuid(), "3f2b8c1e-5d4a-4b6f-9a7e-0c1d2e3f4a5b"],
  url: [z.url(), "https://example.com:8080/a/b?c=d#e"],
  date: [z.iso.date(), "2024-02-29"],
  time: [z.iso.time(), "12:30:00"],
  datetime: [z.iso.datetime(), "2024-02-29T12:30:00.250Z"],
  localDatetime: [z.iso.datetime({ local: true }), "2024-02-29T12:30:00"],
  duration: [z.iso.duration(), "P3DT5M"],
  ipv4: [z.ipv4(), "192.0.2.1"],
  ipv6: [z.ipv6(), "2001:db8::1"],
  cidrv4: [z.cidrv4(), "192.0.2.0/24"],
  hostname: [z.hostname(), "www.example.com"],
  base64: [z.base64(), "YWJjZA=="],
  e164: [z.e164(), "+15555550100"],
  ulid: [z.ulid(), "01ARZ3NDEKTSV4RRFFQ69G5FAV"],
};

test.each(Object.keys(ZOD_TYPES))("Zod: %s", (name) => {
  const [type, sample] = ZOD_TYPES[name];
  expectAgreement(type, z.toJSONSchema(type, { reused: "ref" }), sample);
});

test.each(["draft-7", "draft-4", "openapi-3.0"])("Zod, written for %s", (target) => {
  const type = z.object({
    tree: Tree,
    pair: z.tuple([z.string(), z.string()]),
    size: z.number().gt(0).lt(1).nullable(),
    pet: pets(z).nullable(),
  });
  const sample = { tree: { label: "", children: [] }, pair: ["a", "b"], size: null, pet: null };
  expectAgreement(type, z.toJSONSchema(type, { target }), sample);
});

test.each([
  [3, z3],
  [4, z],
])("Zod %i, through the OpenAI SDK", (_, zod) => {
  const step = zod.object({ why: zod.string(), result: zod.number().nullable() });
  const type = zod.object({ first: step, steps: zod.array(step), pet: pets(zod), on: zod.string().date() });
  const one = { why: "Because.", result: null };
  const sample = { first: one, steps: [one], pet: { kind: "cat", lives: 9 }, on: "2024-01-31" };
  expectAgreement(type, zodResponseFormat(type, "answer").json_schema.schema, sample);
});

test("Pydantic, alone and through the OpenAI SDK", async () => {
  const command = [await pythonPath(), [fileURLToPath(new URL("models.py", import.meta.url))]];
  const python = (input) => JSON.parse(execFileSync(...command, { input, encoding: "utf8" }));
  const texts = python("").map(({ name, schemas, sample }) => {
    const machines = schemas.map((schema) => machineFor(schema));
    for (const machine of machines) expect(machine.accepts(sample), sample).toBe(true);
    return [name, machines.flatMap(textsOf)];
  });
  expect(texts).toHaveLength(5);
  expect(python(JSON.stringify(Object.fromEntries(texts)))).toEqual([]);
}, 900_000);
