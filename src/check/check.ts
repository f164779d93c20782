// Runs every check on one device. Each has an engine of its own, so one that crashes fails alone.
import type { Attention } from "../plan/planner.js";
import { messageOf } from "../protocol/errors.js";
import { compareEmbeddings } from "./embeddings.js";
import { checkGreedy } from "./greedy.js";
import { COMPARISONS, compareLogprobs } from "./logprobs.js";
import { checkCeiling, checkSoak } from "./memory.js";
import type { LoadedEngine, Rig, Verdict } from "./rig.js";
import { type BenchmarkName, checkBatch, passIfTooLarge, runBenchmark } from "./speed.js";

export type CheckResult = Verdict & { name: string };

export interface Report {
  ok: boolean;
  /** "cpu", or the names of the GPUs. If no engine started, the device that was asked for. */
  device: string;
  /** Null if no engine started. */
  attention: Attention | null;
  checks: CheckResult[];
}

export interface CheckOptions {
  /** Of CHECK_NAMES. By default, all. */
  only?: string[];
  benchmark?: BenchmarkName;
  /** Called as each check ends. */
  onResult?(result: CheckResult): void;
}

type Check = () => Promise<Verdict>;
type PoolCheck = (engine: LoadedEngine) => Promise<Verdict>;

/** Each makes a model of its own. */
const MODEL_CHECKS: Record<string, (rig: Rig) => Promise<Verdict>> = {
  embedder: compareEmbeddings,
  greedy: checkGreedy,
};
const POOL_CHECKS: Record<string, PoolCheck> = { ceiling: checkCeiling, soak: checkSoak, batch: checkBatch };
export const CHECK_NAMES = [COMPARISONS, MODEL_CHECKS, POOL_CHECKS].flatMap((checks) => Object.keys(checks));

async function onPool(rig: Rig, check: PoolCheck): Promise<Verdict> {
  const { pool } = rig.sizes;
  const { slots = pool.slots, context = pool.context, stepTokens = pool.stepTokens } = rig.options;
  const files = await rig.generate({ context }, { withAdapter: true });
  return rig.withEngine(files, { slots, context, stepTokens }, check);
}

function describeStart({ session, plan }: LoadedEngine): string {
  const device = plan.devices.map(({ name, description }) => `${name} (${description})`).join(", ") || "cpu";
  const cublas = session.cublasWidth ? `, and cuBLAS from ${session.cublasWidth} tokens` : "";
  return [`${device}, with ${session.attention} attention${cublas}.`, ...session.notices].join(" ");
}

export async function runChecks(
  rig: Rig,
  { only = CHECK_NAMES, benchmark, onResult }: CheckOptions = {},
): Promise<Report> {
  const report: Report = { ok: true, device: rig.options.device ?? "auto", attention: null, checks: [] };
  async function run(name: string, check: Check): Promise<void> {
    const verdict = await check().catch((error) => ({ ok: false, detail: messageOf(error) }));
    const result = { name, ...verdict };
    report.ok &&= result.ok;
    report.checks.push(result);
    onResult?.(result);
  }

  await run("start", async () => {
    await rig.chooseSizes();
    return onPool(rig, async (engine) => {
      report.device = engine.session.device;
      report.attention = engine.session.attention;
      return { ok: true, detail: describeStart(engine) };
    });
  });
  if (!report.ok) return report;
  for (const [name, comparison] of Object.entries(COMPARISONS)) {
    if (only.includes(name)) await run(name, () => compareLogprobs(rig, comparison));
  }
  for (const [name, check] of Object.entries(MODEL_CHECKS)) {
    if (only.includes(name)) await run(name, () => check(rig));
  }
  for (const [name, check] of Object.entries(POOL_CHECKS)) {
    if (only.includes(name)) await run(name, () => onPool(rig, check));
  }
  if (benchmark) {
    await run("benchmark", () => runBenchmark(rig, benchmark, "Q8_0"));
    await run("benchmark BF16", () => runBenchmark(rig, benchmark, "BF16").catch(passIfTooLarge));
  }
  return report;
}
