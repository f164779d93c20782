// Hybrids on Mesa's software device, where llama.cpp's own operations advance the states, beside the CPU's kernels.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { openSession, randomTokens, runJob } from "../../engine/sessions.js";
import { hybridModel } from "../../support/models.js";

const SHAPE = { slots: 4, context: 64, kvTokens: 256, stepTokens: 16 };
const PREFIX = randomTokens(1, 21);
const SAMPLED = { maxTokens: 6, logprobs: 0, sampling: { temperature: 1 } };
/** In nats. A state that is lost, or is another sequence's, moves logprobs by several tenths. */
const MOST_GAP = 0.05;

// The device compiles shaders for each size of head, and slowly, so these have those of the other tests' models.
describe.each([
  { architecture: "qwen35", gpus: 1 },
  { architecture: "granitehybrid", gpus: 1 },
  { architecture: "lfm2", gpus: 2 },
])("$architecture on $gpus", { timeout: 900_000 }, ({ architecture, gpus }) => {
  let cpu, session, plan;
  beforeAll(async () => {
    const modelPath = await hybridModel(architecture, { width: 64, headSize: 32 });
    cpu = await openSession({ ...SHAPE, modelPath, device: "cpu" });
    session = await openSession({ ...SHAPE, modelPath, gpus });
    [, plan] = await Promise.all([cpu.load(), session.load()]);
  });
  afterAll(() => Promise.all([cpu.close(), session.close()]));

  async function expectTheCpusLogprobs(prompt, { answers, logprobs }) {
    for (const [choice, answer] of answers.entries()) {
      const { scores } = await runJob(cpu, [...prompt, ...answer], { maxTokens: 0, promptLogprobs: 0 });
      const gaps = scores.slice(prompt.length - 1).map((score, at) => Math.abs(score - logprobs[choice][at]));
      expect(gaps).toHaveLength(SAMPLED.maxTokens);
      expect(Math.max(...gaps)).toBeLessThan(MOST_GAP);
    }
  }

  test("the states are on the devices, within their ceilings", async () => {
    const { devices } = await session.stats();
    expect(plan.state_bytes).toBe(0);
    expect(plan.devices).toHaveLength(gpus);
    for (const [index, { weights_bytes, kv_bytes, state_bytes, ceiling_bytes }] of plan.devices.entries()) {
      expect(devices[index].bufferBytes).toBeGreaterThan(weights_bytes + kv_bytes + state_bytes);
      expect(devices[index].bufferBytes).toBeLessThanOrEqual(ceiling_bytes);
    }
    expect(plan.devices[0].state_bytes).toBeGreaterThan(0);
  });

  test("more rows than slots share a prefix, answer as the CPU does, and leave no state", async () => {
    const prompts = [0, 1, 2, 3, 4, 5].map((row) => [...PREFIX, row, ...randomTokens(row, 3 * row)]);
    const ends = await Promise.all(prompts.map((prompt) => runJob(session, prompt, SAMPLED)));
    expect(ends.map((end) => end.kvTokensShared)).toEqual([0, 21, 21, 21, 21, 21]);
    for (const [row, end] of ends.entries()) {
      await expectTheCpusLogprobs(prompts[row], end);
      expect(end.retainedBytes).toBe(0);
    }
    await expect.poll(() => session.stats()).toMatchObject({ stateBytesUsed: 0, auditFailures: 0 });
  });

  test("each choice goes on from a copy of the prompt's state", async () => {
    const end = await runJob(session, PREFIX, { ...SAMPLED, choices: 3 });
    expect(new Set(end.answers.map(String)).size).toBe(3);
    await expectTheCpusLogprobs(PREFIX, end);
  });
});
