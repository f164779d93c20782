// Takes one batch from its upload to its final state. Every stage can be done again, so after any fault,
// or in a new process, the batch goes on from the stage that its record names.
import { open, rm } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { drive, readyRows } from "../batch/driver.js";
import { Plan } from "../batch/plan.js";
import { ProgressFile } from "../batch/progress-file.js";
import { unrunResult } from "../batch/row.js";
import { messageOf } from "../protocol/errors.js";
import { isFinal } from "../protocol/job.js";
import { Gate } from "../system/gate.js";
import { announce } from "./announce.js";
import type { BatchRecord, BatchStatus } from "./batch-record.js";
import type { Files } from "./files.js";
import { writeOutputFiles } from "./output-files.js";
import { type QueueContext, QueueExecutor } from "./queue-executor.js";
import type { RecordFolder } from "./record-folder.js";
import { isFileFault, validate } from "./validate.js";

/** The files beside a batch's record, until the batch ends. */
export const WORK_FILES = { input: "input", plan: "rows.jsonl", progress: "progress.jsonl" };

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
const EXPIRY_CHECK_MS = 250;

const UNRUN = {
  cancelled: ["batch_cancelled", "The batch was cancelled before this row finished."],
  expired: ["batch_expired", "The completion window ended before this row finished."],
} as const;

export interface RunContext extends QueueContext {
  records: RecordFolder<BatchRecord>;
  files: Files;
  /** First passes take turns, so that the memory of only one counts. */
  validations: Gate;
  maxRows: number;
}

const countsOf = ({ tally, causes }: ProgressFile) => ({ tally, causes: Object.fromEntries(causes) });

export class BatchRun {
  /** Gives the last record when the batch is done with, or after `stop`. */
  readonly ended: Promise<BatchRecord>;
  readonly #updates = new Gate(1);
  /** No more rows are to run: the batch is cancelled or expired, or this process is letting go of it. */
  readonly #halt = new AbortController();
  readonly #stop = new AbortController();
  #progress: Promise<ProgressFile> | undefined;
  /** The executor of the driver's latest run. It knows which groups are in flight. */
  #executor: QueueExecutor | undefined;

  constructor(
    private readonly context: RunContext,
    private record: BatchRecord,
  ) {
    this.ended = this.#run().then(() => this.record);
  }

  get owner(): string {
    return this.record.owner;
  }

  /** The record, with the counts as they are now. */
  async current(): Promise<BatchRecord> {
    const { record } = this;
    if (isFinal(record.status) || record.rows === 0) return record;
    const progress = await this.#openProgress();
    const likelyEndsAt =
      record.status === "in_progress" ? this.#executor?.pace.endsAt(progress.pending) : undefined;
    return { ...record, ...countsOf(progress), likelyEndsAt };
  }

