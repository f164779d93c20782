// Takes entries from one of a model's queues, and gives them back when the worker has to stop.
import { type Job as Entry, WaitingError, Worker } from "bullmq";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import type { Runner } from "../engine/runner.js";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { PREFIX, type QueueKind, queueName } from "../queue/keys.js";
import type { Notices } from "../queue/notices.js";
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

export interface Stops {
  /** The worker is stopping: finish what runs, and start nothing new. */
  draining: AbortSignal;
  /** Stop now: the drain's deadline has passed, or the entry's lock is lost. */
  signal: AbortSignal;
}

export interface ConsumerOptions {
  kind: QueueKind;
  concurrency: number;
  /** An entry that is handed back keeps its place in the queue. If this throws, the entry is dropped. */
  process(entry: Entry<unknown>, stops: Stops): Promise<"done" | "hand-back">;
}

export interface Consumer {
  /** Takes nothing more, and resolves when every entry is done or handed back. */
  drain(deadline: AbortSignal): Promise<void>;
}

interface Held {
  id: string | undefined;
  draining: AbortController;
  stop: AbortController;
}

export function consume(context: WorkerContext, options: ConsumerOptions): Consumer {
  const { redis, runner, lockMs, log } = context;
  const held = new Set<Held>();
  let draining = false;

  async function process(entry: Entry<unknown>, token?: string): Promise<void> {
    const hold = { id: entry.id, draining: new AbortController(), stop: new AbortController() };
    held.add(hold);
    try {
      const stops = { draining: hold.draining.signal, signal: hold.stop.signal };
      if (!draining && (await options.process(entry, stops)) === "done") return;
      // This fails if the lock is lost, and then the entry is another worker's already.
      await entry.moveToWait(token).catch(() => {});
      throw new WaitingError();
    } finally {
      held.delete(hold);
    }
  }

  const worker = new Worker(queueName(options.kind, runner.model.name), process, {
    connection: redis,
    prefix: PREFIX,
    concurrency: options.concurrency,
    lockDuration: lockMs,
    stalledInterval: Math.ceil(lockMs / 2),
    runRetryDelay: 500,
    skipVersionCheck: true,
    removeOnComplete: { count: 0 },
    removeOnFail: { count: 0 },
  });
  worker.on("error", (error) => log.debug({ queue: worker.name }, messageOf(error)));
  worker.on("failed", (entry, error) => {
    log.warn({ queue: worker.name, entry: entry?.id }, `A queue entry was dropped: ${messageOf(error)}`);
  });
  // BullMQ lets a processor run on after its lock is lost.
  worker.on("lockRenewalFailed", (ids) => {
    for (const hold of held) if (hold.id && ids.includes(hold.id)) hold.stop.abort();
  });

  return {
    async drain(deadline) {
      draining = true;
      const closed = worker.close();
      const stopAll = () => {
        for (const hold of held) hold.stop.abort();
      };
      for (const hold of held) hold.draining.abort();
      if (deadline.aborted) stopAll();
      else deadline.addEventListener("abort", stopAll);
      await closed;
    },
  };
}
