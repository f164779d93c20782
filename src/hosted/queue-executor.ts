// Runs a batch's rows on workers: puts groups of them in Redis, and moves their results from there to the log.
// Sending a group twice is harmless.
import type { Queue } from "bullmq";
import type { Batch, Executor } from "../batch/driver.js";
import type { PlannedRow } from "../batch/plan.js";
import { FORMAT_VERSION, key } from "../queue/keys.js";
import type { Watch } from "../queue/notices.js";
import { FILL_LIMITS } from "../queue/policy.js";
import type { BatchRecord } from "./batch-record.js";
import type { HostedContext } from "./context.js";
import { type Lease, reportCounts } from "./lease.js";
import { Pace } from "./pace.js";
import type { ResultLog } from "./result-log.js";
import { groupRows, type QueuedGroup, sizeRows } from "./row-groups.js";
import { LAST_ROW, RESULTS_IN_A_PAGE, type RowGroupEntry, RowStore, rowGroupId } from "./row-store.js";

/** The window has room for twice as many groups as the workers have taken, so it grows with the fleet. */
const FEWEST_GROUPS = 16;
const MOST_GROUPS = 2048;
const MOST_GROUP_BYTES = 2 ** 20;
const MOST_WINDOW_BYTES = 64 * 2 ** 20;
/** Batches together leave the rest of --max-stored to jobs. */
const SHARE_OF_BUDGET = 1 / 4;
const AUDIT_EVERY_MS = 5000;
/** Each segment of the log is a file. The pause between two grows with their number, so a day's run has a few thousand. */
const PAUSE_PER_SEGMENT_MS = 10;
const LONGEST_PAUSE_MS = 30_000;
/** Once this share of the window's rows have results, the pause ends, so that it keeps no worker waiting. */
const SHARE_THAT_ENDS_A_PAUSE = 1 / 4;
/** Rows and results pass between Redis and their files unparsed: as they were read, and as they are written. */
const TRANSFER_COPIES = 3;

export interface QueueContext extends HostedContext {
  lease: Lease;
}

interface SentGroup {
  id: string;
  queue: Queue;
  rows: number[];
  bytes: number;
}

export class QueueExecutor implements Executor<QueuedGroup>, Disposable {
  #pace = new Pace();
  readonly #store: RowStore;
  readonly #results: Watch;
  #sent: SentGroup[] = [];
  #pauseUntil = 0;
  #auditAt = Date.now() + AUDIT_EVERY_MS;

  constructor(
    private readonly context: QueueContext,
    private readonly record: BatchRecord,
    private readonly batch: Batch<ResultLog>,
  ) {
    this.#store = new RowStore(context.redis, record.id);
    this.#results = context.notices.watch(this.#store.resultsTopic);
  }

  get hasRowsInFlight(): boolean {
    return this.#sent.length > 0;
  }

  group(rows: AsyncIterable<PlannedRow>): AsyncIterable<QueuedGroup> {
    const { budget, models } = this.context;
    const maxBytes = Math.min(MOST_GROUP_BYTES, budget.maxBytes / 1024);
    return groupRows(sizeRows(rows, this.batch.plan.file.fd, models), maxBytes);
  }

