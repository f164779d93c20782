// The engine on the models that test/engine/states.test.js leaves out: those with no attention at all, and those
// whose steps are split for llama.cpp's own recurrent operations.
import { expect, onTestFinished, test, vi } from "vitest";
import { hybridModel } from "../support/models.js";
import { spoiledModel } from "./nan-suite.js";
import { openSession, randomTokens, runJob } from "./sessions.js";

const SHAPE = { device: "cpu", slots: 6, context: 128, kvTokens: 1024, stepTokens: 32 };
const PREFIX = randomTokens(100, 40);
/** Of unequal lengths, so that steps mix prompts and answers. */
const PROMPTS = [0, 1, 2, 3, 4, 5].map((row) => [...PREFIX, row, ...randomTokens(row, 9 * row)]);

async function load(modelPath, kernels) {
  vi.stubEnv("PLATEAU_CPU_KERNELS", kernels);
  const session = await openSession({ ...SHAPE, modelPath }).finally(() => vi.unstubAllEnvs());
  onTestFinished(() => session.close());
  return { session, plan: await session.load() };
}

const allAtOnce = (session, fields) => Promise.all(PROMPTS.map((prompt) => runJob(session, prompt, fields)));

const closeTo = (values) => values.map((value) => expect.closeTo(value, 1));

test.each([
  { architecture: "mamba", kernels: "", attends: false },
  { architecture: "mamba2", kernels: "", attends: false },
  { architecture: "jamba", kernels: "", attends: true },
  { architecture: "qwen35", kernels: "ggml", attends: true },
])(
  "$architecture $kernels answers in a batch as it scores alone",
  async ({ architecture, kernels, attends }) => {
    const { session, plan } = await load(await hybridModel(architecture), kernels);
    expect(plan.state_bytes).toBeGreaterThan(0);
    expect(plan.kv_bytes > 0).toBe(attends);

    const ends = await allAtOnce(session, { choices: 2, logprobs: 0, sampling: { temperature: 1 } });
    expect(ends.map((end) => end.kvTokensShared)).toEqual([0, 40, 40, 40, 40, 40]);
    for (const [row, { answers, logprobs, retainedBytes }] of ends.entries()) {
      const scoring = { maxTokens: 0, promptLogprobs: 0 };
      const { scores } = await runJob(session, [...PROMPTS[row], ...answers[1]], scoring);
      expect(logprobs[1]).toEqual(closeTo(scores.slice(-answers[1].length)));
      expect(retainedBytes).toBe(0);
    }
    await expect.poll(() => session.stats()).toMatchObject({ stateBytesUsed: 0, auditFailures: 0 });
  },
);

test("a split step gives each prompt its own vector", async () => {
  const LAST_TOKEN = 3;
  const { session } = await load(await spoiledModel("qwen35", LAST_TOKEN), "ggml");
  const ends = await allAtOnce(session, { maxTokens: 0 });
  for (const [row, { measures }] of ends.entries()) {
    expect(measures).toEqual(closeTo((await runJob(session, PROMPTS[row], { maxTokens: 0 })).measures));
    if (row > 0) expect(measures).not.toEqual(closeTo(ends[0].measures));
  }
});
