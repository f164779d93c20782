// What runs a command's rows: an engine of its own, or a server's fleet.
import type { LineFile } from "../../batch/line-file.js";
import type { Identity, ProgressFile } from "../../batch/progress-file.js";
import type { Meter, Reading } from "./meter.js";

export interface Work {
  /** In the order to run them. */
  rows: LineFile;
  progress: ProgressFile;
  /** A free name beside the output. */
  uploadPath: string;
  meter: Meter;
  signal: AbortSignal;
}

export interface Backend {
  /** What the answers depend on, beside the rows. */
  identity(signal: AbortSignal): Promise<Identity>;
  /** Saves a result for every pending row, unless it throws or is aborted. */
  run(work: Work): Promise<void>;
}

export function readingOf({ rows, tally }: ProgressFile): Reading {
  const tokens = tally.promptTokens - tally.cachedTokens + tally.completionTokens;
  return { rows, done: tally.completed + tally.failed, failed: tally.failed, tokens };
}
