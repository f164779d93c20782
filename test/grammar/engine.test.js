// JSON schemas on the real engine. Random weights are the hard case: only the grammar keeps the answer valid.
import { describe, expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { bytesOf, only, openEngine, requestOf, sharedRunner, streamed, user } from "../support/engines.js";
import { generatedModel, wideVocabularyModel } from "../support/models.js";
import { variedSchema } from "../support/schemas.js";
import { responseFormat } from "./machine.js";
import { expectValid } from "./validate.js";

const SAMPLINGS = [
  {},
  { temperature: 0 },
  { top_p: 0.9 },
  { top_k: 5, repetition_penalty: 1.3 },
  { logprobs: true },
];

const ask = (schema, fields) => ({
  messages: user("Fill it in."),
  response_format: responseFormat(schema),
  max_tokens: 400,
  seed: 1,
  ...fields,
});

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const closed = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

/** Checks every answer that ended by itself, and gives their count. */
async function validAnswers(engine, count) {
  const answer = async (seed) => {
    const schema = variedSchema(seed);
    const { choices, memory } = await engine.chat(
      ask(schema, { seed, ...SAMPLINGS[seed % SAMPLINGS.length] }),
    );
    expect(memory.retained_bytes).toBe(0);
    if (choices[0].finish_reason === "stop") expectValid(schema, choices[0].message.content);
    return choices[0].finish_reason;
  };
  return (await Promise.all(times(count, answer))).filter((reason) => reason === "stop").length;
}

/** The reply to a job that runs alone, and the decode steps that it took. */
async function withSteps(engine, body) {
  const before = engine.status().stats.steps;
  const reply = await engine.chat(body);
  return { ...reply, steps: engine.status().stats.steps - before };
}

describe("with a vocabulary of 512", () => {
  const engine = sharedRunner(Engine);

  test("the answers to 200 varied schemas are valid", async () => {
    expect(await validAnswers(engine.current, 200)).toBeGreaterThan(190);
  });

  test("a model that wants only whitespace still finishes", async () => {
    const schema = closed({
      a: { type: "array", items: { type: "integer" }, maxItems: 2 },
      b: { type: "boolean" },
    });
    const { choices } = await engine.current.chat(ask(schema, { logit_bias: only(bytesOf(" \n\t\r")) }));
    expect(choices[0].finish_reason).toBe("stop");
    expect(choices[0].message.content).not.toMatch(/\s/);
    expectValid(schema, choices[0].message.content);
  });

  test("json_object gives an object, on text completions too, and each of n choices has its own place", async () => {
    const logit_bias = Object.fromEntries(bytesOf('"}').map((token) => [token, 5]));
    const body = {
      prompt: "JSON:",
      response_format: { type: "json_object" },
      n: 4,
      max_tokens: 400,
      seed: 3,
      logit_bias,
    };
    const { choices } = await engine.current.complete(body);
    expect(choices.map((choice) => choice.finish_reason)).toEqual(Array(4).fill("stop"));
    expectValid({ type: "object" }, ...choices.map((choice) => choice.text));
    expect(new Set(choices.map((choice) => choice.text)).size).toBeGreaterThan(1);
  });

  test("an answer that is cut short says so, and streams the same text", async () => {
    const schema = closed({ text: { type: "string", minLength: 200 } });
    const { reply, choices } = await streamed(engine.current, ask(schema, { max_tokens: 30 }));
    const whole = await engine.current.chat(ask(schema, { max_tokens: 30 }));
    expect(reply.choices).toEqual(whole.choices);
    expect(whole.choices[0].finish_reason).toBe("length");
    expect(choices.map(({ delta }) => delta.content ?? "").join("")).toBe(whole.choices[0].message.content);
  });

  test("a grammar that outgrows its room fails alone", async () => {
    const anyOf = times(900, (index) => ({ maxItems: 100 + index }));
    const lists = { type: "array", items: { $ref: "#" }, anyOf };
    const deep = engine.current.run(requestOf(ask(lists, { logit_bias: only(bytesOf("[")) })));
    const neighbours = validAnswers(engine.current, 3);
    expect(await deep).toMatchObject({
      error: { status: 400, code: "grammar_too_complex" },
      memory: { retained_bytes: 0 },
    });
    expect(await neighbours).toBe(3);
  });

  test("a costly run of forced text is broken into steps, which other jobs share", async () => {
    const ones = (index) => ({ type: "array", items: { const: 1 }, minItems: 1000 + index });
    const cheap = await withSteps(engine.current, ask(ones(0)));
    expect(cheap.steps).toBeLessThanOrEqual(1);

    const costly = await withSteps(engine.current, ask({ anyOf: times(900, ones) }));
    expect(costly.choices).toEqual(cheap.choices);
    expect(costly.steps).toBeGreaterThan(3);
  });
});

describe("with Qwen2's vocabulary of 152k", () => {
  const engine = sharedRunner(Engine, async () => ({ model: await wideVocabularyModel() }));

  test("the answers to varied schemas are valid", async () => {
    expect(await validAnswers(engine.current, 30)).toBeGreaterThan(27);
  });

  test("text that the schema dictates takes no steps, and has the tokenizer's own tokens", async () => {
    const keys = [
      "customer_wants_a_refund",
      "delivery_was_late",
      "package_was_damaged",
      "needs_a_human_reply",
    ];
    const schema = closed(Object.fromEntries(keys.map((key) => [key, { type: "boolean" }])));
    const forced = await withSteps(engine.current, ask(schema, { temperature: 0 }));
    expectValid(schema, forced.choices[0].message.content);
    expect(forced.usage.completion_tokens).toBeGreaterThan(2 * forced.steps);

    const constant = { customer_name: "Order 17, größe 中文", items: ["first item", "second item"] };
    const { usage } = await engine.current.chat(ask({ const: constant }));
    expect(usage.completion_tokens).toBe((await engine.current.tokenize(JSON.stringify(constant))).length);
  });
});

test("the answers are valid with a SentencePiece vocabulary", async () => {
  const engine = await openEngine({ model: await generatedModel({ name: "spm", vocabulary: "llama-spm" }) });
  expect(await validAnswers(engine, 20)).toBeGreaterThan(17);
});
