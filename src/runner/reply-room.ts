// A reply's room in the worker's memory plan. Most replies reserve their longest form before their job starts. One with
// many logprobs is several times smaller as the engine's events, so it is kept as those, and reserves the rest at its end.
import { setImmediate } from "node:timers/promises";
import type { Probe, Progress, Scores } from "../addon/wire.js";
import type { ReplyHeap, Writer } from "../operations/operation.js";
import type { Reply } from "../operations/registry.js";
import { WORKER_PLAN } from "../protocol/process-plan.js";
import { ByteBudget } from "../system/byte-budget.js";
import type { Rank } from "../system/gate.js";

const EVENTS_BETWEEN_YIELDS = 256;

export class ReplyBudgets {
  readonly replies = new ByteBudget(WORKER_PLAN.replies_bytes);
  readonly events = new ByteBudget(WORKER_PLAN.events_bytes);
}

/** Stands before an operation's writer. Disposing gives back all that `takeReservation` has not taken. */
export class ReplyRoom implements Disposable {
  #forReply: Disposable | undefined;
  #forEvents: Disposable | undefined;
  readonly #keptEvents: (() => void)[] = [];

  constructor(
    private readonly budgets: ReplyBudgets,
    private readonly writer: Writer<Reply>,
    private readonly heap: ReplyHeap,
    private readonly rank: Rank,
  ) {}

  /** Waits for room to run the job. False if `signal` aborts first. */
  async enter(signal?: AbortSignal): Promise<boolean> {
    const { replyBytes, eventBytes } = this.heap;
    const { events, replies } = this.budgets;
    if (eventBytes < replyBytes / 2) this.#forEvents = await events.reserve(eventBytes, signal, this.rank);
    else this.#forReply = await replies.reserve(replyBytes, signal, this.rank);
    return (this.#forEvents ?? this.#forReply) !== undefined;
  }

  addPromptScores(job: number, scores: Scores): void {
    this.writer.addPromptScores?.(job, scores);
  }

  addProgress(job: number, progress: Progress): void {
    if (this.#forReply) this.writer.addProgress?.(job, progress);
    else this.#keptEvents.push(() => this.writer.addProgress?.(job, progress));
  }

  async probesOf(job: number): Promise<Probe[]> {
    return (await this.writer.probesOf?.(job)) ?? [];
  }

  addMeasures(job: number, values: Float32Array): void {
    this.writer.addMeasures?.(job, values);
  }

  /** Undefined if `signal` aborts while it waits for room. */
  async finish(cachedTokens: number, signal: AbortSignal): Promise<Reply | undefined> {
    this.#forReply ??= await this.budgets.replies.reserve(this.heap.replyBytes, signal, this.rank);
    if (!this.#forReply) return undefined;
    for (const [index, write] of this.#keptEvents.splice(0).entries()) {
      if (index % EVENTS_BETWEEN_YIELDS === 0) await setImmediate();
      write();
    }
    return this.writer.finish(cachedTokens);
  }

  /** The finished reply's bytes, for a caller who will hold it for a while. */
  takeReservation(): Disposable | undefined {
    const reservation = this.#forReply;
    this.#forReply = undefined;
    return reservation;
  }

  [Symbol.dispose](): void {
    this.#forEvents?.[Symbol.dispose]();
    this.#forReply?.[Symbol.dispose]();
  }
}
