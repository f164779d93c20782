// Runs the unfinished batches for as long as this process has the lease, and erases what has passed its retention.
import { join } from "node:path";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { ownersShareOf } from "../queue/policy.js";
import { Gate } from "../system/gate.js";
import { repeat } from "../system/repeat.js";
import { BatchLease } from "./batch-lease.js";
import type { BatchRecord } from "./batch-record.js";
import { BatchRun } from "./batch-run.js";
import type { BatchFlags, HostedContext } from "./context.js";
import { Files } from "./files.js";
import { RecordFolder } from "./record-folder.js";

const RENEWALS_IN_A_LEASE = 5;
const SWEEP_EVERY_MS = 60_000;
/** A record is at most about 20 KiB, nearly all of it metadata. */
const REMEMBERED_BATCHES = 100;

/** A time in which this process had the lease without a break. After a break, another process may have changed the files, so all is read again. */
interface Term {
  runs: Map<string, BatchRun>;
  /** The last to end, oldest first. */
  ended: BatchRecord[];
}

function remember({ ended }: Term, record: BatchRecord): void {
  if (record.eraseAt !== null && ended.push(record) > REMEMBERED_BATCHES) ended.shift();
}

export class Coordinator {
  readonly files: Files;
  readonly records: RecordFolder<BatchRecord>;
  readonly #validations = new Gate(1);
  readonly #closed = new AbortController();
  #term: Term | undefined;
  /** The start or end of a term. These changes follow one another, and never delay a renewal. */
  #changing: Promise<void> = Promise.resolve();
  #loops: Promise<unknown> | undefined;
  #stoodByFor: string | undefined;

  private constructor(
    private readonly context: HostedContext,
    private readonly flags: BatchFlags,
    private readonly lease: BatchLease,
    folder: string,
  ) {
    this.files = new Files(folder, flags.maxStoredFiles, ownersShareOf(flags.maxStoredFiles, context.owners));
    this.records = new RecordFolder(join(folder, "batches"), "batch");
  }

  static async start(context: HostedContext, flags: BatchFlags): Promise<Coordinator> {
    const folder = join(context.dataDir, "batches");
    const lease = await BatchLease.open(context.redis, folder, flags.batchLease);
    const coordinator = new Coordinator(context, flags, lease, folder);
    await coordinator.#renew();
    const { signal } = coordinator.#closed;
    coordinator.#loops = Promise.all([
      repeat(flags.batchLease / RENEWALS_IN_A_LEASE, signal, () => coordinator.#renew()),
      repeat(Math.min(SWEEP_EVERY_MS, context.retentionMs), signal, () => coordinator.#sweep()),
    ]);
    return coordinator;
  }

  get standsBy(): boolean {
    return !this.lease.isMine;
  }

  /** The owner of each batch that has not ended. */
  get openBatchOwners(): string[] {
    return [...(this.#term?.runs.values() ?? [])].map((run) => run.owner);
  }

  /** The open batches and the latest that have ended, newest first. It reads nothing from disk. */
  async recent(isWanted: (owner: string) => boolean): Promise<BatchRecord[]> {
    const { runs = new Map<string, BatchRun>(), ended = [] } = this.#term ?? {};
    const open = [...runs.values()].filter((run) => isWanted(run.owner)).map((run) => run.current());
    const kept = ended.filter(({ owner, eraseAt }) => isWanted(owner) && Number(eraseAt) > Date.now());
    return [...kept, ...(await Promise.all(open))].sort((a, b) => b.id.localeCompare(a.id));
  }

  /** Throws a 503 from a process that stands by. */
  async ready(): Promise<void> {
    await this.#changing;
    if (!this.standsBy) return;
    const message =
      "This API process stands by: another one owns the files and batches. Send the request there.";
    throw new PlateauError(503, "standing_by", message);
  }

  runOf(id: string): BatchRun | undefined {
    return this.#term?.runs.get(id);
  }

  /** With no term, the next one finds the batch on disk. */
  begin(record: BatchRecord, term = this.#term): void {
    if (!term || term !== this.#term || term.runs.has(record.id)) return;
    const { files, records, lease } = this;
    const fence = () => {
      if (term !== this.#term || !lease.isCertain) throw leaseInDoubt();
    };
    const run = new BatchRun(
      {
        ...this.context,
        files,
        records,
        fence,
        validations: this.#validations,
        maxRows: this.flags.maxBatchRows,
        openBatches: () => term.runs.size || 1,
      },
      record,
    );
    term.runs.set(record.id, run);
    void run.ended.then((last) => {
      term.runs.delete(record.id);
      remember(term, last);
    });
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await this.#loops;
    this.#endTerm();
    await this.#changing;
    await this.lease.release().catch(() => {});
  }

  async #renew(): Promise<void> {
    const { lease } = this;
    const unbroken = await lease.renew().catch(() => lease.isCertain);
    if (!unbroken) this.#endTerm();
    if (lease.isCertain) this.#startTerm();
    this.#report();
  }

  #report(): void {
    const { holder, isMine, sharesFolder } = this.lease;
    const other = isMine ? undefined : holder?.token;
    if (other === this.#stoodByFor) return;
    this.#stoodByFor = other;
    if (isMine) {
      this.context.log.info("This API process now owns the files and batches.");
      return;
    }
    const caveat = sharesFolder
      ? ""
      : " Its data folder is another, so its batches cannot be taken over from here.";
    this.context.log.warn(
      `Process ${holder?.pid} on ${holder?.host} owns the files and batches, so this one stands by.${caveat}`,
    );
  }

  #startTerm(): void {
    if (this.#term) return;
    const term: Term = { runs: new Map(), ended: [] };
    this.#term = term;
    this.files.recount();
    const resumeAll = async () => {
      for (const id of await this.records.ids()) {
        const record = await this.records.read(id).catch((error) => this.#unreadable(id, error));
        if (record?.eraseAt === null) this.begin(record, term);
        else if (record) remember(term, record);
      }
    };
    this.#changing = this.#changing.then(resumeAll).catch((error) => this.#unreadable("the folder", error));
  }

  #endTerm(): void {
    const term = this.#term;
    if (!term) return;
    this.#term = undefined;
    const stopped = Promise.all([...term.runs.values()].map((run) => run.stop()));
    this.#changing = this.#changing.then(async () => void (await stopped));
  }

  async #sweep(): Promise<void> {
    const report = (id: string, error: unknown) => this.#unreadable(id, error);
    for (const folder of [this.files, this.records]) {
      if (this.lease.isCertain) await folder.sweep(report).catch((error) => report("the folder", error));
    }
  }

  #unreadable(id: string, error: unknown): undefined {
    this.context.log.error(`Among the files and batches, ${id} cannot be read: ${messageOf(error)}`);
  }
}

export function leaseInDoubt(): PlateauError {
  const message = "Redis has not confirmed that this process still owns the batches. Try again shortly.";
  return new PlateauError(503, "redis_unavailable", message);
}
