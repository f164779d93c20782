// `confidence: true`, against transformers (test/oracle/confidence.py) and on answers of every shape.
import { describe, expect, test } from "vitest";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Engine } from "../../dist/runner/engine.js";
import { findDecisions } from "../../dist/tools/decisions.js";
import expected from "../expected/confidence.json";
import { bytesOf, only, openEngine, sharedRunner, user } from "../support/engines.js";
import { generatedModel, realModel } from "../support/models.js";

const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const near = (shares) =>
  Object.fromEntries(
    Object.entries(shares).map(([key, share]) => [
      key,
      expect.toSatisfy((ours) => Math.abs(ours - share) < 0.005),
    ]),
  );

test("each value's probability is that of transformers, also where values begin alike", async () => {
  const engine = await openEngine({ model: await realModel("F32") });
  const schema = object({ label: { enum: expected.labels }, refund: { type: "boolean" } });
  for (const { messages, bare, label, refund } of expected.cases) {
    const ask = async (structured_outputs) =>
      (await engine.chat({ messages, structured_outputs, temperature: 0, confidence: true })).choices[0];
    const [choice, json] = await Promise.all([ask({ choice: expected.labels }), ask({ json: schema })]);
    expect(choice.confidence).toEqual({ "": near(bare) });
    expect(json.confidence).toEqual({
      "/label": near(label),
      "/refund": near(refund[JSON.parse(json.message.content).label]),
    });
  }
});

test("a value gives up the probability of each longer one that it begins", async () => {
  const engine = await openEngine({ model: await realModel("F32") });
  const prompt = "The Statue of Liberty stands in";
  const guided_choice = [" New", " New York", " New York Harbor"];
  const scored = await engine.complete({
    prompt: prompt + guided_choice[2],
    echo: true,
    logprobs: 0,
    max_tokens: 0,
  });
  const [york, harbor] = scored.choices[0].logprobs.token_logprobs.slice(-2).map(Math.exp);
  const { choices } = await engine.complete({ prompt, guided_choice, confidence: true, temperature: 0 });
  expect(choices[0].confidence[""]).toEqual(
    near({ " New": 1 - york, " New York": york * (1 - harbor), " New York Harbor": york * harbor }),
  );
});

