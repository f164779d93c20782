// Compares the engine's logprobs on the device with those of plain llama.cpp on the CPU.
// The engine runs the jobs together, and the reference then scores each alone, on the tokens that the engine chose.
import { randomPrompt, runJob } from "./jobs.js";
import { median } from "./median.js";
import type { Recipe } from "./models/generate.js";
import { type Sequence, scoreOnPlainLlama } from "./plain-llama.js";
import type { LoadedEngine, ModelOptions, Rig, Verdict } from "./rig.js";

/** How far a logprob may be from the reference, in nats. README.md in this folder explains the gaps. */
export interface Tolerance {
  medianGap: number;
  outlierGap: number;
  /** The share of tokens that may be outliers. */
  outlierShare: number;
}

export interface Comparison extends ModelOptions {
  recipe: Partial<Recipe>;
  tolerance: Tolerance;
  /** The engine's shape, if it is not the usual one. */
  shape?: "wholePrompts" | "wideSteps";
}

const FLOATS: Tolerance = { medianGap: 0.04, outlierGap: 0.4, outlierShare: 0 };
/** Activations, and on a GPU some sums, are rounded to 16 bits. */
const HALVES: Tolerance = { medianGap: 0.08, outlierGap: 0.6, outlierShare: 0 };
/** Each back end rounds activations to 8 bits in its own way. */
const QUANTIZED: Tolerance = { medianGap: 0.2, outlierGap: 1, outlierShare: 0 };
/** Rounding can send a token to another expert. */
const ROUTED: Tolerance = { ...QUANTIZED, outlierShare: 0.03 };

/** Attention and states are compared on F32 weights, where no rounding hides a small fault. */
export const COMPARISONS: Record<string, Comparison> = {
  "heads of 64": {
    recipe: { type: "F32", architecture: "llama", heads: 4, headSize: 64 },
    tolerance: FLOATS,
  },
  "heads of 128": { recipe: { type: "F32", headSize: 128 }, tolerance: FLOATS },
  "grouped heads": { recipe: { type: "F32", heads: 8, kvHeads: 2 }, tolerance: FLOATS },
  adapter: { recipe: {}, withAdapter: true, tolerance: QUANTIZED },
  experts: { recipe: { architecture: "llama", experts: 4 }, tolerance: ROUTED },
  "delta net": { recipe: { type: "F32", architecture: "qwen35" }, tolerance: FLOATS },
  "Mamba-2": { recipe: { type: "F32", architecture: "granitehybrid" }, tolerance: FLOATS },
  T5: {
    recipe: { type: "F32", architecture: "t5", heads: 4, headSize: 64 },
    shape: "wholePrompts",
    tolerance: FLOATS,
  },
  BF16: { recipe: { type: "BF16" }, tolerance: HALVES },
  F16: { recipe: { type: "F16" }, tolerance: HALVES },
  Q4_K_M: { recipe: { type: "F32" }, quant: "Q4_K_M", tolerance: QUANTIZED },
  Q4_1: { recipe: { type: "F32" }, quant: "Q4_1", tolerance: QUANTIZED },
  "wide steps": { recipe: { type: "F32" }, quant: "Q4_K_M", shape: "wideSteps", tolerance: QUANTIZED },
};

/** Each is cut to fit the context, and the longest still takes more than one step. */
const PROMPT_LENGTHS = [1100, 1, 65, 33, 130];
const ANSWER_TOKENS = 24;
/** Two more jobs start with this prefix, which ends inside a page. */
const PREFIX = randomPrompt("prefix", 75);

type ScoredSequence = Sequence & { logprobs: number[] };

/** With an adapter, the first four jobs use it and the others do not. */
function runTogether({ session, plan }: LoadedEngine, withAdapter: boolean): Promise<ScoredSequence[]> {
  const scoresPrompt = !session.facts.encoderDecoder;
  const jobs = [
    // A prompt that is scored is computed in full, so these two are not.
    ...["a", "b"].map((name) => ({ prompt: [...PREFIX, ...randomPrompt(name, 5)], scoresPrompt: false })),
    ...PROMPT_LENGTHS.map((length) => ({ prompt: randomPrompt(`${length}`, length), scoresPrompt })),
  ];
  return Promise.all(
    jobs.map(async ({ prompt: whole, scoresPrompt }, index) => {
      const prompt = whole.slice(0, plan.context - ANSWER_TOKENS);
      const adapted = withAdapter && index < 4;
      const { answer, logprobs } = await runJob(session, prompt, {
        maxTokens: ANSWER_TOKENS,
        logprobs: 0,
        promptLogprobs: scoresPrompt ? 0 : null,
        adapter: adapted ? 0 : null,
        sampling: { temperature: 1, seed: index },
      });
      if (logprobs.length !== ANSWER_TOKENS + (scoresPrompt ? prompt.length - 1 : 0))
        throw new Error(`A job ended after ${logprobs.length} logprobs.`);
      return { prompt, answer, adapted, logprobs };
    }),
  );
}

/** The lists end at the same token. A logprob that is not a number is infinitely wrong. */
function gapsBetween(logprobs: number[], reference: number[]): number[] {
  return logprobs.map((logprob, at) => {
    const gap = Math.abs(logprob - Number(reference.at(at - logprobs.length)));
    return Number.isNaN(gap) ? Number.POSITIVE_INFINITY : gap;
  });
}

/** Each prompt and each answer is judged alone, so that a fault in decoding cannot hide among prompt tokens. */
export function judgeLogprobs(actual: number[][], reference: number[][], tolerance: Tolerance): Verdict {
  const { medianGap, outlierGap, outlierShare } = tolerance;
  const gaps = actual.map((logprobs, job) => gapsBetween(logprobs, reference[job] ?? []));
  const parts = gaps.flatMap((own) => [own.slice(0, -ANSWER_TOKENS), own.slice(-ANSWER_TOKENS)]);
  const worstMedian = Math.max(...parts.map(median));
  const all = gaps.flat();
  const outliers = all.filter((gap) => gap > outlierGap).length;
  const mostOutliers = Math.floor(outlierShare * all.length);
  return {
    ok: worstMedian <= medianGap && outliers <= mostOutliers && all.every(Number.isFinite),
    detail:
      `${all.length} logprobs: median gap ${worstMedian.toFixed(3)} (at most ${medianGap}), ` +
      `${outliers} over ${outlierGap} (at most ${mostOutliers}), largest ${Math.max(...all).toFixed(3)}`,
  };
}

export async function compareLogprobs(
  rig: Rig,
  { recipe, tolerance, shape, withAdapter = false, quant }: Comparison,
): Promise<Verdict> {
  const files = await rig.generate(recipe, { withAdapter, quant });
  return rig.withEngine(files, rig.sizes[shape ?? "comparison"], async (engine) => {
    const sequences = await runTogether(engine, withAdapter);
    const reference = await scoreOnPlainLlama(files, sequences, rig.threads);
    const actual = sequences.map(({ logprobs }) => logprobs);
    const { ok, detail } = judgeLogprobs(actual, reference, tolerance);
    return { ok, detail: `${detail}; ${engine.session.attention} attention` };
  });
}
