// Keeps rows from starving. Jobs go ahead of them, so under a steady load of jobs no row would ever start.
// When none runs, the one that has waited longest goes to the front: batches keep one slot, and jobs the rest.

import type { RowRunner } from "../batch/feed.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { Outcome, Runner, RunOptions } from "../runner/runner.js";

const FRONT_PRIORITY = 1;
const PATIENCE_MS = 500;

export class Turns implements RowRunner {
  /** Each waiting row's way out of the engine's line, oldest first. */
  readonly #waiting = new Set<AbortController>();
  /** Rows that run, or that wait at the front. */
  #favoured = 0;
  #lastEndedAt = performance.now();
  readonly #timer = setInterval(() => this.#promote(), PATIENCE_MS).unref();

  constructor(private readonly runner: Runner) {}

  get model() {
    return this.runner.model;
  }

  async run(request: InferenceRequest, options: RunOptions): Promise<Outcome> {
    const leave = new AbortController();
    const abort = () => leave.abort();
    if (options.signal?.aborted) abort();
    options.signal?.addEventListener("abort", abort);
    let counted = false;
    const favour = () => {
      this.#waiting.delete(leave);
      if (!counted) this.#favoured++;
      counted = true;
    };
    if (this.#waiting.size + this.#favoured === 0) this.#lastEndedAt = performance.now();
    this.#waiting.add(leave);
    const outcome = await this.runner.run(request, { ...options, signal: leave.signal, onAdmitted: favour });
    try {
      if (outcome.status !== "cancelled" || !leave.signal.aborted || options.signal?.aborted) return outcome;
      favour();
      return await this.runner.run(request, { ...options, priority: FRONT_PRIORITY });
    } finally {
      options.signal?.removeEventListener("abort", abort);
      this.#waiting.delete(leave);
      if (counted) this.#favoured--;
      this.#lastEndedAt = performance.now();
    }
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #promote(): void {
    if (this.#favoured > 0 || performance.now() - this.#lastEndedAt < PATIENCE_MS) return;
    const [oldest] = this.#waiting;
    oldest?.abort();
  }
}
