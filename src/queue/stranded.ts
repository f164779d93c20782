// Finds the work that waits for a model which this Redis no longer has a worker for.
import type { Redis } from "ioredis";
import { readDepth } from "./depth.js";
import { internalQueue, key, type QueueKind } from "./keys.js";

export interface StrandedWork {
  model: string;
  jobs: number;
  hasBatchRows: boolean;
}

/** Each of a model's BullMQ queues has a key of this form. */
const QUEUE_META = /:(?:jobs|chunks)\.([^:/]+)[^:]*:meta$/;

/** It scans every key, so it suits a private Redis at start-up. The registry of models forgets those that are not served. */
export async function modelsWithQueues(redis: Redis): Promise<string[]> {
  const models = new Set<string>();
  for await (const keys of redis.scanStream({ match: key("*", "meta"), count: 10_000 }))
    for (const name of keys as string[]) {
      const [, model] = QUEUE_META.exec(name) ?? [];
      if (model) models.add(decodeURIComponent(model));
    }
  return [...models].sort();
}

/** Of models that are not served, those that have work waiting. */
export async function strandedWork(redis: Redis, models: string[]): Promise<StrandedWork[]> {
  async function entries(kind: QueueKind, model: string): Promise<number> {
    const { counts } = await readDepth(redis, internalQueue(kind, model));
    return Object.values(counts).reduce((sum, count) => sum + count);
  }
  const stranded: StrandedWork[] = [];
  for (const model of models) {
    const jobs = await entries("jobs", model);
    const hasBatchRows = (await entries("chunks", model)) > 0;
    if (jobs > 0 || hasBatchRows) stranded.push({ model, jobs, hasBatchRows });
  }
  return stranded;
}
