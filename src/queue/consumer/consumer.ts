// Takes entries from a source while there is room for them, keeps their locks, and gives them back when it has to
// stop. It drives BullMQ by hand, since a fixed concurrency cannot follow how many jobs the engine has admitted.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../../protocol/errors.js";
import { refuseForeignEntry } from "../../system/foreign-entry.js";
import { checkVersion, type QueueAddress } from "../keys.js";
import { asOutage } from "../outage.js";
import { type Cutoffs, EntrySource, STALLED_CHECK_MS, type Taker } from "./entry-source.js";
import { HeldEntry } from "./held-entry.js";
import { OwnersSource } from "./owners-source.js";

export interface ConsumerContext {
  /** Waits for Redis, and sends a command again after a reconnect. */
  redis: Redis;
  log: Logger;
  lockMs: number;
  /** False while the engine cannot be loaded. Call `wake` when that may have changed. */
  canWork(): boolean;
}

export interface Handler {
  queue: QueueAddress;
  /** Whether Plateau could have given an entry this id. Only the handler of an internal queue has this method. */
  isOwnId?(id: string): boolean;
  /** Which entries it has room for, or undefined for none. Asked again whenever one starts or ends, and on `wake`. */
  roomBeside(held: HeldEntry[]): Cutoffs | undefined;
  /** Only the handler of a queue of jobs has this method. `held` stays up to date. */
  takerBeside?(held: ReadonlySet<HeldEntry>): Taker;
  /** If it throws, the entry is handed back when Redis was at fault, and fails otherwise. */
  process(held: HeldEntry): Promise<void>;
}

const RETRY_MS = 500;
/** How often a worker that has room only for some entries looks for one, when nothing else prompts it. */
const POLL_MS = 50;
const PAUSE_MS = 2000;
const RENEWALS_PER_LOCK = 4;

export class Consumer {
  readonly #source: EntrySource;
  readonly #held = new Set<HeldEntry>();
  readonly #stopped: Promise<void>;
  #pause: NodeJS.Timeout | undefined;
  /** The cutoffs of a fetch that has just found nothing. They are not tried again for POLL_MS. */
  #fruitlessCutoffs: string | undefined;
  #poll: NodeJS.Timeout | undefined;
  draining = false;
  /** Makes the consumer look again at whether it has room. */
  wake = () => {};

  constructor(
    private readonly context: ConsumerContext,
    private readonly handler: Handler,
  ) {
    const Source = handler.isOwnId ? OwnersSource : EntrySource;
    this.#source = new Source(context.redis, handler.queue, context.lockMs);
    this.#source.on("error", this.#note);
    this.#stopped = this.#run();
  }

