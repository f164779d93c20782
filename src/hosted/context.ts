// What hosted batches need from the process that runs them.
import { join } from "node:path";
import type { Logger } from "pino";
import type { Limits } from "../protocol/limits.js";
import type { Budget } from "../queue/budget.js";
import type { JobsBroker } from "../queue/job/jobs.js";
import type { FileStore } from "../store/file-store.js";
import type { ByteBudget } from "../system/byte-budget.js";
import type { Webhooks } from "../webhook/webhooks.js";
import type { Batches } from "./batches.js";
import type { Catalog } from "./catalog.js";
import type { Files } from "./files.js";

/** Commands fail at once while Redis is away. A route lets those errors pass, and the caller gets a 503. */
export interface HostedContext extends JobsBroker {
  store: FileStore;
  catalog: Catalog;
  files: Files;
  batches: Batches;
  budget: Budget;
  /** This process's memory for the rows and results on their way to and from Redis. */
  transfers: ByteBudget;
  webhooks: Webhooks;
  limits: Limits;
  retentionMs: number;
  /** The owners that the API's keys name. */
  owners: string[];
  /** Holds scratch files, which have no name and so go with the process. */
  dataDir: string;
  log: Logger;
}

export interface BatchFlags {
  maxFileBytes: number;
  maxStoredFiles: number;
  maxBatchRows: number;
  maxOpenBatches: number;
  /** Milliseconds. */
  batchLease: number;
}

/** Releases 1 and 2 kept their files and batches in this folder too, under the same names. */
export const defaultStoreIn = (dataDir: string) => join(dataDir, "batches");
