// A running batch's results, in the order that the rows ended. S3 cannot append, so the log is a series of numbered segments.
// The store accepts only the first write of each, so two replicas can never both add to the log that they have read.
import { LineFile } from "../batch/line-file.js";
import { jsonLine, readBlocks } from "../batch/lines.js";
import { Outline } from "../batch/outline.js";
import { Progress, type RowState } from "../batch/progress.js";
import { progressLines, resultPrefix, resultsIn } from "../batch/progress-lines.js";
import type { RowResult } from "../batch/row.js";
import type { Backend } from "../store/file-store.js";
import type { BatchRecord, Counts, FailedRow } from "./batch-record.js";
import { describeIfFailed } from "./failed-rows.js";
import { keyOf } from "./record-store.js";
import type { ScratchContext } from "./scratch.js";

const SEGMENTS_READ_AT_ONCE = 8;
const LINE_END = Buffer.from("}\n");

/** Segment 0 is the progress file of release 1 or 2, and only a batch that they began has one. */
const segmentKey = (batch: string, segment: number) =>
  keyOf("batch", batch, segment === 0 ? "progress.jsonl" : `results.${segment}.jsonl`);

/** Appends the segments from `first` on to `copy`, and gives the number of the first that the store lacks. */
export async function copySegments(
  store: Backend,
  batch: string,
  copy: LineFile,
  first: number,
  signal?: AbortSignal,
): Promise<number> {
  for (let next = first; ; ) {
    signal?.throwIfAborted();
    const keys = Array.from({ length: SEGMENTS_READ_AT_ONCE }, (_, at) => segmentKey(batch, next + at));
    const reads = await Promise.allSettled(keys.map((key) => store.read(key)));
    const streams = reads.flatMap((read) => (read.status === "fulfilled" && read.value) || []);
    // A stream may fail while an earlier one is read. Its own reading then throws the error.
    for (const stream of streams) stream.on("error", () => {});
    try {
      for (const read of reads) {
        if (read.status === "rejected") throw read.reason;
        if (!read.value && next > 0) return next;
        for await (const block of read.value ?? []) await copy.append(block);
        // A kill may have torn the last line of a progress file.
        if (next++ === 0) await copy.append("");
      }
    } finally {
      for (const stream of streams) stream.destroy();
    }
  }
}

/** The log of the replica that runs the batch. It keeps a copy in a scratch file, whose end may not be in the store yet. */
export class ResultLog extends Progress {
  #nextSegment = 0;
  #storedBytes = 0;
  readonly #failedRows: FailedRow[] = [];

  private constructor(
    private readonly store: Backend,
    private readonly batch: string,
    rows: number,
    private readonly copy: LineFile,
  ) {
    super(rows);
  }

  static async open(
    { store, dataDir }: ScratchContext,
    { id, rows, failedRows = [] }: Pick<BatchRecord, "id" | "rows" | "failedRows">,
    signal?: AbortSignal,
  ): Promise<ResultLog> {
    const log = new ResultLog(store, id, rows, await LineFile.temporary(dataDir));
    try {
      log.#nextSegment = await copySegments(store, id, log.copy, 0, signal);
      log.#storedBytes = await log.copy.flush();
      for await (const { line } of progressLines(log.copy.file, rows))
        if (line && "row" in line) log.count(line.row, line.result);
      // The log has no times, so a row that was described before keeps the time that it got then.
      for (const row of log.#failedRows)
        Object.assign(
          row,
          failedRows.find(({ line }) => line === row.line),
        );
      return log;
    } catch (error) {
      await log[Symbol.asyncDispose]();
      throw error;
    }
  }

  get segments(): number {
    return this.#nextSegment - 1;
  }

  get counts(): Counts {
    return {
      tally: { ...this.tally },
      causes: Object.fromEntries(this.causes),
      failedRows: [...this.#failedRows],
    };
  }

  protected override count(row: number, result: RowResult | null): void {
    super.count(row, result);
    const failed = result && describeIfFailed(this.#failedRows, result);
    if (failed) this.#failedRows.push(failed);
  }

  /** The row survives this process only after `sync`. */
  async save(row: number, result: RowResult): Promise<void> {
    await this.copy.append(jsonLine({ row, result }));
    this.count(row, result);
  }

  /** As `save`, for RowResults that are JSON already. A row that has a result keeps it. */
  async saveJson(results: { index: number; json: Buffer }[]): Promise<void> {
    const fresh = results.filter(({ index }) => this.isPending(index));
    const lines = fresh.flatMap(({ index, json }) => [Buffer.from(resultPrefix(index)), json, LINE_END]);
    await this.copy.append(Buffer.concat(lines));
    for (const { index, json } of fresh) this.count(index, JSON.parse(new Outline().add(json).text));
  }

  /** Stores what has been saved as one segment. After `file_exists` this log is out of date, and must be opened again. */
  async sync(): Promise<void> {
    const unstored = { start: this.#storedBytes, end: await this.copy.flush() };
    if (unstored.end === unstored.start) return;
    const key = segmentKey(this.batch, this.#nextSegment);
    await this.store.write(key, readBlocks(this.copy.file, unstored), { ifAbsent: true });
    this.#nextSegment++;
    this.#storedBytes = unstored.end;
  }

  /** The results of the rows in one state, as JSONL in the input's order. */
  async *resultBlocks(state: RowState): AsyncGenerator<Buffer> {
    await this.copy.flush();
    yield* resultsIn(this.copy.file, this.rows, (row) => this.stateOf(row) === state);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.copy[Symbol.asyncDispose]();
  }
}
