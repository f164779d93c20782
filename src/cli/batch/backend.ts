// What runs a command's rows: an engine of its own, or a server's fleet.
import type { SharedFields } from "../../batch/first-pass.js";
import type { LineFile } from "../../batch/line-file.js";
import type { Identity, ProgressFile } from "../../batch/progress-file.js";
import type { ReadyRow, RowResult } from "../../batch/row.js";
import type { Destination } from "./destination.js";
import type { Meter, Reading } from "./meter.js";
import type { Source } from "./survey.js";

export interface Work {
  /** In the order to run them. */
  rows: LineFile;
  /** What `rows` are stored without. */
  shared: SharedFields | undefined;
  progress: ProgressFile;
  /** The other rows, which get a copy of another's result. */
  repeats: LineFile;
  pendingRepeats: number;
  destination: Destination;
  meter: Meter;
  /** Checks a row's result, and puts it in `progress`. */
  save(row: Omit<ReadyRow, "request">, result: RowResult): void;
  signal: AbortSignal;
}

export interface RowRunner extends AsyncDisposable {
  /** Saves a result for every pending one of `rows`, unless it throws or is aborted. */
  run(work: Work): Promise<void>;
}

export interface Backend {
  /** What the answers depend on, beside the rows. */
  identity(signal: AbortSignal): Promise<Identity>;
  /** For a backend whose identity has no weights: whether these results came from others than it has now. */
  hasOtherWeights?(saved: ProgressFile): Promise<boolean>;
  /** Refuses questions that no row could run with, as when they fill the context. It comes after `identity`. */
  checkQuestions(source: Source): Promise<void>;
  /** Loads the model, if that is the backend's to do. */
  open(source: Source): Promise<RowRunner>;
}

export const rowsLeft = ({ progress, pendingRepeats }: Work) => progress.pending - pendingRepeats;

export function readingOf({ progress: { rows, tally }, pendingRepeats }: Work): Reading {
  const tokens = tally.promptTokens - tally.cachedTokens + tally.completionTokens;
  return { rows: rows - pendingRepeats, done: tally.completed + tally.failed, failed: tally.failed, tokens };
}
