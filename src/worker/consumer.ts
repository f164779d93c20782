// Takes entries from one of a model's queues while there is room for them, and gives them back when it has to stop.
// It drives BullMQ by hand, since a fixed concurrency cannot follow how many jobs the engine has admitted.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job as Entry, Worker } from "bullmq";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import type { Runner } from "../engine/runner.js";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { FORMAT_VERSION, PREFIX, type QueueKind, queueName } from "../queue/keys.js";
import type { Notices } from "../queue/notices.js";
import { asOutage } from "../queue/redis.js";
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
    let fetching = false;
    while (!this.#draining || this.#held.size > 0) {
      if (!fetching && !this.#draining && this.handler.hasRoom()) {
        fetching = true;
        void this.#fetch().finally(() => {
          fetching = false;
          this.wake();
        });
      }
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      // From here on a blocked fetch ends with no entry.
      if (this.#draining) await this.#worker.pause(true);
    }
    clearInterval(renewal);
    await this.#worker.close(true);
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
    const hold = { entry, token, signal: stop.signal };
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
      if (asOutage(error)) return sleep(RETRY_MS).then(() => entry.moveToWait(token));
      log.warn(
        { queue: this.#worker.name, entry: entry.id },
        `A queue entry was dropped: ${messageOf(error)}`,
      );
      return entry.moveToFailed(new Error(messageOf(error)), token, false);
    }
    // Nothing is returned to BullMQ, which would copy it into the events stream.
    return verdict === "done" ? entry.moveToCompleted(null, token, false) : entry.moveToWait(token);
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
