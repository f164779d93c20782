// Plateau's state in Redis, as the API, a worker and a producer each open it on their own connection.
import type { Redis } from "ioredis";
import type { FileStore } from "../store/file-store.js";
import { Models } from "./models.js";
import { Notices } from "./notices.js";
import { Queues } from "./queues.js";
import { StoreReader } from "./store-relay.js";
import { Workers } from "./workers.js";

export interface BrokerOptions {
  /** Whether to hear of every change to every job. */
  progress?: boolean;
  /** The files of any other store are read through Redis. */
  store?: FileStore;
}

/** The caller closes `notices`. */
export async function openBroker(redis: Redis, { progress = true, store }: BrokerOptions = {}) {
  const notices = await Notices.open(redis, progress);
  return {
    redis,
    notices,
    storeReader: new StoreReader(redis, notices, store),
    queues: new Queues(redis),
    models: new Models(redis),
    workers: new Workers(redis),
  };
}

export type Broker = Awaited<ReturnType<typeof openBroker>>;