  async send(group: QueuedGroup): Promise<boolean> {
    const { queues, transfers, retentionMs, lease } = this.context;
    const { id: batch, owner, trace, expiresAt } = this.record;
    const { plan, progress } = this.batch;
    const queue = queues.get("chunks", group.model, owner);
    const keepMs = Math.max(0, expiresAt - Date.now()) + retentionMs;
    const facts = { owner, model: group.model, pending: progress.pending, keepMs };
    // The batch needs a key in Redis before it reserves bytes, as the reservation lasts only as long as the key.
    if (this.#sent.length === 0) {
      const last = await plan.lastRow();
      await this.#store.put(lease, last ? [{ index: LAST_ROW, json: plan.jsonOf(last) }] : [], facts);
    }
    if (!(await this.#hasRoomIn(queue)) || !(await this.#reserve(group.bytes))) return false;
    using _room = await transfers.reserve(
      TRANSFER_COPIES * group.rows.reduce((sum, row) => sum + row.end - row.start, 0),
    );
    await this.#store.put(
      lease,
      group.rows.map((row) => ({ index: row.index, json: plan.jsonOf(row) })),
      facts,
    );
    const id = rowGroupId(batch, group.firstRow);
    const rows = group.rows.map((row) => row.index);
    this.#sent.push({ id, queue, rows, bytes: group.bytes });
    await queue.add("chunk", { v: FORMAT_VERSION, batch, rows, trace } satisfies RowGroupEntry, {
      jobId: id,
    });
    return true;
  }

  async collect(): Promise<void> {
    const isPaused = Date.now() < this.#pauseUntil && !(await this.#hasManyResults());
    const saved = isPaused ? 0 : await this.#saveResults();
    if (!isPaused) await this.#report();
    const wakeAt = Math.min(this.#auditAt, isPaused ? this.#pauseUntil : Infinity);
    if (Date.now() >= this.#auditAt) await this.#audit();
    else if (saved === 0) await this.#results.changed(Math.max(0, wakeAt - Date.now()), this.batch.signal);
  }

  /** Stops the workers, saves what they had finished, and leaves nothing in Redis. */
  async close(): Promise<void> {
    const { budget, notices, lease } = this.context;
    await this.#store.close(lease);
    await notices.publish(this.#store.closedTopic);
    while ((await this.#saveResults()) > 0);
    await this.#report();
    // A group that a worker has taken cannot be removed, and ends by itself.
    await Promise.all(this.#sent.map(({ queue, id }) => queue.remove(id)));
    this.#sent = [];
    await budget.release(this.record.id);
  }

  [Symbol.dispose](): void {
    this.#results[Symbol.dispose]();
  }

  async #hasRoomIn(queue: Queue): Promise<boolean> {
    const sent = this.#sent.length;
    return sent < FEWEST_GROUPS || sent < Math.min(MOST_GROUPS, 2 * (await queue.getActiveCount()));
  }

  /** Takes the window's bytes from --max-stored. An empty window may pass its share, so that any one group can run. */
  async #reserve(moreBytes: number): Promise<boolean> {
    const { budget, redis } = this.context;
    const openBatches = (await redis.hlen(key("catalog", "open"))) || 1;
    const ownersShare = budget.maxOwnerBytes * SHARE_OF_BUDGET;
    const share = Math.min(MOST_WINDOW_BYTES, ownersShare, (budget.maxBytes * SHARE_OF_BUDGET) / openBatches);
    const bytes = this.#sent.reduce((sum, sent) => sum + sent.bytes, moreBytes);
    if (bytes > share && this.#sent.length > 0) return false;
    if (await budget.hold(this.record, Math.min(bytes, ownersShare))) return true;
    // Jobs may have filled all but the room that is kept for rows, and this group may be larger than that.
    const roomForRows = (FILL_LIMITS.rows - FILL_LIMITS.jobs) * budget.maxOwnerBytes;
    return this.#sent.length === 0 && budget.hold(this.record, Math.min(bytes, roomForRows / 2));
  }

  #hasManyResults(): Promise<boolean> {
    const inFlight = this.#sent
      .flatMap(({ rows }) => rows)
      .filter((row) => this.batch.progress.isPending(row));
    const many = Math.min(RESULTS_IN_A_PAGE, Math.ceil(SHARE_THAT_ENDS_A_PAUSE * inFlight.length));
    return this.#store.hasResults(many);
  }

  /** Saves one page of results, and returns how many. A result leaves Redis only once it is in the store. */
  async #saveResults(): Promise<number> {
    const { progress } = this.batch;
    const { indexes, bytes } = await this.#store.nextResults();
    if (indexes.length === 0) return 0;
    {
      using _room = await this.context.transfers.reserve(TRANSFER_COPIES * bytes);
      await progress.saveJson(await this.#store.results(indexes));
    }
    await progress.sync();
    this.#pauseUntil = Date.now() + Math.min(LONGEST_PAUSE_MS, PAUSE_PER_SEGMENT_MS * progress.segments);
    await this.#store.forget(this.context.lease, indexes, progress.pending);
    this.#sent = this.#sent.filter(({ rows }) => rows.some((index) => progress.isPending(index)));
    return indexes.length;
  }

  /** Shows every replica the counts. Each row that they count is in the store, rejected ones too. */
  async #report(): Promise<void> {
    const { progress } = this.batch;
    await progress.sync();
    this.#pace.record(progress.pending);
    const likelyEndsAt = this.#pace.endsAt(progress.pending);
    await reportCounts(this.context.redis, this.context.lease, { ...progress.counts, likelyEndsAt });
  }

  /** Throws if a group has left the queue with rows unfinished, as when Redis loses data. */
  async #audit(): Promise<void> {
    this.#auditAt = Date.now() + AUDIT_EVERY_MS;
    const states = await Promise.all(this.#sent.map(({ queue, id }) => queue.getJobState(id)));
    // Time in which no worker ran the rows says nothing of their rate.
    const isRunning =
      states.includes("active") &&
      (await this.context.workers.servedNames()).includes(this.record.model ?? "");
    if (!isRunning) this.#pace = new Pace();
    const gone = this.#sent.filter((_, at) => states[at] === "unknown");
    while (gone.some((group) => this.#sent.includes(group))) {
      if ((await this.#saveResults()) === 0)
        throw new Error("A group has gone from its queue, and is sent again.");
    }
  }
}
