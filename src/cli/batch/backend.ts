// What runs a command's rows: an engine of its own, or a server's fleet.
import type { LineFile } from "../../batch/line-file.js";
import type { Identity, ProgressFile } from "../../batch/progress-file.js";
import type { Meter, Reading } from "./meter.js";

export interface Work {
  /** In the order to run them. */
  rows: LineFile;
  progress: ProgressFile;
  /** Pending rows that are not in `rows`, as they will get a copy of another's result. */
  repeats: number;
  /** A free name beside the output. */
  uploadPath: string;
  meter: Meter;
  signal: AbortSignal;
}

export interface Backend {
  /** What the answers depend on, beside the rows. */
  identity(signal: AbortSignal): Promise<Identity>;
  /** Saves a result for every pending one of `rows`, unless it throws or is aborted. */
  run(work: Work): Promise<void>;
}

export const rowsLeft = ({ progress, repeats }: Work) => progress.pending - repeats;

export function readingOf({ progress: { rows, tally }, repeats }: Work): Reading {
  const tokens = tally.promptTokens - tally.cachedTokens + tally.completionTokens;
  return { rows: rows - repeats, done: tally.completed + tally.failed, failed: tally.failed, tokens };
}
