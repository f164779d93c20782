// A job's answer is the same bytes whatever runs beside it, at any thread count, and in a new process.
import { describe, expect, test } from "vitest";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { Dice } from "../support/dice.js";
import { requestOf } from "../support/engines.js";
import { generatedModel, hybridModel, quantizedModel, realModel, tinyAdapter } from "../support/models.js";
import { variedSchema } from "../support/schemas.js";

const WORDS = "memory queue model token story little water world people number question answer".split(" ");
const QUIET = { info() {}, warn() {}, error() {} };

function mixedBodies(count, hasAdapter) {
  const dice = new Dice(12);
  const text = (words) => Array.from({ length: words }, () => dice.pick(WORDS)).join(" ");
  const prefixes = ["", text(7), text(30)];
  const kinds = [
    () => ({ temperature: 0, logprobs: 3 }),
    () => ({ temperature: 0 }),
    () => ({ temperature: 1, top_p: 0.9, logprobs: 0, n: dice.int(1, 3) }),
    () => ({ temperature: 0.7, repetition_penalty: 1.2, stop: ["e "] }),
    () => ({ temperature: 0, num_beams: 3 }),
    () => ({ temperature: 1, guided_choice: dice.some(WORDS, 3, 3), confidence: true, n: dice.int(1, 2) }),
    () => ({ echo: true, logprobs: 2, max_tokens: dice.int(0, 1) }),
    (seed) => ({ response_format: { type: "json_schema", json_schema: { schema: variedSchema(seed) } } }),
  ];
  return Array.from({ length: count }, (_, seed) => ({
    prompt: `${dice.pick(prefixes)} ${text(dice.int(1, 8))}`,
    max_tokens: dice.int(2, 12),
    seed,
    ...(hasAdapter && seed % 3 === 0 && { model: "other" }),
    ...kinds[seed % kinds.length](seed),
  }));
}

/** Each run has an engine process of its own. `order` lists groups of jobs, and a group is sent at once. */
async function answers(options, bodies, order) {
  const runner = await Supervisor.open(
    { device: "cpu", context: 512, kvTokens: 1024, ...options },
    { log: QUIET },
  );
  const texts = [];
  let sharedTokens = 0;
  const run = async (index) => {
    const { result, error, memory } = await runner.run(requestOf(bodies[index]));
    if (error) throw error;
    texts[index] = JSON.stringify(result.choices);
    sharedTokens += memory.kv_tokens_shared;
  };
  try {
    for (const group of order) await Promise.all(group.map(run));
    return { texts, sharedTokens };
  } finally {
    await runner.close();
  }
}

const BATCHINGS = [
  { threads: 1, slots: 16, stepTokens: 256 },
  { threads: 2, slots: 5, stepTokens: 37 },
  { threads: 1, slots: 32, stepTokens: 64, kvTokens: 512 },
];

const withAdapter = async (model) => ({ model, lora: { other: await tinyAdapter(1, { base: model }) } });
const converted = async (type, options) =>
  withAdapter(await quantizedModel(await generatedModel({ width: 256, heads: 4, ...options }), type));

describe("mixed jobs give the same bytes alone and in three batchings", () => {
  test.each([
    ["SmolLM2 in Q8_0", 200, async () => ({ model: await realModel() })],
    [
      "experts and an adapter",
      70,
      async () => withAdapter(await generatedModel({ experts: 4, type: "Q8_0" })),
    ],
    ["Qwen3.5 and an adapter", 100, async () => withAdapter(await hybridModel("qwen35", { type: "Q8_0" }))],
    [
      "Granite 4.0-H with experts, and an adapter",
      100,
      async () => withAdapter(await hybridModel("granitehybrid", { type: "Q8_0", experts: 4 })),
    ],
    ["SmolLM2 in Q4_K_M", 40, async () => ({ model: await realModel("Q4_K_M") })],
    ["SmolLM2 in BF16", 40, async () => ({ model: await realModel("BF16") })],
    ["Q4_K_M and an adapter", 70, () => converted("Q4_K_M")],
    ["BF16 with experts, and an adapter", 70, () => converted("BF16", { experts: 4 })],
    ["Q4_0 and an adapter", 70, () => converted("Q4_0")],
    ["Q4_1 and an adapter", 70, () => converted("Q4_1")],
  ])("%s", { timeout: 600_000 }, async (_name, count, files) => {
    const options = await files();
    const bodies = mixedBodies(count, options.lora !== undefined);
    const indexes = [...bodies.keys()];
    const alone = await answers(
      { ...options, threads: 1 },
      bodies,
      indexes.map((index) => [index]),
    );
    expect(new Set(alone.texts).size).toBeGreaterThan(0.8 * count);
    expect(alone.sharedTokens).toBe(0);
    for (const [seed, batching] of BATCHINGS.entries()) {
      const batched = await answers({ ...options, ...batching }, bodies, [
        new Dice(seed).some(indexes, count, count),
      ]);
      expect(batched.texts).toEqual(alone.texts);
      expect(batched.sharedTokens).toBeGreaterThan(count);
    }
  });
});