  /** A batch whose end is already settled is left as it is. */
  async cancel(): Promise<void> {
    await this.#update(({ status, ending }) =>
      ending || isFinal(status) || status === "cancelling" ? {} : this.#reach("cancelling"),
    );
    this.#halt.abort();
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    this.#halt.abort();
    await this.ended;
  }

  async #run(): Promise<void> {
    const checkClock = () => Date.now() >= this.record.expiresAt && this.#halt.abort();
    const clock = setInterval(checkClock, EXPIRY_CHECK_MS);
    checkClock();
    let lastFault = "";
    for (let waitMs = FIRST_RETRY_MS; this.record.eraseAt === null && !this.#stop.signal.aborted; ) {
      try {
        await this.#nextStage();
      } catch (error) {
        const fault = messageOf(error);
        if (this.#stop.signal.aborted) break;
        if (fault !== lastFault)
          this.context.log.warn({ batch: this.record.id }, `The batch is held up: ${fault}`);
        waitMs = fault === lastFault ? Math.min(2 * waitMs, LONGEST_RETRY_MS) : FIRST_RETRY_MS;
        lastFault = fault;
        await sleep(waitMs, null, { signal: this.#stop.signal }).catch(() => {});
      }
    }
    clearInterval(clock);
    await this.#progress?.then((progress) => progress[Symbol.asyncDispose]()).catch(() => {});
  }

  #nextStage(): Promise<void> {
    const { status, ending } = this.record;
    if (isFinal(status)) return this.#announceAndClean();
    if (ending) return this.#finish(ending);
    if (status === "cancelling" || this.#halt.signal.aborted) return this.#chooseEnding();
    return status === "validating" ? this.#validate() : this.#runRows();
  }

  async #validate(): Promise<void> {
    const { validations, models, limits, maxRows } = this.context;
    const { signal } = this.#halt;
    const paths = { inputPath: this.#path("input"), planPath: this.#path("plan") };
    try {
      const { endpoint, keepOrder } = this.record;
      const job = { ...paths, endpoint, keepOrder, limits, maxRows };
      const found = await validations.pass(1, () => validate(job, models, signal), signal);
      if (!found) return;
      this.context.fence();
      await ProgressFile.create(this.#path("progress"), { batch: this.record.id });
      await this.#update(({ status }) => ({
        ...found,
        ...(status === "validating" && this.#reach("in_progress")),
      }));
    } catch (error) {
      if (signal.aborted) return;
      if (!isFileFault(error)) throw error;
      await this.#update(() => ({ error: error.toJSON(), ...this.#reach("failed") }));
    }
  }

  async #runRows(): Promise<void> {
    await using plan = await this.#openPlan();
    const batch = { plan, progress: await this.#openProgress(), signal: this.#halt.signal };
    using executor = new QueueExecutor(this.context, this.record, batch);
    this.#executor = executor;
    await drive(batch, executor);
    if (batch.progress.pending > 0 && !batch.signal.aborted)
      throw new Error("Rows are missing from its plan.");
    this.#halt.abort();
  }

  async #chooseEnding(): Promise<void> {
    let done = false;
    if (this.record.rows > 0) {
      await using plan = await this.#openPlan();
      const progress = await this.#openProgress();
      const batch = { plan, progress, signal: this.#halt.signal };
      using executor = this.#executor ?? new QueueExecutor(this.context, this.record, batch);
      await executor.close();
      await progress.sync();
      done = progress.pending === 0;
    }
    await this.#update(({ status }) => {
      if (status === "cancelling") return { ending: "cancelled" };
      return done ? { ending: "completed", ...this.#reach("finalizing") } : { ending: "expired" };
    });
  }

  async #finish(ending: NonNullable<BatchRecord["ending"]>): Promise<void> {
    if (this.record.rows === 0) return this.#update(() => this.#reach(ending));
    const progress = await this.#openProgress();
    if (ending !== "completed") {
      const [code, message] = UNRUN[ending];
      await using plan = await this.#openPlan();
      for await (const row of readyRows({ plan, progress, signal: this.#stop.signal }))
        if (progress.isPending(row.index)) progress.save(row.index, unrunResult(row, code, message));
      this.#stop.signal.throwIfAborted();
    }
    this.context.fence();
    await writeOutputFiles(this.context.files, this.record, progress);
    await this.#update(() => ({ ...countsOf(progress), ...this.#reach(ending) }));
  }

  async #announceAndClean(): Promise<void> {
    const { redis, retentionMs, log } = this.context;
    await announce(redis, this.record, retentionMs);
    const { id, owner, status, causes = {}, error } = this.record;
    if (status !== "cancelled" && (error || Object.keys(causes).length > 0))
      log.warn(
        { batch: id, owner, code: error?.code, causes },
        error ? "A batch failed" : "Rows of a batch failed",
      );
    for (const name of ["input", "plan", "progress"] as const) await rm(this.#path(name), { force: true });
    await this.#update(() => ({ eraseAt: Date.now() + retentionMs }));
  }

  #path(name: keyof typeof WORK_FILES): string {
    return this.context.records.pathOf(this.record.id, WORK_FILES[name]);
  }

  #openProgress(): Promise<ProgressFile> {
    this.#progress ??= ProgressFile.open(this.#path("progress"), this.record.rows, this.context.fence).catch(
      (error) => {
        this.#progress = undefined;
        throw error;
      },
    );
    return this.#progress;
  }

  async #openPlan(): Promise<Plan> {
    return new Plan(await open(this.#path("plan")));
  }

  #reach(status: BatchStatus): Partial<BatchRecord> {
    return { status, reached: { ...this.record.reached, [status]: Date.now() } };
  }

  /** One at a time, since a cancel can come during any stage. Nobody sees a change before it is on disk. */
  async #update(change: (record: BatchRecord) => Partial<BatchRecord>): Promise<void> {
    await this.#updates.pass(1, async () => {
      this.context.fence();
      const record = { ...this.record, ...change(this.record) };
      await this.context.records.write(record);
      this.record = record;
    });
  }
}
