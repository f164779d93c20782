// The internal BullMQ queues. A queue object is only a name on one shared connection, so none is kept or closed.
import { type JobsOptions, Queue, type RedisQueueBackend } from "bullmq";
import type { Redis } from "ioredis";
import { DEFAULT_OWNER } from "../protocol/job.js";
import { Directory } from "./directory.js";
import { ownerQueueName, PREFIX, type QueueKind, queueName } from "./keys.js";
import { sendInOrder } from "./script.js";

const OPTIONS = {
  prefix: PREFIX,
  // Either check would leave the queue broken for good if Redis were away at this moment.
  skipVersionCheck: true,
  skipWaitingForReady: true,
  skipMetasUpdate: true,
  // BullMQ removes kept entries only when later ones finish, so an idle queue would keep them for ever.
  defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
};

/** One owner's queue, which keeps the directory up to date. */
class OwnerQueue extends Queue {
  constructor(
    redis: Redis,
    shared: RedisQueueBackend,
    private readonly directory: Directory,
    private readonly owner: string,
  ) {
    const backendOf = (name: string) => shared.forQueue(name) as RedisQueueBackend;
    super(ownerQueueName(directory.name, owner), { ...OPTIONS, connection: redis }, backendOf);
  }

  override add(name: string, data: unknown, options?: JobsOptions) {
    return this.#announced(() => super.add(name, data, options));
  }

  override remove(id: string) {
    return this.#announced(() => super.remove(id));
  }

  async #announced<T>(change: () => Promise<T>): Promise<T> {
    return (await sendInOrder(change, () => this.directory.announce(this.owner)))[0];
  }
}

export class Queues {
  readonly #shared: Queue;

  constructor(private readonly redis: Redis) {
    this.#shared = new Queue("shared", { ...OPTIONS, connection: redis });
    // These repeat the errors of the connection, which logs them.
    this.#shared.on("error", () => {});
  }

  get(kind: QueueKind, model: string, owner = DEFAULT_OWNER): Queue {
    const directory = new Directory(this.redis, queueName(kind, model));
    return new OwnerQueue(this.redis, this.#shared.getBackend(), directory, owner);
  }

  /** Deletes every owner's queue, with its entries. */
  async obliterate(kind: QueueKind, model: string): Promise<void> {
    const directory = new Directory(this.redis, queueName(kind, model));
    for (const owner of await directory.owners()) {
      await this.get(kind, model, owner).obliterate({ force: true });
      await directory.announce(owner);
    }
  }
}
