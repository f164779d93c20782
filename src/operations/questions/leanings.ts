// A question's log-probabilities for an empty state, kept so that only the first rows of a batch pay for them.
import { createHash } from "node:crypto";
import { LRUCache } from "lru-cache";

const MOST_BYTES = 256 * 2 ** 10;
/** The key, the array and the cache's own records. */
const ENTRY_BYTES = 256;

/** For one loaded model. It holds digests and numbers, and no text. */
export class Leanings extends LRUCache<string, number[]> {
  constructor() {
    super({ maxSize: MOST_BYTES, sizeCalculation: ({ length }) => ENTRY_BYTES + 8 * length });
  }
}

/** The owner is part of it, or the time and the receipt of a request would show what other owners have asked. */
export function leaningKey(
  { owner, model }: { owner: string; model: string },
  labels: string[],
  emptyPrompt: Int32Array,
): string {
  return createHash("sha256")
    .update(JSON.stringify([owner, model, labels]))
    .update(emptyPrompt)
    .digest("base64");
}
