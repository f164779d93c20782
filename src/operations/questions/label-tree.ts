// Which tokens to score, so as to know how likely each label is. A label is followed only as far as the token that
// tells it from all the others, so labels with different first tokens need a single row of logits.
import type { TokenId } from "../../addon/wire.js";

/** A place where the model is asked how likely each of `next` is, after the prompt and `path`. */
export interface Fork {
  path: TokenId[];
  next: TokenId[];
}

/** Keeps the logarithm finite when longer labels seem to leave nothing. It is about the precision of a logprob. */
const LEAST_REMAINDER = 1e-7;
/** V8 gives an array room for 17 items at its first push. */
const LIST_BYTES = 200;
const ITEM_BYTES = 48;

/** One step of a label: a token of a fork, or none of them for a label that ends there. */
interface Step {
  fork: number;
  token: number | null;
}

export class LabelTree {
  readonly forks: Fork[] = [];
  readonly #steps: Step[][];

  /** Takes the tokens of each label. No two labels may have the same, and none may have no tokens. */
  constructor(spellings: TokenId[][]) {
    this.#steps = spellings.map(() => []);
    this.#addFork(spellings, [...spellings.keys()], []);
  }

  /** What the tree takes of the heap, at most, with a number for each label. */
  get bytes(): number {
    const tokens = this.forks.reduce((sum, { path, next }) => sum + path.length + next.length, 0);
    const steps = this.#steps.reduce((sum, { length }) => sum + length, 0);
    return LIST_BYTES * (2 * this.forks.length + this.#steps.length) + ITEM_BYTES * (tokens + steps);
  }

  /**
   * The log-probability of each label, from those of each fork's `next`. "neutral" is also the start of
   * "neutral or mixed", so the shorter label gets what the longer one leaves.
   */
  logprobs(scores: Float32Array[]): number[] {
    function logprobOf({ fork, token }: Step): number {
      const row = scores[fork] as Float32Array;
      if (token !== null) return row[token] as number;
      const taken = row.reduce((sum, logprob) => sum + Math.exp(logprob), 0);
      return Math.log(Math.max(LEAST_REMAINDER, 1 - taken));
    }
    return this.#steps.map((steps) => steps.reduce((sum, step) => sum + logprobOf(step), 0));
  }

  /** `labels` are the indexes of those that start with `path`. */
  #addFork(spellings: TokenId[][], labels: number[], path: TokenId[]): void {
    const nextOf = (label: number) => spellings[label]?.[path.length];
    const next = [...new Set(labels.flatMap((label) => nextOf(label) ?? []))];
    const fork = this.forks.push({ path, next }) - 1;
    for (const label of labels) {
      const token = nextOf(label);
      this.#steps[label]?.push({ fork, token: token === undefined ? null : next.indexOf(token) });
    }
    for (const token of next) {
      const sharing = labels.filter((label) => nextOf(label) === token);
      if (sharing.length > 1) this.#addFork(spellings, sharing, [...path, token]);
    }
  }
}
