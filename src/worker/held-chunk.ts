// A chunk that this worker has taken: its lock, its rows' results, and what becomes of its queue entry.
import { setMaxListeners } from "node:events";
import type { Job as Entry } from "bullmq";
import type { Task } from "../batch/feed.js";
import { engineIsAway, finishedResult, type ReadyRow } from "../batch/row.js";
import { type ChunkEntry, RowStore } from "../hosted/row-store.js";
import { messageOf } from "../protocol/errors.js";
import { isRecord } from "../protocol/request-check.js";
import { isId } from "../queue/ids.js";
import { FORMAT_VERSION } from "../queue/keys.js";
import type { Outcome } from "../runner/runner.js";
import { traceRow } from "../telemetry/spans.js";
import type { WorkerContext } from "./consumer.js";

const RENEWALS_IN_A_LOCK = 3;
/** A chunk of a newer format is put off for a worker that can read it. */
const PUT_OFF_MS = 5000;

function isChunk(data: unknown): data is ChunkEntry {
  if (!isRecord(data) || !isId("batch", data.batch) || !Array.isArray(data.rows)) return false;
  return data.rows.length > 0 && data.rows.every(Number.isInteger);
}

export class HeldChunk {
  /** Resolves once the entry is done or handed back. It never rejects. */
  readonly released: Promise<void>;
  readonly #stop = new AbortController();
  /** Rows in the engine, and one more until all have been offered to it. */
  #users = 1;
  #unsaved = Number.POSITIVE_INFINITY;
  #unused = () => {};
  #unlisten = () => {};

  constructor(
    private readonly context: WorkerContext,
    private readonly entry: Entry<unknown>,
  ) {
    setMaxListeners(0, this.#stop.signal);
    const renewal = setInterval(() => this.#renew(), context.lockMs / RENEWALS_IN_A_LOCK);
    this.released = new Promise<void>((resolve) => {
      this.#unused = resolve;
    })
      .then(() => this.#release())
      // This fails if the lock is lost, and then the entry is another worker's already.
      .catch((error) => context.log.debug({ entry: entry.id }, messageOf(error)))
      .finally(() => clearInterval(renewal));
  }

  /** Cancels the rows in the engine. The chunk is then handed back. */
  stop(): void {
    this.#stop.abort();
  }

  async *tasks(draining: () => boolean): AsyncGenerator<Task> {
    const { redis, notices, log } = this.context;
    const { data } = this.entry;
    const { signal } = this.#stop;
    try {
      if (this.#isNewer())
        return log.warn({ entry: this.entry.id }, "A chunk has a newer format, and is put off.");
      if (!isChunk(data)) {
        this.#unsaved = 0;
        return log.warn({ entry: this.entry.id }, "A queue entry that is not a chunk was dropped.");
      }
      const store = new RowStore(redis, data.batch);
      const stopIfClosed = (open: boolean) => open || this.stop();
      this.#unlisten = notices.listen(store.closedTopic, () => store.isOpen().then(stopIfClosed, () => {}));
      const rows = await store.unfinished(data.rows);
      this.#unsaved = rows.length;
      for (const row of rows) {
        if (signal.aborted || draining()) return;
        this.#users++;
        const finish = (outcome: Outcome) =>
          this.#save(store, data, row, outcome).finally(() => this.#leave());
        yield { request: row.request, signal, finish };
      }
    } finally {
      this.#leave();
    }
  }

  #isNewer(): boolean {
    return isRecord(this.entry.data) && Number(this.entry.data.v) > FORMAT_VERSION;
  }

  async #save(store: RowStore, { batch, trace }: ChunkEntry, row: ReadyRow, outcome: Outcome): Promise<void> {
    const { meter, runner } = this.context;
    if (outcome.status === "cancelled") return;
    if (outcome.status === "failed" && engineIsAway(outcome.error)) throw outcome.error;
    await store.finish(row.index, finishedResult(row, outcome));
    this.#unsaved--;
    meter.record(outcome);
    const { url, body } = row.request;
    traceRow({ url, model: body.model ?? runner.model.name, trace, batchId: batch, line: row.line, outcome });
  }

  #leave(): void {
    if (--this.#users === 0) this.#unused();
  }

  /** A failed call changes nothing: the next one tells whether the lock is still ours. */
  #renew(): void {
    const stopIfLost = (renewed: number) => renewed || this.stop();
    this.entry.extendLock(this.entry.token ?? "", this.context.lockMs).then(stopIfLost, () => {});
  }

  async #release(): Promise<void> {
    const { entry } = this;
    this.#unlisten();
    if (this.#isNewer()) await entry.moveToDelayed(Date.now() + PUT_OFF_MS, entry.token);
    else if (this.#unsaved > 0) await entry.moveToWait(entry.token);
    else await entry.moveToCompleted(null, entry.token ?? "", false);
  }
}
