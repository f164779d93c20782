// Takes entries from one of a model's queues while there is room for them, and gives them back when it has to stop.
// It drives BullMQ by hand, since a fixed concurrency cannot follow how many jobs the engine has admitted.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job as Entry, Worker } from "bullmq";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { FORMAT_VERSION, PREFIX, type QueueKind, queueName } from "../queue/keys.js";
import type { Notices } from "../queue/notices.js";
import { asOutage } from "../queue/redis.js";
import type { Runner } from "../runner/runner.js";
import type { WorkerMeter } from "../telemetry/worker-meter.js";

export interface WorkerContext {
  runner: Runner;
  /** Waits for Redis, and sends a command again after a reconnect. */
  redis: Redis;
  notices: Notices;
  meter: WorkerMeter;
  limits: Limits;
  log: Logger;
  lockMs: number;
}

export interface Consumer {
  /** Takes nothing more, and resolves when every entry is done or handed back. */
  drain(deadline: AbortSignal): Promise<void>;
}

export interface Hold {
  entry: Entry<unknown>;
  token: string;
  /** Stop now: the drain's deadline has passed, or the entry's lock is lost. */
  signal: AbortSignal;
  /** Removes the entry now, so that the handler can send that together with its last write. */
  complete(): Promise<unknown>;
}

export interface Handler {
  /** Asked again when an entry is done, and on `wake`. */
  hasRoom(): boolean;
  /** An entry that is handed back keeps its place in the queue. If this throws, the entry is dropped. */
  process(hold: Hold): Promise<"done" | "hand-back">;
}

const RETRY_MS = 500;
const RENEWALS_PER_LOCK = 4;

export class QueueConsumer implements Consumer {
  readonly #worker: Worker;
  readonly #held = new Map<Hold, AbortController>();
  readonly #stopped: Promise<void>;
  #draining = false;
  #wake = () => {};

  constructor(
    private readonly context: WorkerContext,
    kind: QueueKind,
    private readonly handler: Handler,
  ) {
    const { redis, runner, lockMs } = context;
    this.#worker = new Worker(queueName(kind, runner.model.name), null, {
      connection: redis,
      prefix: PREFIX,
      lockDuration: lockMs,
      stalledInterval: Math.ceil(lockMs / 2),
      // BullMQ would fail the entry unseen. The job's record counts its lost workers instead.
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      skipVersionCheck: true,
      removeOnComplete: { count: 0 },
      removeOnFail: { count: 0 },
    });
    this.#worker.on("error", (error) => this.#note(error));
    this.#stopped = this.#run();
  }

  wake(): void {
    this.#wake();
  }

  async drain(deadline: AbortSignal): Promise<void> {
    this.#draining = true;
    this.wake();
    const stopAll = () => {
      for (const stop of this.#held.values()) stop.abort();
    };
    if (deadline.aborted) stopAll();
    else deadline.addEventListener("abort", stopAll);
    await this.#stopped;
  }

  async #run(): Promise<void> {
    const renewal = setInterval(() => this.#renewLocks(), this.context.lockMs / RENEWALS_PER_LOCK);
    await this.#worker.startStalledCheckTimer();
    let fetching: Promise<void> | undefined;
    while (!this.#draining) {
      if (!fetching && this.handler.hasRoom()) {
        fetching = this.#fetch().finally(() => {
          fetching = undefined;
          this.wake();
        });
      }
      await this.#woken();
    }
    // This ends a blocked fetch. The entries that are held use the shared connection, which stays open.
    await this.#worker.close(true);
    await fetching;
    while (this.#held.size > 0) await this.#woken();
    clearInterval(renewal);
  }

  #woken(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  async #fetch(): Promise<void> {
    const token = randomUUID();
    try {
      const entry = await this.#worker.getNextJob(token);
      if (entry) void this.#handle(entry, token);
    } catch (error) {
      this.#note(error);
      await sleep(RETRY_MS);
    }
  }

  async #handle(entry: Entry, token: string): Promise<void> {
    const stop = new AbortController();
    let completion: Promise<unknown> | undefined;
    const complete = () => {
      // Nothing is returned to BullMQ, which would copy it into the events stream.
      completion ??= entry.moveToCompleted(null, token, false).catch((error) => this.#note(error));
      return completion;
    };
    const hold = { entry, token, signal: stop.signal, complete };
    this.#held.set(hold, stop);
    // A move fails when the lock is lost, and then the entry is another worker's already.
    await this.#settle(hold).catch((error) => this.#note(error));
    this.#held.delete(hold);
    this.wake();
  }

  async #settle(hold: Hold): Promise<unknown> {
    const { entry, token } = hold;
    const { log, lockMs } = this.context;
    const version = Number((entry.data as { v?: unknown } | null)?.v);
    if (version > FORMAT_VERSION) {
      log.error(
        `${entry.id} has format version ${version}, and this release reads version ${FORMAT_VERSION}. It is left for a newer worker.`,
      );
      return entry.moveToDelayed(Date.now() + lockMs, token);
    }
    let verdict: "done" | "hand-back";
    try {
      verdict = this.#draining ? "hand-back" : await this.handler.process(hold);
    } catch (error) {
      if (asOutage(error)) return sleep(RETRY_MS).then(() => this.#handBack(hold));
      log.warn(
        { queue: this.#worker.name, entry: entry.id },
        `A queue entry was dropped: ${messageOf(error)}`,
      );
      return entry.moveToFailed(new Error(messageOf(error)), token, false);
    }
    return verdict === "done" ? hold.complete() : this.#handBack(hold);
  }

  /** For an entry with a priority, BullMQ leaves out the marker that wakes idle workers. */
  async #handBack({ entry, token }: Hold): Promise<void> {
    await entry.moveToWait(token);
    await this.context.redis.zadd(this.#worker.toKey("marker"), 0, "0");
  }

  #renewLocks(): void {
    // While Redis is away, renewals would only pile up in the connection.
    if (this.context.redis.status !== "ready") return;
    for (const [{ entry, token }, stop] of this.#held) {
      entry.extendLock(token, this.context.lockMs).then(
        (extended) => extended || stop.abort(),
        (error) => this.#note(error),
      );
    }
  }

  #note(error: unknown): void {
    this.context.log.debug({ queue: this.#worker.name }, messageOf(error));
  }
}
