// The timed checks. They report a speed, and fail only if the work was not all done.
import { rm } from "node:fs/promises";
import type { Session } from "../engine/session.js";
import { messageOf } from "../protocol/errors.js";
import { randomPrompt, runJob } from "./jobs.js";
import { judgeCeilings } from "./memory.js";
import { QWEN3_8B, type Recipe } from "./models/generate.js";
import { type Timing, timeOnPlainLlama, type Workload } from "./plain-llama.js";
import type { LoadedEngine, ModelFiles, Rig, Verdict } from "./rig.js";

interface BatchSize {
  jobs: number;
  promptTokens: number;
  answerTokens: number;
}

export const BENCHMARKS = {
  "8b": { recipe: QWEN3_8B, jobs: 64, promptTokens: 1024, answerTokens: 256 },
  small: { recipe: { tiled: true }, jobs: 8, promptTokens: 96, answerTokens: 32 },
} satisfies Record<string, BatchSize & { recipe: Partial<Recipe> }>;

export type BenchmarkName = keyof typeof BENCHMARKS;

/** No two prompts start with the same token, so none has a prefix to share. */
function batchOf({ jobs, promptTokens, answerTokens }: BatchSize): Workload["jobs"] {
  return Array.from({ length: jobs }, (_, index) => ({
    prompt: [index, ...randomPrompt(`batch ${index}`, promptTokens - 1)],
    maxTokens: answerTokens,
  }));
}

async function timeOnEngine(session: Session, jobs: Workload["jobs"]): Promise<Timing> {
  const start = performance.now();
  const results = await Promise.all(
    jobs.map(({ prompt, maxTokens }) => runJob(session, prompt, { maxTokens })),
  );
  const sum = (counts: number[]) => counts.reduce((total, count) => total + count, 0);
  return {
    seconds: (performance.now() - start) / 1000,
    computed:
      sum(jobs.map(({ prompt }) => prompt.length)) - sum(results.map(({ end }) => end.kvTokensShared)),
    generated: sum(results.map(({ answer }) => answer.length)),
  };
}

function didAllWork({ jobs, promptTokens, answerTokens }: BatchSize, timing: Timing): boolean {
  return timing.computed === jobs * promptTokens && timing.generated === jobs * answerTokens;
}

const describeSize = ({ jobs, promptTokens, answerTokens }: BatchSize) =>
  `${jobs} jobs of ${promptTokens} tokens in and ${answerTokens} out`;

const describeTiming = ({ seconds, generated }: Timing) =>
  `${generated} tokens in ${seconds.toFixed(2)} s, ${Math.round(generated / seconds)} a second`;

export async function checkBatch({ session, plan }: LoadedEngine): Promise<Verdict> {
  const size = { jobs: plan.slots, promptTokens: plan.context >> 1, answerTokens: plan.context >> 3 };
  const timing = await timeOnEngine(session, batchOf(size));
  return { ok: didAllWork(size, timing), detail: `${describeSize(size)}: ${describeTiming(timing)}` };
}

/** The engine, and then a plain loop that has a cache for each slot, with the same plug-in and step width. */
async function timeBothSides(rig: Rig, files: ModelFiles, size: BatchSize): Promise<Verdict> {
  const jobs = batchOf(size);
  const slots = size.jobs;
  const slotTokens = size.promptTokens + size.answerTokens;
  const shape = { slots, context: slotTokens, kvTokens: slots * slotTokens };

  const ours = await rig.withEngine(files, shape, async (engine) => {
    const { session, plan } = engine;
    await runJob(session, randomPrompt("warm-up", size.promptTokens), { maxTokens: 4 });
    return {
      timing: await timeOnEngine(session, jobs),
      ceilings: await judgeCeilings(engine),
      attention: session.attention,
      setting: { device: session.device, plugin: session.plugin, stepTokens: plan.step_tokens },
    };
  });
  // The engine has ended by now, so the two never share the device.
  const theirs = await timeOnPlainLlama({
    ...files,
    ...ours.setting,
    threads: rig.threads,
    slots,
    slotTokens,
    jobs,
  });
  return {
    ok: didAllWork(size, ours.timing) && didAllWork(size, theirs) && ours.ceilings.ok,
    detail:
      `${(theirs.seconds / ours.timing.seconds).toFixed(2)}x the plain loop, on ${describeSize(size)}. ` +
      `Plateau: ${describeTiming(ours.timing)}; ${ours.attention} attention; ${ours.ceilings.detail}. ` +
      `Plain loop: ${describeTiming(theirs)}`,
  };
}

export async function runBenchmark(rig: Rig, name: BenchmarkName, type: Recipe["type"]): Promise<Verdict> {
  const { recipe, ...size } = BENCHMARKS[name];
  const files = await rig.generate({ ...recipe, type });
  // The disk need hold only one benchmark's model at a time.
  return timeBothSides(rig, files, size).finally(() => rm(files.model));
}

/** A card that is too small for the benchmark's BF16 weights has no fault. Any other error is thrown again. */
export function passIfTooLarge(error: unknown): Verdict {
  if (!messageOf(error).includes("over its budget")) throw error;
  return { ok: true, detail: `Not run. ${messageOf(error)}` };
}
