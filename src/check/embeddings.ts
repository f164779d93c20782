// Compares an encoder's vectors on the device with those of plain llama.cpp on the CPU.
// The engine packs the prompts into steps, and the reference embeds each alone.
import { randomPrompt, runJob } from "./jobs.js";
import { embedOnPlainLlama } from "./plain-llama.js";
import type { Rig, Verdict } from "./rig.js";

/** More prompts than slots, in steps of several widths. Each is cut to fit the context. */
const PROMPT_LENGTHS = [290, 1, 65, 33, 130, 2, 17];
/** Between two vectors, as a share of the reference's length. */
const MOST_DISTANCE = 0.015;

/** A vector that is missing, of another width or not all numbers is infinitely far. */
function distanceBetween(vector: number[], reference: number[] = []): number {
  const gaps = vector.map((value, at) => value - Number(reference[at]));
  const distance = Math.hypot(...gaps) / Math.hypot(...reference);
  return vector.length === reference.length && !Number.isNaN(distance) ? distance : Number.POSITIVE_INFINITY;
}

export function judgeVectors(actual: number[][], reference: number[][]): Verdict {
  const largest = Math.max(...actual.map((vector, at) => distanceBetween(vector, reference[at])));
  return {
    ok: largest <= MOST_DISTANCE,
    detail: `${actual.length} vectors: largest distance ${largest.toFixed(4)} (at most ${MOST_DISTANCE})`,
  };
}

export async function compareEmbeddings(rig: Rig): Promise<Verdict> {
  const shape = rig.sizes.wholePrompts;
  const recipe = {
    architecture: "bert",
    type: "F32",
    heads: 4,
    headSize: 64,
    context: shape.context,
  } as const;
  const files = await rig.generate(recipe);
  const prompts = PROMPT_LENGTHS.map((length) => randomPrompt(`${length}`, Math.min(length, shape.context)));
  const results = await rig.withEngine(files, shape, ({ session }) =>
    Promise.all(prompts.map((prompt) => runJob(session, prompt, { maxTokens: 0 }))),
  );
  const vectors = results.map(({ vector }) => vector);
  return judgeVectors(vectors, await embedOnPlainLlama(files.model, prompts, rig.threads));
}
