// What embedding and reranking have in common: an engine job for each prompt, which gives one vector.
import { promptOnlyJob } from "./engine-jobs.js";
import type { WorkContext } from "./operation.js";

/** A prompt waits as an engine job, with its promises and listeners. */
export const JOB_HEAP_BYTES = 4096;

interface VectorReply<Item, Reply> {
  /** The most that it takes of the worker's heap. */
  replyBytes: number;
  itemOf(vector: Float32Array, index: number): Item;
  replyOf(items: Item[]): Reply;
}

export function vectorWork<Item, Reply>(
  prompts: Int32Array[],
  context: WorkContext,
  { replyBytes, itemOf, replyOf }: VectorReply<Item, Reply>,
) {
  const items = new Array<Item>(prompts.length);
  const tokens = prompts.reduce((sum, prompt) => sum + prompt.length, 0);
  const writer = {
    addMeasures(job: number, vector: Float32Array) {
      items[job] = itemOf(vector, job);
    },
    finish: () => ({
      ...replyOf(items),
      model: context.model,
      system_fingerprint: context.fingerprint,
      usage: { prompt_tokens: tokens, total_tokens: tokens },
    }),
  };
  const jobs = prompts.map((prompt) => promptOnlyJob(prompt, context));
  return { jobs, heap: { replyBytes: replyBytes + jobs.length * JOB_HEAP_BYTES }, writer };
}
