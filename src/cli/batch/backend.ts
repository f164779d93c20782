// What runs a command's rows: an engine of its own, or a server's fleet.
import type { LocalBatch } from "../../batch/engine-executor.js";
import type { Identity, ProgressFile } from "../../batch/progress-file.js";
import type { Destination } from "./destination.js";
import type { Source, Tokenizer } from "./input-scan.js";
import type { Meter, Reading } from "./meter.js";

export interface Work extends LocalBatch {
  /** How many pending rows are not in the plan, such as those that will get a copy of another's result. */
  unplanned: number;
  destination: Destination;
  meter: Meter;
}

export interface RowRunner extends AsyncDisposable {
  /** Saves a result for every pending row of the plan, or else throws. */
  run(work: Work): Promise<void>;
}

export interface Backend {
  /** Returns what the answers depend on, beside the rows. Refuses questions that no row could run with, as when they fill the context. */
  prepare(source: Source): Promise<Identity>;
  /** For a backend whose identity has no weights: whether the saved results came from other weights than today's. */
  hasOtherWeights?(saved: ProgressFile): Promise<boolean>;
  /** For --split. */
  openTokenizer(source: Source): Promise<Tokenizer>;
  /** Loads the model, if that is the backend's to do. */
  open(source: Source): Promise<RowRunner>;
}

export const rowsLeft = ({ progress, unplanned }: Work) => progress.pending - unplanned;

export function readingOf({ progress: { rows, tally }, unplanned }: Work): Reading {
  const tokens = tally.promptTokens - tally.cachedTokens + tally.completionTokens;
  return { rows: rows - unplanned, done: tally.completed + tally.failed, failed: tally.failed, tokens };
}
