// Takes one batch from its upload to its final state, for as long as this replica has its lease. Every stage can be done
// again, so after any fault, or on another replica, the batch goes on from the stage that its record names.
import { setTimeout as sleep } from "node:timers/promises";
import { drive, readyRows } from "../batch/driver.js";
import { readBlocks } from "../batch/lines.js";
import { Plan } from "../batch/plan.js";
import { unrunResult } from "../batch/row.js";
import { isSystemError } from "../batch/table/records.js";
import { errorCode, messageOf, type PlateauError } from "../protocol/errors.js";
import { isFinal } from "../protocol/job.js";
import { StoreError } from "../store/file-store.js";
import type { Gate } from "../system/gate.js";
import { announce } from "./announce.js";
import { type BatchRecord, CANCELLED_ROW, reach } from "./batch-record.js";
import { contentKey } from "./files.js";
import { checkLease, isLeaseLost } from "./lease.js";
import { writeOutputFiles } from "./output-files.js";
import { type QueueContext, QueueExecutor } from "./queue-executor.js";
import { keyOf, writeOnce } from "./record-store.js";
import { ResultLog } from "./result-log.js";
import { RowStore } from "./row-store.js";
import { asScratchError, copyToScratch, isFileLost } from "./scratch.js";
import { isFileFault, validate } from "./validate.js";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
const EXPIRY_CHECK_MS = 250;

const UNRUN = {
  cancelled: [CANCELLED_ROW, "The batch was cancelled before this row finished."],
  expired: ["batch_expired", "The completion window ended before this row finished."],
} as const;

export interface RunContext extends QueueContext {
  /** First passes take turns, so that the memory of only one counts. */
  validations: Gate;
  maxRows: number;
  /** Time enough for another replica to take a lease that this one offers. */
  offerMs: number;
  report(fault: string): void;
}

export class BatchRun {
  /** Resolves when the batch is done with, or after `stop`. */
  readonly ended: Promise<void>;
  /** This replica cannot use the store or its own disk, and another may be able to. */
  offersLease = false;
  /** No more rows are to run: the batch is cancelled or expired, or this replica is letting go of it. */
  readonly #halt = new AbortController();
  readonly #stop = new AbortController();
  /** Whether the record has been checked against the store, which the catalog can be behind. */
  #isCurrent = false;
  #plan: Plan | undefined;
  #log: ResultLog | undefined;
  /** The executor of the driver's latest run. It knows which groups are in flight. */
  #executor: QueueExecutor | undefined;

  constructor(
    readonly context: RunContext,
    private record: BatchRecord,
  ) {
    this.ended = this.#run();
  }

  /** For when the stored record says `cancelling`. */
  cancel(): void {
    if (this.#halt.signal.aborted) return;
    this.#isCurrent = false;
    this.#halt.abort();
  }

  stop(): void {
    this.#stop.abort();
    this.#halt.abort();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    const checkClock = () => Date.now() >= this.record.expiresAt && this.#halt.abort();
    const clock = setInterval(checkClock, EXPIRY_CHECK_MS);
    checkClock();
    let last = { fault: "", waitMs: 0 };
    while (this.record.endedAt === undefined && !signal.aborted) {
      try {
        await this.#nextStage().catch((error) =>
          isFileLost(error) ? this.#fail(error) : Promise.reject(error),
        );
      } catch (thrown) {
        if (signal.aborted || isLeaseLost(thrown)) break;
        if (isSystemError(thrown) || errorCode(thrown) === "file_exists") await this.#closeFiles();
        const error = asScratchError(this.context, thrown);
        const fault = messageOf(error);
        const isRepeat = fault === last.fault;
        this.context.report(fault);
        last = { fault, waitMs: isRepeat ? Math.min(2 * last.waitMs, LONGEST_RETRY_MS) : FIRST_RETRY_MS };
        this.offersLease = error instanceof StoreError && error.code !== "file_exists";
        await sleep(this.offersLease ? this.context.offerMs : last.waitMs, null, { signal }).catch(() => {});
        this.offersLease = false;
      }
    }
    clearInterval(clock);
    await this.#closeFiles();
  }

  #nextStage(): Promise<void> {
    const { status, ending } = this.record;
    if (!this.#isCurrent) return this.#refresh();
    if (isFinal(status)) return this.#announceAndClean();
    if (ending) return this.#finish(ending);
    if (status === "cancelling" || this.#halt.signal.aborted) return this.#chooseEnding();
    return status === "validating" ? this.#validate() : this.#runRows();
  }

  async #refresh(): Promise<void> {
    const { id, revision } = this.record;
    this.record = (await this.context.batches.adopt(id, revision + 1)) ?? this.record;
    this.#isCurrent = true;
  }

