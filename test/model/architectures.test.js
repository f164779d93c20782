// Each architecture that the import covers, and its PEFT adapters, against transformers on tiny checkpoints.
import { statSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { prepareAdapter } from "../../dist/model/prepare.js";
import { slidingWindowModel } from "../support/models.js";
import { checkpoint, peftAdapter } from "../support/models-checkpoints.js";
import { expected, expectGreedy, imported, openSession, run, scoreDifference, TOLERANCE } from "./compare.js";

const EXPECTED = expected("generated");

async function open(path, options) {
  const session = await openSession(path, options);
  onTestFinished(() => session.close());
  return session;
}

async function expectMatch(session, { greedy, scored }, job) {
  const summary = await expectGreedy(session, greedy, job);
  if (!scored) return summary;
  const difference = await scoreDifference(session, scored, job);
  expect(difference).toBeLessThan(TOLERANCE);
  return `${summary}; prompt scores within ${difference.toFixed(4)}`;
}

const NAMES = [
  "llama",
  "llama-3",
  "llama-linear",
  "internlm3",
  "mistral",
  "mixtral",
  "qwen2",
  "qwen2-yarn",
  "qwen3",
  "t5",
];

test.for(NAMES)("%s matches transformers", async (name, { annotate }) => {
  const session = await open(await imported(`${await checkpoint(name)}:F32`));
  await annotate(await expectMatch(session, EXPECTED[name]));
});

test.for(["llama", "qwen3", "t5"])("%s with an adapter matches PEFT", async (name, { annotate }) => {
  const path = await imported(`${await checkpoint(name)}:F32`);
  const session = await open(path, { adapterPaths: [await prepareAdapter(await peftAdapter(name), path)] });
  await annotate(await expectMatch(session, EXPECTED[`${name}-lora`], { adapter: 0 }));
  await expect(expectGreedy(session, EXPECTED[`${name}-lora`].greedy)).rejects.toThrow(/less than/);
});

// These weights are random and 64 wide, so rounding moves their scores far more than a trained model's.
test.each([
  ["mistral", "", 0.02],
  ["qwen3", "", 0.05],
  ["mixtral", ":Q8_0", 0.25],
])("%s%s is smaller than in F32, and scores within %f", async (name, quant, bound) => {
  const folder = await checkpoint(name);
  const path = await imported(folder + quant);
  expect(statSync(path).size).toBeLessThan(0.6 * statSync(await imported(`${folder}:F32`)).size);
  expect(await scoreDifference(await open(path), EXPECTED[name].scored)).toBeLessThan(bound);
});

test("a sliding-window model matches transformers past its window", async ({ annotate }) => {
  const session = await open(await slidingWindowModel(), { stepTokens: 32 });
  await annotate(await expectMatch(session, EXPECTED["sliding-window"]));
  expect(await scoreDifference(session, EXPECTED["no-window"].scored)).toBeGreaterThan(5 * TOLERANCE);
});

test("a sliding-window model stays right when jobs share a prefix longer than the window", async () => {
  const session = await open(await slidingWindowModel(), { stepTokens: 32 });
  const [{ prompt, logprobs }] = EXPECTED["sliding-window"].scored;
  const cuts = [100, 40, 70, 90].map((end) => ({
    prompt: prompt.slice(0, end),
    logprobs: logprobs.slice(0, end - 1),
  }));
  const long = run(session, { prompt, maxTokens: 28 });
  expect(await scoreDifference(session, cuts)).toBeLessThan(TOLERANCE);
  await long;
});

test("a sliding-window model stays right in a full pool, where old cells are written over", async () => {
  const session = await open(await slidingWindowModel(), { stepTokens: 32, kvTokens: 256 });
  await expectGreedy(session, Array(6).fill(EXPECTED["sliding-window"].greedy).flat());
});
