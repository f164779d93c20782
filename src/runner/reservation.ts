// A request's bytes in the memory plans: its prompts in the engine, and its reply in this process. They are reserved
// before the first prompt is sent, and a worker keeps the reservation until the outcome is stored. Otherwise replies
// would pile up, outside the plan, for as long as Redis was slow or away.
import type { ReplyHeap } from "../operations/operation.js";
import { REQUEST_BYTES } from "../plan/planner.js";
import { DECODING_BYTES, WORKER_PLAN } from "../protocol/process-plan.js";
import { ByteBudget } from "../system/byte-budget.js";
import { Gate } from "../system/gate.js";

/** A request of many prompts leaves this much of the engine's budget to the requests that come after it. */
const SPARE_PROMPT_BYTES = REQUEST_BYTES / 8;

// The plan is for the whole process, so all of its engines share these budgets.
const REPLIES = new ByteBudget(WORKER_PLAN.replies_bytes);
const EVENTS = new ByteBudget(WORKER_PLAN.events_bytes);
const DECODING = new Gate(DECODING_BYTES);

/**
 * Holds a picture's bytes only while `read` runs. So a job that waits holds none, and the engine never waits for bytes
 * that a job behind it has. Throws the reason of `signal` if that aborts first.
 */
export async function whileDecoding<T>(
  bytes: number,
  read: () => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  using _share = await DECODING.enter(bytes, signal);
  signal?.throwIfAborted();
  return await read();
}

interface Needs extends ReplyHeap {
  /** Of each engine job. */
  promptBytes: number[];
  slots: number;
}

/** Room for all the prompts if the engine has it, and otherwise at least for enough to keep the slots busy. */
function promptWindow({ promptBytes, slots }: Needs, freeBytes: number): number {
  const total = promptBytes.reduce((sum, bytes) => sum + bytes, 0);
  const largest = promptBytes.reduce((most, bytes) => Math.max(most, bytes), 0);
  const least = Math.max(largest, Math.min(slots * largest, SPARE_PROMPT_BYTES));
  return Math.min(total, Math.max(least, freeBytes - SPARE_PROMPT_BYTES));
}

export class Reservation implements Disposable {
  #prompts: Disposable | undefined;
  #events: Disposable | undefined;
  #reply: Disposable | undefined;

  /** While this is false, the engine's events must be kept as they are, and not written into the reply. */
  get coversReply(): boolean {
    return this.#reply !== undefined;
  }

  /**
   * Waits for the bytes, and gives the gate through which the request's prompts enter the engine. Undefined if `signal`
   * aborts first. A reply with many logprobs is several times smaller as the engine's events, so only those are reserved.
   */
  async take(prompts: ByteBudget, needs: Needs, signal?: AbortSignal): Promise<Gate | undefined> {
    const { replyBytes, eventBytes = Number.POSITIVE_INFINITY } = needs;
    if (eventBytes < replyBytes / 2) this.#events = await EVENTS.reserve(eventBytes, signal);
    else this.#reply = await REPLIES.reserve(replyBytes, signal);
    const window = promptWindow(needs, prompts.free);
    this.#prompts = await prompts.reserve(window, signal);
    return this.#prompts && new Gate(window);
  }

  /** Once the engine's jobs have ended: gives back the prompts' bytes, and waits for the reply's if `take` left them out. */
  async coverReply({ replyBytes }: ReplyHeap, signal: AbortSignal): Promise<void> {
    this.#prompts?.[Symbol.dispose]();
    this.#reply ??= await REPLIES.reserve(replyBytes, signal);
  }

  /** Gives everything back. The reservation can then be taken again. */
  [Symbol.dispose](): void {
    for (const share of [this.#prompts, this.#events, this.#reply]) share?.[Symbol.dispose]();
    this.#prompts = this.#events = this.#reply = undefined;
  }
}
