// What hosted batches need from the process that runs them.
import type { Logger } from "pino";
import type { Limits } from "../protocol/limits.js";
import type { Budget } from "../queue/budget.js";
import type { Store } from "../queue/store.js";
import type { Webhooks } from "../webhook/webhooks.js";

/** Its connection fails fast. A route lets those errors pass, and the caller gets a 503. */
export interface HostedContext extends Store {
  budget: Budget;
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
