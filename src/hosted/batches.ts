// The records of /v1/batches. A running batch's record comes with its counts.
import { isFinal } from "../protocol/job.js";
import type { BatchRecord, Counts } from "./batch-record.js";
import { type Row, readOpen } from "./catalog-scripts.js";
import type { Total } from "./quotas.js";
import { type PageRequest, Records, type RecordsContext } from "./records.js";

/** No owner can have this name. */
const ALL_OWNERS = "*";
/** A record is at most about 30 KiB, nearly all of it metadata and failed rows. */
const RECENT_BATCHES = 100;

export class Batches extends Records<BatchRecord> {
  /** A batch's output is always written, and so may pass the limit on files. Then no more batches start. */
  protected readonly limited: Total[] = ["fileBytes", "recordBytes", "openBatches"];

  constructor(context: RecordsContext) {
    super(context, "batch");
  }

  page(owner: string, request: PageRequest) {
    return this.pageOf(`batches ${owner}`, request);
  }

  /** The open batches and the latest that have ended, newest first: one owner's, or everyone's. */
  async recent(owner = ALL_OWNERS): Promise<BatchRecord[]> {
    const open = this.parse(await this.context.catalog.run(readOpen));
    const { items } = await this.page(owner, { limit: RECENT_BATCHES });
    const byId = new Map([...open, ...items].map((batch) => [batch.id, batch]));
    const wanted = [...byId.values()].filter((batch) => owner === ALL_OWNERS || batch.owner === owner);
    return wanted.sort((a, b) => b.id.localeCompare(a.id));
  }

  protected override parse(rows: Row[]): BatchRecord[] {
    const withCounts = (batch: BatchRecord, counts: string | null): BatchRecord =>
      counts === null || isFinal(batch.status) ? batch : { ...batch, ...(JSON.parse(counts) as Counts) };
    return rows.flatMap((row) => super.parse([row]).map((batch) => withCounts(batch, row[1])));
  }

  protected describe({ owner, status, endedAt, inputFileId, outputFileId, errorFileId }: BatchRecord) {
    const isOpen = !isFinal(status);
    return {
      lists: [`batches ${owner}`, `batches ${ALL_OWNERS}`],
      totals: { openBatches: Number(isOpen) },
      keptSince: endedAt,
      usedFiles: isOpen ? [inputFileId, outputFileId, errorFileId].join(" ") : undefined,
      isCancelling: status === "cancelling",
    };
  }
}
