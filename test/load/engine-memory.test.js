// The soak's work and verdict on an engine alone: for models that the soak does not run, and for a planted leak.
import { expect, test } from "vitest";
import { drive } from "../../bench/soak/drive.js";
import { ADAPTER, CONTEXT, MODEL, TEMPLATE } from "../../bench/soak/kinds.js";
import { tableOf } from "../../bench/soak/report.js";
import { failuresOf } from "../../bench/soak/verdict.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { importQuantized } from "../model/import-quantized.js";
import { MIB, openSupervisor, requestOf } from "../support/engines.js";
import { hybridModel, tinyAdapter, tinyMixtral, tinyModel } from "../support/models.js";
import { until } from "../support/processes.js";

const SLOTS = 16;

async function runMix({ model, faults, cancels = true, ...work }) {
  const lora = { [ADAPTER]: await tinyAdapter(1, { base: model }) };
  const sizes = { slots: SLOTS, context: CONTEXT, kvTokens: SLOTS * CONTEXT };
  const { runner } = await openSupervisor({
    model,
    modelName: MODEL,
    faults,
    lora,
    chatTemplate: TEMPLATE,
    ...sizes,
  });
  const { enginePid, plan } = runner.status();
  const engine = {
    async run({ body, stopAfterMs }) {
      const signal = cancels && stopAfterMs !== undefined ? AbortSignal.timeout(stopAfterMs) : undefined;
      const { status, error, memory } = await runner.run(requestOf(body), { signal });
      return memory.retained_bytes > 0 ? "retaining memory" : (error?.message ?? status);
    },
    sample: () => ({ engine: readProcessMemory(enginePid).rssAnonBytes }),
    audit: () => ({ problems: [] }),
  };
  const settings = { seed: 1, concurrency: 2 * SLOTS, from: work.jobs / 2, ...work };
  const record = await drive(engine, settings, () => {});
  // The engine is read four times a second, and its latest reading may be of a moment when jobs had every slot.
  await until(() => runner.status().stats.jobsRunning === 0, "a reading of the idle engine");
  expect(runner.status()).toMatchObject({ enginePid, stats: { auditFailures: 0 } });
  expect(readProcessMemory(enginePid).peakRssBytes).toBeLessThanOrEqual(plan.ceiling_bytes);
  return { failures: failuresOf(record, settings), table: tableOf(record, settings), runner };
}

test("a mixture of experts stays flat, though its graph depends on each step's routing", async ({
  annotate,
}) => {
  const { failures, table } = await runMix({ model: await tinyMixtral(), mix: "generation", jobs: 1200 });
  await annotate(table);
  expect(failures).toEqual([]);
});

test("a hybrid stays flat, and no state is left behind", async ({ annotate }) => {
  const model = await hybridModel("qwen35", { type: "Q8_0" });
  const { failures, table } = await runMix({ model, mix: "generation", jobs: 1200 });
  await annotate(table);
  expect(failures).toEqual([]);
});

test.for([
  ["an attention model", tinyModel],
  ["a hybrid", () => hybridModel("qwen35", { type: "Q8_0" })],
])("%s stays flat while kept prefixes come and go", async ([, modelOf], { annotate }) => {
  const { failures, table, runner } = await runMix({
    model: await modelOf(),
    mix: "conversations",
    jobs: 1200,
  });
  await annotate(table);
  expect(failures).toEqual([]);
  expect(runner.status().stats.kvTokensKept).toBeGreaterThan(0);
});

// People have reported this growth of other engines.
test("Qwen2 in AWQ stays flat under schemas and tools", { timeout: 900_000 }, async ({ annotate }) => {
  const model = await importQuantized("qwen2", "AWQ", { max_position_embeddings: 4096, tokenizer: "qwen2" });
  const { failures, table } = await runMix({ model, mix: "schemas", jobs: 1200 });
  await annotate(table);
  expect(failures).toEqual([]);
});

test("an engine process gathers no garbage, which would rise and fall by 1.6 MiB", async () => {
  const { runner } = await openSupervisor();
  let [lowest, rise] = [Infinity, 0];
  for (let job = 0; job < 4000; job++) {
    await runner.run(requestOf({ prompt: "a", max_tokens: 1 }));
    const bytes = readProcessMemory(runner.status().enginePid).rssAnonBytes;
    lowest = Math.min(lowest, bytes);
    rise = Math.max(rise, bytes - lowest);
  }
  expect(rise).toBeLessThan(MIB / 2);
});

test("a planted heap leak fails the verdict", async () => {
  // With one job at a time and none cancelled, every run has the same steps. They leak too little to reach the ceiling.
  const work = { mix: "generation", jobs: 120, concurrency: 1, cancels: false };
  const { failures } = await runMix({
    model: await tinyModel(),
    faults: { leakBytesPerStep: 4 * 1024 },
    ...work,
  });
  expect(failures).toEqual([expect.stringMatching(/^Growth of engine: [\d.]+ MiB, over the bound of 2\.$/)]);
});
