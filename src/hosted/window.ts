// Feeds a batch's rows through Redis, a bounded window of groups at a time, and saves their results as they come.
import type { Queue } from "bullmq";
import { readLastRow } from "../batch/last-row.js";
import type { LineFile } from "../batch/line-file.js";
import { readRange } from "../batch/lines.js";
import type { ProgressFile } from "../batch/progress-file.js";
import { estimateReplyBytes } from "../operations/reply-size.js";
import { FORMAT_VERSION } from "../queue/keys.js";
import { joinLane, leaveLane } from "../queue/lanes.js";
import type { BatchRecord } from "./batch-record.js";
import type { HostedContext } from "./context.js";
import { Pace } from "./pace.js";
import { groupRows, type RowGroup } from "./row-groups.js";
import { LAST_ROW, type RowGroupEntry, RowStore, rowGroupId } from "./row-store.js";
import { type RowSummary, summarizeRows } from "./row-summary.js";

/** The window holds twice as many groups as the workers have taken, so it grows with the fleet. */
const FEWEST_GROUPS = 16;
const MOST_GROUPS = 2048;
const MOST_GROUP_BYTES = 2 ** 20;
const MOST_WINDOW_BYTES = 64 * 2 ** 20;
/** Batches together leave the rest of --max-stored to jobs. */
const SHARE_OF_BUDGET = 1 / 4;
const AUDIT_EVERY_MS = 5000;
/** Rows and results pass between Redis and their files unparsed: as they were read, and as they are written. */
const TRANSFER_COPIES = 3;

export interface WindowContext extends HostedContext {
  openBatches(): number;
  /** Throws unless this process is certain that it owns the batch's files. */
  fence(): void;
}

interface Sent {
  id: string;
  queue: Queue;
  rows: number[];
  bytes: number;
}

export class Window {
  readonly pace = new Pace();
  readonly #store: RowStore;
  #sent: Sent[] = [];

  constructor(
    private readonly context: WindowContext,
    private readonly batch: BatchRecord,
    private readonly progress: ProgressFile,
  ) {
    this.#store = new RowStore(context.redis, batch.id);
  }

