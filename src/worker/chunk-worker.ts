// A worker's part in batches. It takes a chunk only when the engine has room for another row, so a few long rows
// never leave it idle, and it hoards nothing that another worker could run. BullMQ's fixed concurrency can do
// only one of the two, which is why the chunks are fetched here.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job as Entry, Worker } from "bullmq";
import { feed, type Task } from "../batch/feed.js";
import { messageOf } from "../protocol/errors.js";
import { PREFIX, queueName } from "../queue/keys.js";
import type { Consumer, WorkerContext } from "./consumer.js";
import { HeldChunk } from "./held-chunk.js";
import { Turns } from "./turns.js";

const RETRY_MS = 500;

export function consumeChunks(context: WorkerContext): Consumer {
  const { runner, redis, lockMs, log } = context;
  const worker = new Worker(queueName("chunks", runner.model.name), null, {
    connection: redis,
    prefix: PREFIX,
    lockDuration: lockMs,
    stalledInterval: Math.ceil(lockMs / 2),
    // A stall means that a worker died. A row that kills engines fails by itself, and stalls nothing.
    maxStalledCount: 1_000_000,
    runRetryDelay: RETRY_MS,
    skipVersionCheck: true,
    removeOnComplete: { count: 0 },
    removeOnFail: { count: 0 },
  });
  const report = (error: unknown) => log.debug({ queue: worker.name }, messageOf(error));
  worker.on("error", report);
  worker.startStalledCheckTimer().catch(report);

  const held = new Set<HeldChunk>();
  const turns = new Turns(runner);
  let draining = false;
  let stopFetching = () => {};

  /** A fetch can block for seconds, and a drain does not wait for it. */
  function fetch(): Promise<Entry | undefined> {
    return new Promise((resolve, reject) => {
      stopFetching = () => resolve(undefined);
      worker
        .getNextJob(randomUUID())
        .then(async (entry) => (draining ? void (await entry?.moveToWait(entry.token)) : resolve(entry)))
        .catch(reject);
    });
  }

  async function* tasks(): AsyncGenerator<Task> {
    while (!draining) {
      const entry = await fetch();
      if (!entry) continue;
      const chunk = new HeldChunk(context, entry);
      held.add(chunk);
      void chunk.released.then(() => held.delete(chunk));
      yield* chunk.tasks(() => draining);
    }
  }

  async function run(): Promise<void> {
    while (!draining) {
      await feed(turns, tasks()).catch((error) => {
        log.warn({ queue: worker.name }, `Batch rows are held up: ${messageOf(error)}`);
        return sleep(RETRY_MS);
      });
    }
    await Promise.all([...held].map((chunk) => chunk.released));
  }
  const running = run();

  return {
    async drain(deadline) {
      draining = true;
      stopFetching();
      void (deadline.aborted ? Promise.resolve() : once(deadline, "abort")).then(() => {
        for (const chunk of held) chunk.stop();
      });
      await running;
      turns.close();
      await worker.close();
    },
  };
}
