// The plan against the kernel's count, with the pool filled to its last cell.
import { expect, onTestFinished, test } from "vitest";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { generatedModel, hybridModel, realModel, wideVocabularyModel } from "../support/models.js";
import { MIB, openSession, randomTokens, runJob } from "./sessions.js";

const longPoolModel = () => generatedModel({ name: "long-pool", layers: 4, heads: 4, headSize: 64 });
const largeStatesModel = () =>
  hybridModel("qwen35", {
    type: "Q8_0",
    width: 256,
    heads: 4,
    layers: 8,
    attentionInterval: 4,
    stateSize: 128,
  });

test.for([
  ["mostly weights", realModel, { slots: 8, context: 128 }],
  ["a 152k vocabulary", wideVocabularyModel, { slots: 16, context: 512 }],
  ["mostly KV", longPoolModel, { slots: 128, context: 256 }],
  ["mostly states", largeStatesModel, { slots: 64, context: 64 }],
])(
  "a full engine is under its ceiling, and above four fifths of it: %s",
  async ([, model, shape], { annotate }) => {
    const { slots, context } = shape;
    const session = await openSession({ ...shape, kvTokens: slots * context, modelPath: await model() });
    onTestFinished(() => session.close());
    const onPaper = await session.plan();
    const plan = await session.load();
    const rehearsed = readProcessMemory(session.link.pid);

    // An answer outlasts the prefill of all later jobs, so that they hold their cells together.
    const maxTokens = context / 2;
    const fields = { maxTokens, logprobs: 20, sampling: { temperature: 1, topP: 0.95 } };
    const jobs = Array.from({ length: slots }, (_, seed) =>
      runJob(session, randomTokens(seed, context - maxTokens), fields),
    );
    for (const end of await Promise.all(jobs)) expect(end.ending).toBe("completed");

    const { peakRssBytes, rssAnonBytes } = readProcessMemory(session.link.pid);
    const mib = (bytes) => (bytes / MIB).toFixed(1);
    await annotate(
      `on paper ${mib(onPaper.ceiling_bytes)}, ceiling ${mib(plan.ceiling_bytes)}, peak ${mib(peakRssBytes)}, ` +
        `above the rehearsal ${mib(rssAnonBytes - rehearsed.rssAnonBytes)} MiB`,
    );
    expect(peakRssBytes).toBeLessThanOrEqual(plan.ceiling_bytes);
    expect(peakRssBytes).toBeGreaterThanOrEqual(0.8 * plan.ceiling_bytes);
    expect(rssAnonBytes - rehearsed.rssAnonBytes).toBeLessThan(8 * MIB);
    expect(plan.ceiling_bytes).toBeLessThanOrEqual(1.05 * onPaper.ceiling_bytes);
  },
);
