// Input that would end a careless engine gets an answer or a 4xx, and the same process serves the next job.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, describe, expect, onTestFinished, test } from "vitest";
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { openEngine, openSupervisor, requestOf, SMALL, sharedRunner, user } from "../support/engines.js";
import { tinyModel, wideVocabularyModel } from "../support/models.js";

const SHAPE = { context: 256, stepTokens: 64, kvTokens: 512 };
const ids = (count) => Array.from({ length: count }, (_, at) => 1 + (at % 250));

describe("in one engine process", () => {
  const runner = sharedRunner(Supervisor, async () => SHAPE);
  const run = (body) => runner.current.run(requestOf(body));

  afterEach(async () => {
    expect((await run({ prompt: "Hi", max_tokens: 1 })).status).toBe("completed");
    expect(runner.current.status().restarts).toEqual({ crash: 0, hang: 0, ceiling: 0 });
  });

  test.each([1, 63, 64, 65, 128, 129, 254, 255])("a prompt of %i tokens is answered", async (length) => {
    const { result } = await run({ prompt: ids(length), max_tokens: 1 });
    expect(result.usage).toMatchObject({ prompt_tokens: length, completion_tokens: 1 });
  });

  test("a prompt that fills the context can still be scored", async () => {
    const { result } = await run({ prompt: ids(256), max_tokens: 0, echo: true, logprobs: 20 });
    expect(result.choices[0].logprobs.token_logprobs).toHaveLength(256);
  });

  test("without max_tokens, an answer takes what is left of the context or the pool", async () => {
    const tokens = async (body) => (await run({ ...body, ignore_eos: true })).result.usage.completion_tokens;
    expect(await tokens({ prompt: ids(250) })).toBe(6);
    expect(await tokens({ prompt: ids(112), n: 4 })).toBe(400);
  });

  test.each([
    [
      "context_length_exceeded",
      "prompt",
      /^This model's maximum context length is 256 tokens.*256 tokens and max_tokens is 1/,
      { prompt: ids(256), max_tokens: 1 },
    ],
    [
      "context_length_exceeded",
      "prompt",
      /257 tokens and max_tokens is 0/,
      { prompt: ids(257), max_tokens: 0 },
    ],
    ["context_length_exceeded", "prompt", /256 tokens and the answer needs/, { prompt: ids(256) }],
    ["context_length_exceeded", "max_tokens", /2147483647/, { prompt: "a", max_tokens: 2 ** 31 - 1 }],
    ["context_length_exceeded", "prompt", /300 tokens/, { prompt: [ids(3), ids(300)], max_tokens: 1 }],
    ["context_length_exceeded", "messages", /at least 9000/, { messages: Array(9000).fill(user("")[0]) }],
    [
      "kv_pool_exceeded",
      "max_tokens",
      /513 KV tokens \(113 \+ 4 x 100\).*512/,
      { prompt: ids(113), n: 4, max_tokens: 100 },
    ],
    ["slots_exceeded", "n", /5, but there are 4 slots/, { prompt: "a", n: 5 }],
    ["slots_exceeded", "num_beams", /5, but there are 4 slots/, { prompt: "a", num_beams: 5 }],
    ["reply_too_large", null, /logprobs, over the limit/, { prompt: Array(100).fill("a"), logprobs: 20 }],
    ["empty_prompt", "prompt", /no tokens/, { prompt: "" }],
    ["invalid_token", "prompt", /512.*0 to 511/, { prompt: [1, 512] }],
    ["invalid_token", "prompt", /2147483647/, { prompt: [2 ** 31 - 1] }],
    ["invalid_token", "logit_bias", /999999999/, { prompt: "a", logit_bias: { 999999999: 1 } }],
    ["model_not_found", "model", /"gpt-4".*Use "tiny"/, { prompt: "a", model: "gpt-4" }],
  ])("%s names %s: %s", async (code, param, message, body) => {
    const { status, attempts, error } = await run(body);
    expect({ status, attempts }).toEqual({ status: "failed", attempts: 1 });
    expect(error.toJSON()).toEqual({
      code,
      param,
      type: "invalid_request_error",
      message: expect.stringMatching(message),
    });
  });

  test.each([
    { temperature: 5e-324 },
    { temperature: 1e-30 },
    { top_p: 0 },
    { top_p: 1e-300 },
    { top_k: 1 },
    { min_p: 1 },
  ])("%j is greedy", async (settings) => {
    const text = async (body) =>
      (await run({ prompt: "Hi", max_tokens: 12, ...body })).result.choices[0].text;
    expect(await text(settings)).toBe(await text({ temperature: 0 }));
  });

  test.each([
    { seed: -(2 ** 63) },
    { seed: 2 ** 64 },
    { top_k: 2 ** 31 - 1 },
    { temperature: 2e-5, repetition_penalty: 0.01, logit_bias: { 72: 100 } },
    { temperature: 2, repetition_penalty: 100, presence_penalty: -2, frequency_penalty: 2 },
    { logit_bias: Object.fromEntries(Array.from({ length: 512 }, (_, token) => [token, -100])) },
    { num_beams: 4, length_penalty: -10 },
  ])("extreme settings are answered (%#)", async (settings) => {
    const { result } = await run({ prompt: "Hi", max_tokens: 8, ignore_eos: true, ...settings });
    expect(result.usage.completion_tokens).toBe(8);
  });

  test("detokenizing checks its ids", async () => {
    await expect(runner.current.detokenize([2 ** 32 + 97])).rejects.toMatchObject({
      status: 400,
      param: "tokens",
    });
  });
});

test("a very long run of one character gives tokens or a 400 from a real tokenizer", async () => {
  const { runner } = await openSupervisor({ model: await wideVocabularyModel() });
  for (const character of ["a", " ", "7", "\n", "!", "中", "\u0301", "<|im_end|>"]) {
    const { error } = await runner.run(requestOf({ messages: user(character.repeat(300_000)) }));
    expect(error).toMatchObject({ status: 400, code: "context_length_exceeded" });
  }
  const text = "z".repeat(100_000);
  expect(await runner.detokenize(await runner.tokenize(text, false))).toBe(text);
  expect(runner.status().restarts.crash).toBe(0);
});

test("a dry run gives the same tokens and refusals without loading", async () => {
  const prompts = await openWithoutWeights({ ...SMALL, ...SHAPE, model: await tinyModel() });
  onTestFinished(() => prompts.close());
  expect(await prompts.promptTokens(requestOf({ prompt: ["7", "89"] }))).toEqual([
    Int32Array.of(55),
    Int32Array.of(56, 57),
  ]);
  await expect(prompts.promptTokens(requestOf({ prompt: ids(256) }))).rejects.toThrow(/length is 256/);
});

test.each([
  ["missing", null, /does not exist/],
  ["truncated", (whole) => whole.subarray(0, whole.length >> 1), /cut short|truncated/],
  ["not GGUF", () => "<html>Sign in</html>", /not a GGUF/],
])("a model that is %s is a one-line error", async (_what, damage, message) => {
  const folder = mkdtempSync(join(tmpdir(), "plateau-model-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const model = join(folder, "model.gguf");
  if (damage) writeFileSync(model, damage(readFileSync(await tinyModel())));
  const error = await openEngine({ model }).catch((cause) => cause);
  expect(error.message).toMatch(message);
  expect(error.message).toMatch(/^.*model\.gguf.*$/);
});