  /** Leaves the queue to the other workers for a moment. */
  pause(): void {
    this.#pause ??= setTimeout(() => {
      this.#pause = undefined;
      this.wake();
    }, PAUSE_MS).unref();
  }

  /** Takes nothing more, and resolves when every entry is done or handed back. */
  async drain(deadline: AbortSignal): Promise<void> {
    this.draining = true;
    this.wake();
    const stop = () => {
      for (const held of this.#held) if (held.waiting || deadline.aborted) held.stop();
    };
    stop();
    deadline.addEventListener("abort", stop);
    await this.#stopped;
  }

  async #run(): Promise<void> {
    const timers = [
      this.#every(this.context.lockMs / RENEWALS_PER_LOCK, () => this.#renewLocks()),
      this.#every(STALLED_CHECK_MS, () => this.#source.recoverStalled()),
    ];
    let fetching: Promise<void> | undefined;
    while (!this.draining) {
      const cutoffs = fetching ? undefined : this.#room();
      if (cutoffs) {
        fetching = this.#fetch(cutoffs).finally(() => {
          fetching = undefined;
          this.wake();
        });
      }
      await this.#woken();
    }
    // This ends a blocked fetch. The entries that are held use the shared connection, which stays open.
    await this.#source.close(true);
    await fetching;
    while (this.#held.size > 0) await this.#woken();
    for (const timer of timers) clearInterval(timer);
  }

  /** It skips its turn while Redis is away, when commands would only pile up in the connection. */
  #every(intervalMs: number, action: () => Promise<unknown>): NodeJS.Timeout {
    return setInterval(() => this.context.redis.status === "ready" && action().catch(this.#note), intervalMs);
  }

  #woken(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve;
    });
  }

  #room(): Cutoffs | undefined {
    if (this.#pause || !this.context.canWork()) return undefined;
    const cutoffs = this.handler.roomBeside([...this.#held]);
    return cutoffs && String([...cutoffs]) !== this.#fruitlessCutoffs ? cutoffs : undefined;
  }

  #tryAgainSoon(cutoffs: Cutoffs): void {
    this.#fruitlessCutoffs = String([...cutoffs]);
    this.#poll ??= setTimeout(() => {
      this.#fruitlessCutoffs = undefined;
      this.#poll = undefined;
      this.wake();
    }, POLL_MS).unref();
  }

  async #fetch(cutoffs: Cutoffs): Promise<void> {
    const token = randomUUID();
    try {
      const entries = await this.#source.next(token, cutoffs, this.handler.takerBeside?.(this.#held));
      this.#fruitlessCutoffs = undefined;
      for (const entry of entries) void this.#hold(new HeldEntry(entry, token, this, this.#source));
      if (entries.length === 0 && cutoffs.size > 0) this.#tryAgainSoon(cutoffs);
    } catch (error) {
      this.#note(error);
      await sleep(RETRY_MS);
    }
  }

  async #hold(held: HeldEntry): Promise<void> {
    this.#held.add(held);
    await this.#process(held)
      .catch((error) => this.#recover(held, error))
      .catch(this.#note);
    this.#source.afterEnd(held.entry).catch(this.#note);
    this.#held.delete(held);
    this.wake();
  }

  async #process(held: HeldEntry): Promise<void> {
    const { entry } = held;
    const { isOwnId } = this.handler;
    if (this.draining || !this.context.canWork()) return held.handBack();
    if (!isOwnId) return this.#processApplicationEntry(held);

    const version = (entry.data as { v?: unknown } | null)?.v;
    if (typeof version !== "number" || entry.parentKey || !isOwnId(String(entry.id)))
      refuseForeignEntry(entry);
    checkVersion(`The entry ${entry.id}`, version);
    await this.handler.process(held);
  }

  async #processApplicationEntry(held: HeldEntry): Promise<void> {
    const { entry, token } = held;
    try {
      await this.#source.scheduleNextRun(entry);
    } catch (error) {
      if (asOutage(error)) throw error;
      const message =
        `${entry.id} repeats, and its next run cannot be scheduled: ${messageOf(error)}. ` +
        "It is left in the queue. Remove its schedule, and add one with upsertJobScheduler.";
      this.context.log.error({ queue: entry.queueName }, message);
      if (entry.attemptsStarted === 1) await entry.log(message);
      return entry.moveToDelayed(Date.now() + this.context.lockMs, token);
    }
    await this.handler.process(held);
  }

  async #recover(held: HeldEntry, error: unknown): Promise<void> {
    if (asOutage(error)) return sleep(RETRY_MS).then(() => held.handBack());
    await held.fail(error instanceof Error ? error : new Error(messageOf(error)));
    const fields = { queue: held.entry.queueName, entry: held.entry.id };
    this.context.log.warn(fields, `A queue entry failed: ${messageOf(error)}`);
  }

  #renewLocks(): Promise<unknown> {
    const renew = async (held: HeldEntry) => {
      if (!(await held.entry.extendLock(held.token, this.context.lockMs))) held.stop();
    };
    return Promise.all([...this.#held].map(renew));
  }

  readonly #note = (error: unknown): void => {
    this.context.log.debug({ queue: this.#source.name }, messageOf(error));
  };
}
