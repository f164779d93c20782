// --estimate: times a sample of the rows on the engine or server that would run them all. It saves nothing.
import { dirname } from "node:path";
import { Plan } from "../../batch/plan.js";
import { ProgressFile } from "../../batch/progress-file.js";
import { isRejected } from "../../batch/row.js";
import { count, rowCount } from "../../batch/table/wording.js";
import type { Backend, RowRunner, Work } from "./backend.js";
import { scratchDestination } from "./destination.js";
import type { InputScan } from "./input-scan.js";
import { formatTime } from "./meter.js";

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

async function timeSample(runner: RowRunner, scan: InputScan, size: number) {
  const { meter, signal } = scan.source;
  await using destination = await scratchDestination();
  await using plan = await Plan.temporary(dirname(destination.output));
  plan.sharedFields = scan.plan.sharedFields;
  let [place, rows] = [0, 0];
  for await (const row of scan.plan.rows()) {
    signal.throwIfAborted();
    if (isRejected(row) || !isSampled(place++, size, scan.rowsToCompute)) continue;
    await plan.append(scan.plan.jsonOf(row).toString());
    rows++;
  }
  await ProgressFile.create(destination.progress, {});
  await using progress = await ProgressFile.open(destination.progress, scan.total);
  const save: Work["save"] = (row, result) => progress.save(row.index, result);
  const work = { plan, unplanned: scan.total - rows, progress, save, destination, meter, signal };
  const startedAt = performance.now();
  await runner.run(work);
  return { rows, failed: progress.tally.failed, ms: performance.now() - startedAt };
}

/** Returns the report's lines. `scanMs` is what the first pass took, which a real run repeats. */
export async function estimate(scan: InputScan, backend: Backend, scanMs: number): Promise<string[]> {
  const { source, rowsToCompute: total } = scan;
  if (total === 0) return [];
  const startedAt = performance.now();
  await backend.prepare(source);
  await using runner = await backend.open(source);
  await timeSample(runner, scan, 1);
  const startMs = scanMs + performance.now() - startedAt;

  // A lone row pays what every run pays once: the prefix that all rows share, and the round trip to a server.
  const lone = await timeSample(runner, scan, 1);
  let sample = lone;
  for (
    let size = FIRST_SAMPLE_ROWS;
    sample.rows < total && sample.ms - lone.ms < MIN_SAMPLE_MS;
    size *= SAMPLE_GROWTH
  )
    sample = await timeSample(runner, scan, size);
  const rowMs = Math.max(0, sample.ms - lone.ms) / Math.max(1, sample.rows - 1);
  const failures = sample.failed > 0 ? `, of which ${count(sample.failed)} failed` : "";
  return [
    `Sample: ${rowCount(sample.rows)} in ${formatTime(sample.ms)}${failures}`,
    `Estimated time: ${formatTime(startMs + rowMs * (total - 1))}`,
  ];
}
