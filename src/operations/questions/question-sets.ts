// What a set of questions needs whatever the state is, kept so that only the first rows of a batch pay for it.
import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { stringifyJson } from "../../protocol/json.js";
import type { Question } from "../../protocol/questions.js";
import type { Labels } from "./prompts.js";

const MOST_BYTES = 2 * 2 ** 20;
const IDLE_MS = 5 * 60_000;
/** The key, a question's objects and the cache's own records. */
const QUESTION_BYTES = 1024;

export interface KnownQuestion {
  labels: Labels;
  /** The labels' log-probabilities for an empty state, once a request has computed them. */
  leaning?: number[];
}

/** For one loaded model. It holds the labels' first tokens, and nothing of a state, an instruction or an example. */
export class QuestionSets extends LRUCache<string, KnownQuestion[]> {
  constructor() {
    super({
      maxSize: MOST_BYTES,
      sizeCalculation: (set) => set.reduce((sum, { labels }) => sum + QUESTION_BYTES + labels.tree.bytes, 0),
      ttl: IDLE_MS,
      ttlAutopurge: true,
      updateAgeOnGet: true,
    });
  }
}

/**
 * The owner is part of the key, or the time and the receipt of a request would show what other owners have asked.
 * `datedText` is too, since a template that prints the date has another empty prompt each day.
 */
export function questionSetKey(
  { owner, model }: { owner: string; model: string },
  questions: Question[],
  datedText: string,
): string {
  return hash("sha256", stringifyJson([owner, model, datedText, questions]), "base64");
}
