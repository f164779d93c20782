// A queue entry whose lock this worker holds. A handler ends with one of `complete`, `fail` and `handBack`.
// Each of those rejects if the lock has lapsed, and the entry is then another worker's.
import type { Entry, EntrySource } from "./entry-source.js";

export interface ConsumerControls {
  readonly draining: boolean;
  /** Makes the consumer look again at whether it has room. */
  wake(): void;
  /** Leaves the queue to the other workers for a moment. */
  pause(): void;
}

export class HeldEntry {
  readonly #stop = new AbortController();
  /** Aborts when the lock is lost, at the drain's deadline, and at the start of a drain if it is still waiting. */
  readonly signal: AbortSignal = this.#stop.signal;
  /** True until `start`. A consumer holds only a few entries that wait. */
  waiting = true;
  /** The request bytes that it counts for. A handler adds those that it reads from elsewhere. */
  bytes: number;

  constructor(
    readonly entry: Entry,
    readonly token: string,
    readonly consumer: ConsumerControls,
    private readonly source: EntrySource,
  ) {
    this.bytes = entry.dataBytes;
  }

  start(): void {
    this.waiting = false;
    this.consumer.wake();
  }

  stop(): void {
    this.#stop.abort();
  }

  /** BullMQ copies the return value into the queue's events stream too. */
  async complete(returnValue: unknown = null): Promise<void> {
    await this.entry.moveToCompleted(returnValue, this.token, false);
  }

  /** BullMQ tries it again if it has attempts left, unless this is an UnrecoverableError. */
  async fail(error: Error): Promise<void> {
    await this.entry.moveToFailed(error, this.token, false);
  }

  /** It keeps its place in the queue, and uses up no attempt. */
  async handBack(): Promise<void> {
    await this.entry.moveToWait(this.token);
    await this.source.wakeWorkers();
  }
}
