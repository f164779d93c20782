// --estimate: times a sample of the rows on the engine or server that would run them all. It saves nothing.
import { dirname } from "node:path";
import { readRows } from "../../batch/first-pass.js";
import { LineFile } from "../../batch/line-file.js";
import { ProgressFile } from "../../batch/progress-file.js";
import { isRejected } from "../../batch/row.js";
import { count, rowCount } from "../../batch/table/wording.js";
import { stringifyJson } from "../../protocol/json.js";
import type { Backend, RowRunner, Work } from "./backend.js";
import { scratchDestination } from "./destination.js";
import { formatTime } from "./meter.js";
import type { Survey } from "./survey.js";

const FIRST_SAMPLE_ROWS = 32;
/** A sample that ends sooner than this is too short to time, and a larger one follows. */
const MIN_SAMPLE_MS = 5000;
const SAMPLE_GROWTH = 4;

/**
 * Whether the sample has the row at this place in the sorted order. It takes short stretches at even distances: they
 * cover the whole file, and their rows share prefixes as neighbours do in the real run.
 */
export function isSampled(place: number, size: number, total: number): boolean {
  const stretches = Math.ceil(Math.sqrt(size));
  const stretch = Math.floor(((place + 0.5) * stretches) / total);
  const edge = (at: number, rows: number) => Math.ceil((at * rows) / stretches - 0.5);
  const [start, end] = [edge(stretch, total), edge(stretch + 1, total)];
  const length = Math.min(end - start, edge(stretch + 1, size) - edge(stretch, size));
  const first = start + Math.floor((end - start - length) / 2);
  return size >= total || (place >= first && place < first + length);
}

async function timeSample(runner: RowRunner, survey: Survey, size: number) {
  const { meter, signal } = survey.source;
  await using destination = await scratchDestination();
  await using rows = await LineFile.temporary(dirname(destination.output));
  await using repeats = await LineFile.temporary(dirname(destination.output));
  let [place, index] = [0, 0];
  for await (const row of readRows(survey.rows)) {
    signal.throwIfAborted();
    if (!isRejected(row) && isSampled(place++, size, survey.rowsToCompute))
      await rows.append(stringifyJson({ ...row, index: index++ }));
  }
  await ProgressFile.create(destination.progress, {});
  await using progress = await ProgressFile.open(destination.progress, index);
  const save: Work["save"] = (row, result) => progress.save(row.index, result);
  const shared = survey.sharedFields;
  const startedAt = performance.now();
  await runner.run({ rows, shared, repeats, pendingRepeats: 0, progress, save, destination, meter, signal });
  signal.throwIfAborted();
  if (progress.pending > 0) throw new Error("The engine stopped.");
  return { rows: index, failed: progress.tally.failed, ms: performance.now() - startedAt };
}

/** Returns the report's lines. `surveyMs` is what the first pass took, which a real run repeats. */
export async function estimate(survey: Survey, backend: Backend, surveyMs: number): Promise<string[]> {
  const { source, rowsToCompute: total } = survey;
  if (total === 0) return [];
  const startedAt = performance.now();
  await backend.identity(source.signal);
  await backend.checkQuestions(source);
  await using runner = await backend.open(source);
  await timeSample(runner, survey, 1);
  const startMs = surveyMs + performance.now() - startedAt;

  // A lone row pays what every run pays once: the prefix that all rows share, and the round trip to a server.
  const lone = await timeSample(runner, survey, 1);
  let sample = lone;
  for (
    let size = FIRST_SAMPLE_ROWS;
    sample.rows < total && sample.ms - lone.ms < MIN_SAMPLE_MS;
    size *= SAMPLE_GROWTH
  )
    sample = await timeSample(runner, survey, size);
  const rowMs = Math.max(0, sample.ms - lone.ms) / Math.max(1, sample.rows - 1);
  const failures = sample.failed > 0 ? `, of which ${count(sample.failed)} failed` : "";
  return [
    `Sample: ${rowCount(sample.rows)} in ${formatTime(sample.ms)}${failures}`,
    `Estimated time: ${formatTime(startMs + rowMs * (total - 1))}`,
  ];
}