describe("on generated weights", () => {
  const tiny = sharedRunner(Engine, async () => ({
    model: await generatedModel({ name: "tiny-q8", type: "Q8_0" }),
  }));
  const json = object({
    why: { type: "string", maxLength: 6 },
    tags: { type: "array", maxItems: 3, items: { enum: ["é", "ée", 1, 10, null] } },
    ok: { type: "boolean" },
  });
  const body = { messages: user("Label this."), guided_json: json, max_tokens: 80, seed: 4, n: 3 };

  test("it changes no answer, sums to 1 in every choice, and runs no prompt again", async () => {
    const plain = await tiny.current.chat(body);
    const before = tiny.current.status().stats.promptTokensComputed;
    const scored = await tiny.current.chat({ ...body, confidence: true });
    expect(scored).toMatchObject({
      choices: plain.choices,
      usage: plain.usage,
      memory: { retained_bytes: 0 },
    });
    expect(tiny.current.status().stats.promptTokensComputed - before).toBe(plain.usage.prompt_tokens);
    for (const { message, confidence } of scored.choices) {
      expect(Object.keys(confidence)).toEqual([
        ...JSON.parse(message.content).tags.map((_, at) => `/tags/${at}`),
        "/ok",
      ]);
      for (const shares of Object.values(confidence))
        expect(Object.values(shares).reduce((a, b) => a + b)).toBeCloseTo(1, 9);
    }
  });

  test.each([
    ["a last property", { json: object({ v: { enum: ["7", "8"] } }) }, "/v"],
    ["a property before another", { json: object({ v: { enum: ["7", "8"] }, w: { const: 1 } }) }, "/v"],
    ["a number", { json: object({ v: { enum: [7, 8] } }) }, "/v"],
    ["a bare choice", { choice: ["7", "8"] }, ""],
  ])("what is forced after %s does not count", async (_place, structured_outputs, pointer) => {
    const ask = async (fields) =>
      (await tiny.current.complete({ prompt: "Which?", structured_outputs, logprobs: 0, ...fields }))
        .choices[0];
    const chanceOf = async (digit) => {
      const { tokens, token_logprobs } = (await ask({ logit_bias: only(bytesOf(digit)) })).logprobs;
      return Math.exp(token_logprobs[tokens.indexOf(digit)]);
    };
    const [seven, eight] = [await chanceOf("7"), await chanceOf("8")];
    const { confidence } = await ask({ confidence: true, seed: 1 });
    expect(confidence[pointer][7]).toBeCloseTo(seven / (seven + eight), 3);
  });

  test("more such jobs than slots give what each gives alone", async () => {
    const bodies = Array.from({ length: 12 }, (_, seed) => ({
      ...body,
      seed,
      n: 1 + (seed % 2),
      confidence: true,
    }));
    const together = await Promise.all(bodies.map((each) => tiny.current.chat(each)));
    for (const [index, each] of bodies.entries())
      expect((await tiny.current.chat(each)).choices).toEqual(together[index].choices);
  });

  test("each prompt of a completion has its own, and a cut answer has those of its whole values", async () => {
    const { choices } = await tiny.current.complete({
      prompt: ["a", "b"],
      guided_choice: ["x", "y"],
      confidence: true,
    });
    expect(choices[0].confidence[""].x).not.toBe(choices[1].confidence[""].x);
    const guided_json = object({
      ok: { type: "boolean" },
      text: { type: "string", minLength: 200 },
      last: { type: "boolean" },
    });
    const [cut] = (
      await tiny.current.complete({ prompt: "a", guided_json, max_tokens: 30, confidence: true })
    ).choices;
    expect([cut.finish_reason, Object.keys(cut.confidence)]).toEqual(["length", ["/ok"]]);
  });

  test.each([
    [{ guided_json: undefined }, "invalid_value"],
    [{ stream: true }, "invalid_value"],
    [{ guided_json: { enum: Array.from({ length: 1025 }, (_, at) => at) }, n: 1 }, "reply_too_large"],
  ])("refusal %#", async (fields, code) => {
    await expect(tiny.current.chat({ ...body, confidence: true, ...fields })).rejects.toMatchObject({
      code,
      param: "confidence",
    });
    expect(tiny.current.status().stats).toMatchObject({ jobsRunning: 0, kvTokensUsed: 0 });
  });
});

test.each([
  [
    "a union's tag, and then only its branch",
    {
      anyOf: [
        object({ kind: { const: "a" }, size: { enum: [1, 2] } }),
        object({ kind: { const: "b" }, size: { enum: [3] } }),
      ],
    },
    '{"kind":"a","size":2}',
    { "/kind": ["a", "b"], "/size": ["1", "2"] },
  ],
  [
    "keys that need escapes",
    object({ "a/b~": { enum: ["x", null] } }),
    '{"a/b~":null}',
    { "/a~1b~0": ["x", "null"] },
  ],
  [
    "text that looks like JSON",
    object({ text: { type: "string" }, ok: { type: "boolean" } }),
    '{"text":"\\"ok\\":true}","ok":false}',
    { "/ok": ["true", "false"] },
  ],
  ["an enum beside free text", { anyOf: [{ enum: ["x"] }, { type: "string" }] }, '"x"', {}],
  ["an enum of lists", { enum: [[true], []] }, "[true]", { "": ["[true]", "[]"] }],
])("the decisions in %s", (_name, schema, answer, keys) => {
  const found = findDecisions(
    { schemaJson: JSON.stringify(schema), path: "schema", answer, limits: DEFAULT_LIMITS },
    "full",
  );
  expect(
    Object.fromEntries(found.map(({ pointer, options }) => [pointer, options.map(({ key }) => key)])),
  ).toEqual(keys);
});