  /**
   * Ends when no row is pending, or on `signal`. Sending a group twice is harmless, so the one repair for
   * any fault, in this process or before it, is to call this again.
   */
  async run(rows: LineFile, signal: AbortSignal): Promise<void> {
    const { budget, notices } = this.context;
    const groupBytes = Math.min(MOST_GROUP_BYTES, budget.maxBytes / 1024);
    const groups = groupRows(summarizeRows(rows), (row) => this.#bytesOf(row), groupBytes);
    using watch = notices.watch(this.#store.resultsTopic);
    this.#sent = [];
    let next = await groups.next();
    let auditAt = Date.now() + AUDIT_EVERY_MS;
    while (!signal.aborted && this.progress.pending > 0) {
      const collected = await this.#collect();
      this.pace.record(this.progress.pending);
      let room = next.done ? 0 : await this.#room(next.value);
      for (; !next.done && room > 0 && !signal.aborted; next = await groups.next()) {
        if (!next.value.rows.some((row) => this.#isPending(row.index))) continue;
        if (!(await this.#send(next.value, rows))) break;
        room--;
      }
      if (Date.now() >= auditAt) {
        await this.#audit();
        auditAt = Date.now() + AUDIT_EVERY_MS;
      }
      if (collected === 0) await watch.changed(auditAt - Date.now(), signal);
    }
  }

  /** Stops the workers, saves what they had finished, and leaves nothing in Redis. */
  async close(): Promise<void> {
    const { budget, notices } = this.context;
    await this.#store.close();
    await notices.publish(this.#store.closedTopic);
    while ((await this.#collect()) > 0);
    // A group that a worker holds cannot be removed, and ends by itself.
    await Promise.all(this.#sent.map(({ queue, id }) => queue.remove(id)));
    await this.#forget(this.#sent);
    await budget.release(this.batch.id);
  }

  #isPending(index: number): boolean {
    return this.progress.stateOf(index) === "pending";
  }

  async #modelOf({ rows }: RowGroup): Promise<string> {
    return (await this.context.models.resolve(rows[0]?.model)).name;
  }

  async #bytesOf({ start, end, model, reply }: RowSummary): Promise<number> {
    return end - start + estimateReplyBytes(reply, await this.context.models.resolve(model));
  }

  async #room(next: RowGroup): Promise<number> {
    const taken = await this.context.queues.get("chunks", await this.#modelOf(next)).getActiveCount();
    return Math.min(MOST_GROUPS, Math.max(FEWEST_GROUPS, 2 * taken)) - this.#sent.length;
  }

  /** False when the group must wait for bytes. */
  async #send(group: RowGroup, sorted: LineFile): Promise<boolean> {
    const { redis, queues, budget, transfers, openBatches, retentionMs } = this.context;
    const { id: batch, owner, trace, expiresAt } = this.batch;
    const mostHeld = budget.maxOwnerBytes * SHARE_OF_BUDGET;
    const allowed = Math.min(
      MOST_WINDOW_BYTES,
      mostHeld,
      (budget.maxBytes * SHARE_OF_BUDGET) / openBatches(),
    );
    const bytes = this.#sent.reduce((sum, sent) => sum + sent.bytes, group.bytes);
    if (bytes > allowed && this.#sent.length > 0) return false;
    const keepMs = Math.max(0, expiresAt - Date.now()) + retentionMs;
    const facts = { owner, model: await this.#modelOf(group), pending: this.progress.pending, keepMs };
    // A hold lasts only while the batch has a key.
    if (this.#sent.length === 0) {
      const json = await readLastRow(sorted);
      await this.#store.put(json ? [{ index: LAST_ROW, json }] : [], facts);
    }
    if (!(await budget.hold(this.batch, Math.min(bytes, mostHeld)))) return false;
    const pending = group.rows.filter((row) => this.#isPending(row.index));
    const rows = pending.map((row) => row.index);
    const sent = {
      id: rowGroupId(batch, group.rows[0]?.index ?? 0),
      queue: queues.get("chunks", facts.model),
      rows,
    };
    const entry: RowGroupEntry = { v: FORMAT_VERSION, batch, rows, trace };
    using _room = await transfers.reserve(
      TRANSFER_COPIES * pending.reduce((sum, row) => sum + row.end - row.start, 0),
    );
    this.context.fence();
    await this.#store.put(
      pending.map((row) => ({ index: row.index, json: readRange(sorted.file.fd, row) })),
      facts,
    );
    this.#sent.push({ ...sent, bytes: group.bytes });
    await sent.queue.add("chunk", entry, { jobId: sent.id });
    await joinLane(redis, sent.queue.name, sent.id);
    return true;
  }

  /** A result leaves Redis only once it is safe on disk. */
  async #collect(): Promise<number> {
    const { indexes, bytes } = await this.#store.nextResults();
    if (indexes.length === 0) return 0;
    using _room = await this.context.transfers.reserve(TRANSFER_COPIES * bytes);
    const results = await this.#store.results(indexes);
    this.context.fence();
    for (const { index, json } of results) if (this.#isPending(index)) this.progress.saveJson(index, json);
    await this.progress.sync();
    await this.#store.forget(indexes, this.progress.pending);
    await this.#forget(this.#sent.filter(({ rows }) => !rows.some((index) => this.#isPending(index))));
    return indexes.length;
  }

  async #forget(groups: Sent[]): Promise<void> {
    const { redis } = this.context;
    await Promise.all(groups.map(({ queue, id }) => leaveLane(redis, queue.name, this.batch.owner, id)));
    this.#sent = this.#sent.filter((group) => !groups.includes(group));
  }

  /** Finds a group that left the queue with rows unfinished, as when Redis loses data. */
  async #audit(): Promise<void> {
    const states = await Promise.all(this.#sent.map(({ queue, id }) => queue.getJobState(id)));
    const gone = this.#sent.filter((_, at) => states[at] === "unknown");
    if (gone.length === 0) return;
    while (gone.some((group) => this.#sent.includes(group))) {
      if ((await this.#collect()) === 0)
        throw new Error("A group has gone from its queue, and is sent again.");
    }
  }
}
