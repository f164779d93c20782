// What the routes can do with batches, for one owner at a time. Any replica can do it, whichever one runs the batch.
import { BYTES_PER_ROW } from "../batch/row-index.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { isFinal, type Metadata } from "../protocol/job.js";
import { parseJson } from "../protocol/json.js";
import { quote } from "../protocol/request-check.js";
import { parseMilliseconds } from "../protocol/units.js";
import { newId } from "../queue/ids.js";
import type { ByteBudget } from "../system/byte-budget.js";
import { traceSubmit } from "../telemetry/spans.js";
import type { Carrier } from "../telemetry/trace-context.js";
import {
  type BatchObject,
  type BatchRecord,
  batchObjectOf,
  type CheckedBatch,
  reach,
} from "./batch-record.js";
import type { HostedContext } from "./context.js";
import { BATCHES_TOPIC, type Coordinator } from "./coordinator.js";
import { keptMsOf } from "./files.js";
import { LogReaders } from "./log-readers.js";
import { mergeOutputFiles } from "./output-files.js";
import type { Created, PageRequest } from "./records.js";
import { asScratchError } from "./scratch.js";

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
  readonly #readers: LogReaders;

  constructor(
    private readonly context: HostedContext,
    private readonly coordinator: Coordinator,
  ) {
    this.#readers = new LogReaders(context);
  }

  async create(owner: string, request: CheckedBatch, caller: Carrier): Promise<Created<BatchObject>> {
    const { batches } = this.context;
    // A repeated request is not checked again, since its upload may have been deleted.
    const earlier = await batches.readByKey(request.idempotency);
    const { item, repeated } = await (earlier
      ? batches.repeat(earlier, request.idempotency)
      : this.#createNew(owner, request, caller));
    void this.coordinator.renew();
    return { item: await this.#show(item), repeated };
  }

  async get(owner: string, id: string): Promise<BatchObject> {
    return this.#show(await this.context.batches.find(owner, id));
  }

  async list(owner: string, request: PageRequest): Promise<{ items: BatchObject[]; hasMore: boolean }> {
    const { items, hasMore } = await this.context.batches.page(owner, request);
    const servedNames = await this.context.workers.servedNames();
    return { items: await Promise.all(items.map((record) => this.#show(record, servedNames))), hasMore };
  }

  /** A batch whose end is already settled is left as it is. */
  async cancel(owner: string, id: string): Promise<BatchObject> {
    const { batches, notices } = this.context;
    let batch = await batches.find(owner, id);
    while (!batch.ending && (batch.status === "validating" || batch.status === "in_progress"))
      batch = await batches.update(batch, reach(batch, "cancelling"));
    if (batch.status !== "cancelling" && batch.status !== "cancelled")
      throw new PlateauError(409, "batch_ended", `${id} has already ended, so it cannot be cancelled.`);
    await notices.publish(BATCHES_TOPIC);
    return this.#show(batch);
  }

  /** The rows that have finished, as JSONL in the input's order. `answers` pays for the table that orders them. */
  async *results(
    owner: string,
    id: string,
    answers: ByteBudget,
    signal: AbortSignal,
  ): AsyncGenerator<string | Buffer> {
    const { batches } = this.context;
    let batch = await batches.find(owner, id);
    if (batch.rows === 0) return;
    const tableBytes = isFinal(batch.status) ? 0 : BYTES_PER_ROW * batch.rows;
    using room = await answers.reserve(READER_BYTES + tableBytes, signal);
    if (!room) return;
    if (!isFinal(batch.status)) {
      await using log = await this.#readers.open(batch).catch((error) => {
        throw asScratchError(this.context, error);
      });
      // A batch that has ended meanwhile may have erased a part of its log.
      batch = await batches.find(owner, id);
      if (!isFinal(batch.status)) return yield* log.blocks;
    }
    yield* mergeOutputFiles(this.context, batch);
  }

  async #createNew(owner: string, request: CheckedBatch, caller: Carrier): Promise<Created<BatchRecord>> {
    const settings = await this.#check(owner, request);
    const id = newId("batch");
    const ids = { id, outputFileId: newId("file"), errorFileId: newId("file") };
    return traceSubmit({ kind: "batch", id, caller }, (trace) =>
      this.context.batches.create({
        ...ids,
        owner,
        revision: 0,
        ...settings,
        trace,
        status: "validating",
        rows: 0,
      }),
    );
  }

  async #check(owner: string, request: CheckedBatch) {
    const { webhooks, files } = this.context;
    const { endpoint, webhook_url: webhookUrl = null, keep_order: keepOrder, idempotency } = request;
    const metadata = parseJson(request.metadataJson) as Metadata | null;
    const { completion_window: completionWindow = "24h", output_expires_after: outputExpiry } = request;
    const windowMs = windowMsOf(completionWindow);
    const file = await files.find(owner, request.input_file_id);
    if (file.purpose !== "batch") {
      const message = `${file.id} has the purpose "${file.purpose}", and a batch's input must have "batch".`;
      throw badRequest("invalid_value", message, "input_file_id");
    }
    if (webhookUrl !== null) await webhooks.checkUrl(webhookUrl);
    const outputKeptMs = outputExpiry ? keptMsOf(outputExpiry.seconds) : undefined;
    const now = Date.now();
    const times = { completionWindow, expiresAt: now + windowMs, outputKeptMs, reached: { validating: now } };
    return { endpoint, inputFileId: file.id, metadata, webhookUrl, keepOrder, idempotency, ...times };
  }

  async #show(batch: BatchRecord, servedNames?: string[]): Promise<BatchObject> {
    const { webhooks, workers } = this.context;
    const webhook = batch.webhookUrl === null ? null : await webhooks.delivery(batch.id);
    return batchObjectOf(batch, webhook, servedNames ?? (await workers.servedNames()));
  }
}