  async #validate(): Promise<void> {
    const { validations, models, limits, maxRows, store, dataDir } = this.context;
    const { id, endpoint, keepOrder, inputFileId } = this.record;
    const { signal } = this.#halt;
    // Releases 1 and 2 gave a batch a copy of its input.
    const inputKeys = [keyOf("batch", id, "input"), contentKey(inputFileId)];
    const copyInput = () => copyToScratch(this.context, inputKeys, signal);
    try {
      const job = { endpoint, keepOrder, limits, maxRows, scratchFolder: dataDir };
      const validated = await validations.pass(1, () => validate(job, copyInput, models, signal), signal);
      if (!validated) return;
      const { plan, ...found } = validated;
      await this.#closeFiles();
      this.#plan = plan;
      // Every replica must cut the same groups, so all use the plan that was stored first.
      if (!(await writeOnce(store, this.#planKey, readBlocks(plan.file), signal))) await this.#closeFiles();
      await this.#update({ ...found, ...reach(this.record, "in_progress") });
    } catch (error) {
      if (signal.aborted) return;
      if (!isFileFault(error)) throw error;
      await this.#fail(error);
    }
  }

  async #runRows(): Promise<void> {
    const batch = await this.#open(this.#halt.signal);
    using executor = new QueueExecutor(this.context, this.record, batch);
    this.#executor = executor;
    await drive(batch, executor);
    if (batch.progress.pending > 0 && !batch.signal.aborted)
      throw new Error("Rows are missing from its plan.");
    this.#halt.abort();
  }

  async #chooseEnding(): Promise<void> {
    const { record } = this;
    let isDone = false;
    if (record.rows > 0) {
      const batch = await this.#open(this.#halt.signal);
      using executor = this.#executor ?? new QueueExecutor(this.context, record, batch);
      await executor.close();
      isDone = batch.progress.pending === 0;
    }
    if (record.status === "cancelling") return this.#update({ ending: "cancelled" });
    return this.#update(
      isDone ? { ending: "completed", ...reach(record, "finalizing") } : { ending: "expired" },
    );
  }

  async #finish(ending: NonNullable<BatchRecord["ending"]>): Promise<void> {
    if (this.record.rows === 0) return this.#update(reach(this.record, ending));
    const { signal } = this.#stop;
    const batch = await this.#open(signal);
    const { progress } = batch;
    if (ending !== "completed") {
      const [code, message] = UNRUN[ending];
      for await (const row of readyRows(batch))
        if (progress.isPending(row.index)) await progress.save(row.index, unrunResult(row, code, message));
      signal.throwIfAborted();
    }
    // A replica that had lost its lease might have read a log that was being erased.
    await checkLease(this.context.redis, this.context.lease);
    await progress.sync();
    await writeOutputFiles(this.context, this.record, progress, signal);
    await this.#update({ ...progress.counts, ...reach(this.record, ending) });
  }

  async #announceAndClean(): Promise<void> {
    const { redis, retentionMs, log, batches, files } = this.context;
    const { id, owner, status, causes = {}, error, inputFileId } = this.record;
    await announce(redis, this.record, retentionMs);
    await batches.stored.removeContent(id);
    await files.removeIfUnused(inputFileId);
    await this.#update({ endedAt: Date.now() });
    if (status !== "cancelled" && (error || Object.keys(causes).length > 0))
      log.warn(
        { batch: id, owner, code: error?.code, causes },
        error ? "A batch failed" : "Rows of a batch failed",
      );
  }

  async #fail(error: PlateauError): Promise<void> {
    const { redis, lease, budget } = this.context;
    await new RowStore(redis, lease.batch).discard(lease);
    await budget.release(lease.batch);
    await this.#update({ error: error.toJSON(), tally: undefined, ...reach(this.record, "failed") });
  }

  /** If a cancel changed the record first, `changes` are dropped, and the next stage follows from the new record. */
  async #update(changes: Partial<BatchRecord>): Promise<void> {
    await checkLease(this.context.redis, this.context.lease);
    this.record = await this.context.batches.update(this.record, changes);
  }

  get #planKey(): string {
    return keyOf("batch", this.record.id, "rows.jsonl");
  }

  async #open(signal: AbortSignal) {
    this.#plan ??= new Plan(await copyToScratch(this.context, [this.#planKey], this.#stop.signal));
    this.#log ??= await ResultLog.open(this.context, this.record, this.#stop.signal);
    return { plan: this.#plan, progress: this.#log, signal };
  }

  async #closeFiles(): Promise<void> {
    await Promise.allSettled([this.#plan, this.#log].map((file) => file?.[Symbol.asyncDispose]()));
    this.#plan = this.#log = this.#executor = undefined;
  }
}
