// The BullMQ queues of each model, opened when first used.
import { Queue } from "bullmq";
import type { Redis } from "ioredis";
import { PREFIX, type QueueKind, queueName } from "./keys.js";

/** Nothing of ours reads BullMQ's events, so only enough are kept for a dashboard. */
const KEPT_EVENTS = 100;

export class Queues {
  readonly #open = new Map<string, Queue>();

  constructor(private readonly redis: Redis) {}

  get(kind: QueueKind, model: string): Queue {
    const name = queueName(kind, model);
    let queue = this.#open.get(name);
    if (!queue) {
      queue = new Queue(name, {
        connection: this.redis,
        prefix: PREFIX,
        // Either check would leave the queue broken for good if Redis were away at this moment.
        skipVersionCheck: true,
        skipWaitingForReady: true,
        streams: { events: { maxLen: KEPT_EVENTS } },
        // BullMQ removes kept entries only when later ones finish, so an idle queue would keep them for ever.
        defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
      });
      // These repeat the errors of the shared connection, which logs them.
      queue.on("error", () => {});
      this.#open.set(name, queue);
    }
    return queue;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#open.values()].map((queue) => queue.close()));
  }
}
