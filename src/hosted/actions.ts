// What the routes can do with batches, for one owner at a time.
import { copyFile, link } from "node:fs/promises";
import { savedResults } from "../batch/progress-file.js";
import { BYTES_PER_ROW } from "../batch/row-index.js";
import { badRequest, errorCode, PlateauError } from "../protocol/errors.js";
import { isFinal, type Metadata } from "../protocol/job.js";
import { parseJson } from "../protocol/json.js";
import { quote } from "../protocol/request-check.js";
import { parseMilliseconds } from "../protocol/units.js";
import { newId } from "../queue/ids.js";
import { ownersShareOf } from "../queue/policy.js";
import type { ByteBudget } from "../system/byte-budget.js";
import { traceSubmit } from "../telemetry/spans.js";
import type { Carrier } from "../telemetry/trace-context.js";
import { deliveryOf } from "../webhook/delivery.js";
import { type BatchObject, type BatchRecord, batchObjectOf, type CheckedBatch } from "./batch-record.js";
import { WORK_FILES } from "./batch-run.js";
import type { BatchFlags, HostedContext } from "./context.js";
import { type Coordinator, leaseInDoubt } from "./coordinator.js";
import { mergeOutputFiles } from "./output-files.js";
import type { PageRequest } from "./record-folder.js";

const LONGEST_WINDOW_MS = 30 * 24 * 3_600_000;
/** The blocks and short lines that a reader of results keeps in memory, for two files. */
const READER_BYTES = 160 * 2 ** 10;

function windowMsOf(text: string): number {
  const windowMs = /^\d{1,7}[smhd]$/.test(text) ? parseMilliseconds(text) : 0;
  if (windowMs > 0 && windowMs <= LONGEST_WINDOW_MS) return windowMs;
  const message = `completion_window must be a time from "1s" to "30d", such as "24h", but is ${quote(text)}.`;
  throw badRequest("invalid_value", message, "completion_window");
}

export class BatchActions {
  /** The owner of each batch that is being stored, by its id. They count against the limits too. */
  readonly #creating = new Map<string, string>();

  constructor(
    private readonly context: HostedContext,
    private readonly flags: BatchFlags,
    private readonly coordinator: Coordinator,
  ) {}

  async create(owner: string, request: CheckedBatch, caller: Carrier): Promise<BatchObject> {
    const { coordinator } = this;
    const { records, files } = coordinator;
    const settings = await this.#check(owner, request);
    await files.checkRoom(owner);
    this.#checkOpenBatches(owner);
    const id = newId("batch");
    const upload = files.contentPath(settings.inputFileId);
    const input = records.pathOf(id, WORK_FILES.input);
    this.#creating.set(id, owner);
    const record = await traceSubmit({ kind: "batch", id, caller }, (trace) =>
      records.create(id, async () => {
        // The batch has its own name for the input, so the upload may be deleted.
        await link(upload, input).catch(() => copyFile(upload, input));
        const ids = { id, outputFileId: newId("file"), errorFileId: newId("file") };
        return { ...ids, owner, ...settings, trace, status: "validating", rows: 0, eraseAt: null };
      }),
    ).finally(() => this.#creating.delete(id));
    coordinator.begin(record);
    return batchObjectOf(record, record.webhookUrl === null ? null : deliveryOf(id, []));
  }

  async get(owner: string, id: string): Promise<BatchObject> {
    return this.#show(await this.coordinator.records.find(owner, id));
  }

  async list(owner: string, request: PageRequest): Promise<{ items: BatchObject[]; hasMore: boolean }> {
    const { items, hasMore } = await this.coordinator.records.page(owner, request);
    return { items: await Promise.all(items.map((record) => this.#show(record))), hasMore };
  }

  async cancel(owner: string, id: string): Promise<BatchObject> {
    const stored = await this.coordinator.records.find(owner, id);
    if (!isFinal(stored.status)) await this.coordinator.runOf(id)?.cancel();
    const batch = await this.get(owner, id);
    if (batch.status === "cancelling" || batch.status === "cancelled") return batch;
    throw new PlateauError(409, "batch_ended", `${id} has already ended, so it cannot be cancelled.`);
  }

  /** The rows that have finished, as JSONL in the input's order. `answers` pays for the table that orders them. */
  async *results(
    owner: string,
    id: string,
    answers: ByteBudget,
    signal: AbortSignal,
  ): AsyncGenerator<Buffer> {
    const { records, files } = this.coordinator;
    const record = await records.find(owner, id);
    if (record.rows === 0) return;
    using room = await answers.reserve(
      READER_BYTES + (isFinal(record.status) ? 0 : BYTES_PER_ROW * record.rows),
      signal,
    );
    if (!room) return;
    if (isFinal(record.status)) return yield* mergeOutputFiles(files, record);
    try {
      yield* savedResults(records.pathOf(id, WORK_FILES.progress), record.rows);
    } catch (error) {
      // The batch may have ended since its record was read.
      const ended = await records.find(owner, id);
      if (errorCode(error) !== "ENOENT" || !isFinal(ended.status)) throw error;
      yield* mergeOutputFiles(files, ended);
    }
  }

  #checkOpenBatches(owner: string): void {
    const { maxOpenBatches } = this.flags;
    const share = ownersShareOf(maxOpenBatches, this.context.owners);
    const owners = [...this.coordinator.openBatchOwners, ...this.#creating.values()];
    const refuse = (cause: string) =>
      new PlateauError(429, "too_many_batches", `${cause} Try again when one has.`);
    if (owners.length >= maxOpenBatches)
      throw refuse(`${maxOpenBatches} batches have not ended (--max-open-batches).`);
    if (owners.filter((each) => each === owner).length >= share)
      throw refuse(
        `${share} batches of the owner "${owner}" have not ended, which is its share of --max-open-batches.`,
      );
  }

  async #check(owner: string, request: CheckedBatch) {
    const { webhooks, retentionMs } = this.context;
    const { endpoint, webhook_url: webhookUrl = null, keep_order: keepOrder } = request;
    const metadata = parseJson(request.metadataJson) as Metadata | null;
    const { completion_window: completionWindow = "24h" } = request;
    const windowMs = windowMsOf(completionWindow);
    const file = await this.coordinator.files.find(owner, request.input_file_id);
    if (file.purpose !== "batch") {
      throw badRequest(
        "invalid_value",
        `${file.id} is a batch's output, and not an upload.`,
        "input_file_id",
      );
    }
    if (webhookUrl !== null) await webhooks.checkUrl(webhookUrl);
    const outputKeptMs = Math.min(retentionMs, 1000 * (request.output_expires_after?.seconds ?? Infinity));
    const now = Date.now();
    const times = { completionWindow, expiresAt: now + windowMs, outputKeptMs, reached: { validating: now } };
    return { endpoint, inputFileId: file.id, metadata, webhookUrl, keepOrder, ...times };
  }

  async #show(stored: BatchRecord): Promise<BatchObject> {
    const { id, owner, webhookUrl } = stored;
    const { coordinator } = this;
    const run = coordinator.runOf(id);
    const record = run
      ? await run.current()
      : isFinal(stored.status)
        ? stored
        : await coordinator.records.find(owner, id);
    // Only a run knows the counts, and there is none while the lease is in doubt.
    if (!run && !isFinal(record.status)) throw leaseInDoubt();
    return batchObjectOf(record, webhookUrl === null ? null : await this.context.webhooks.delivery(id));
  }
}
