// Scoring long prompts over a large vocabulary, where one prompt's logits would take 1.2 GB.
import { expect, test } from "vitest";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { MIB, openSupervisor, requestOf } from "../support/engines.js";
import { generatedModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { controlEngines, recordEngineJobs } from "./controls.js";

const JOBS = 16;
const TOKENS = 2048;
const NARROW = { name: "narrow", width: 32, heads: 1, layers: 1, vocabulary: "qwen2", type: "Q8_0" };

test("16 jobs that score 2,048 tokens with 20 alternatives stay under the ceiling", {
  timeout: 900_000,
}, async ({ annotate }) => {
  const shape = { slots: JOBS, context: TOKENS + 1, kvTokens: JOBS * (TOKENS + 1) };
  const { env, allowSteps } = controlEngines({ steps: 0 });
  const { runner } = await openSupervisor({ model: await generatedModel(NARROW), ...shape, env, faults: {} });
  const sent = recordEngineJobs();
  const { enginePid, plan } = runner.status();
  const before = readProcessMemory(enginePid).rssAnonBytes;
  const score = async (_, job) => {
    const prompt = Array.from({ length: TOKENS }, (_, at) => (job + at * 7919) % 150_000);
    const { result, memory } = await runner.run(
      requestOf({ prompt, max_tokens: 1, echo: true, logprobs: 20 }),
    );
    const rows = result.choices[0].logprobs.top_logprobs.filter(
      (top) => top && Object.keys(top).length >= 20,
    );
    return { rows: rows.length, ...memory };
  };
  const running = Array.from({ length: JOBS }, score);
  // All are in the live batch before any has gone far.
  await sent.reached(runner, JOBS);
  allowSteps(1);
  await until(() => sent.admitted.length === JOBS, "every job to be admitted");
  allowSteps();
  const jobs = await Promise.all(running);
  expect(jobs).toMatchObject(Array(JOBS).fill({ rows: TOKENS, kv_tokens_shared: 0, retained_bytes: 0 }));

  const { rssAnonBytes, peakRssBytes } = readProcessMemory(enginePid);
  const [growth, peak, ceiling] = [rssAnonBytes - before, peakRssBytes, plan.ceiling_bytes].map(
    (bytes) => bytes / MIB,
  );
  await annotate(`grew by ${growth.toFixed(2)} MiB; peak ${peak.toFixed(1)} of ${ceiling.toFixed(1)} MiB`);
  expect(peak).toBeLessThanOrEqual(ceiling);
  expect(Math.abs(growth)).toBeLessThanOrEqual(2);
});
