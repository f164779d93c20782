// What hosted batches need from the process that runs them.
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import type { Limits } from "../protocol/limits.js";
import type { Budget } from "../queue/budget.js";
import type { Models } from "../queue/models.js";
import type { Notices } from "../queue/notices.js";
import type { Queues } from "../queue/queues.js";
import type { Webhooks } from "../webhook/webhooks.js";

export interface HostedContext {
  /** Fails fast. A route lets its errors pass, and the caller gets a 503. */
  redis: Redis;
  queues: Queues;
  models: Models;
  budget: Budget;
  notices: Notices;
  webhooks: Webhooks;
  limits: Limits;
  retentionMs: number;
  dataDir: string;
  log: Logger;
}

export interface BatchFlags {
  maxFileBytes: number;
  maxBatchRows: number;
  maxOpenBatches: number;
  /** Milliseconds. */
  batchLease: number;
}
