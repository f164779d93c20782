// Stored jobs, as their owners use them: read, wait, list, cancel and erase.
import { errorCode } from "../../protocol/errors.js";
import { isFinal, type JobStatus, jobNotFound } from "../../protocol/job.js";
import { RANGE_BYTES } from "../../protocol/process-plan.js";
import { Gate } from "../../system/gate.js";
import { traceJob } from "../../telemetry/spans.js";
import type { Broker } from "../broker.js";
import { isId } from "../ids.js";
import { key } from "../keys.js";
import { readPatiently } from "../outage.js";
import { findJobIds, type JobFilter } from "../owner-index.js";
import type { Queues } from "../queues.js";
import { Archive, type ArchivedJob, type PlaceValues } from "./archive.js";
import { STOP_GRACE_MS } from "./library.js";
import { valuesOf } from "./packed-job.js";
import { attemptsOf, type JobRecord, recordOf } from "./record.js";
import * as scripts from "./scripts.js";

export interface ChunkPage {
  status: JobRecord["status"];
  /** The position of the first chunk here. Past the one asked for, the job has started over. */
  position: number;
  /** Each is JSON. A long one comes in ranges, and is read only as they are asked for. */
  chunks: (string | AsyncIterable<string>)[];
  hasMore: boolean;
}

export interface JobQuery extends JobFilter {
  limit: number;
  after?: string;
}

export function traceEnd(record: JobRecord, more?: Partial<Parameters<typeof traceJob>[0]>): void {
  const { id, status, url, model, trace, createdAt, failure } = record;
  traceJob({ id, status, url, model, trace, createdAt, errorCode: failure?.error.code, ...more });
}

/** For a job that ended with no worker. An entry that stays behind is dropped by the next worker to take it. */
export async function traceAndDequeue(queues: Queues, record: JobRecord): Promise<void> {
  traceEnd(record);
  await queues.get("jobs", record.model, record.owner).remove(record.id);
}

function ifErased(error: unknown): undefined {
  if (errorCode(error) !== "job_not_found") throw error;
}

/** More reads would only wait in Redis's output buffer, ahead of everyone else's commands. */
const READS_AT_ONCE = 64;
/** A trip to Redis costs more than a small range does, so a few readers at a time get larger ones. */
const WIDE_RANGES = 32;
const WIDE_RANGE_BYTES = 8 * RANGE_BYTES;
const PAGE_RESULT_BYTES = 4 * 2 ** 20;

/** The limits on reads and the cache of the archive are a `Jobs`'s own, so a process opens one and hands it round. */
export type JobsBroker = Broker & { jobs: Jobs };

export class Jobs {
  readonly #reads = new Gate(READS_AT_ONCE);
  readonly #wideRanges = new Gate(WIDE_RANGES);

  readonly #archive: Archive;

  constructor(private readonly broker: Broker) {
    this.#archive = new Archive(broker);
  }

  /** Throws a 503 if it is in a store that cannot be read. With no owner it finds anyone's job, but only in Redis. */
  async find(owner: string | undefined, id: string): Promise<JobRecord | null> {
    return isId("job", id) ? this.#read(id, owner) : null;
  }

  /** Throws a 404. */
  async get(owner: string, id: string): Promise<JobRecord> {
    const record = await this.find(owner, id);
    if (!record) throw jobNotFound(id);
    return record;
  }

  /** Reads a job from its place in a pack. Null if the job is erased meanwhile. */
  async atPlace(id: string, place: PlaceValues, laterAttempts = ""): Promise<JobRecord | null> {
    const archived = await this.#archive.open(id, place).catch(ifErased);
    if (!archived) return null;
    const record = recordOf(valuesOf(archived.head));
    const webhookAttempts = [...record.webhookAttempts, ...attemptsOf(id, laterAttempts)];
    return { ...record, webhookAttempts, archived };
  }

  /** A finished job or a conversation, and the request that it has kept, as of one moment. */
  async withRequest(
    owner: string,
    id: string,
  ): Promise<{ record: JobRecord; request: Buffer | null } | null> {
    for (;;) {
      const record = await this.#read(id, owner);
      if (!record) return null;
      if (record.archived) {
        const request = await this.#archive.request(record.archived).catch(ifErased);
        if (request) return { record, request: request.length > 0 ? request : null };
      } else {
        const [finished, request = null] = await this.broker.redis.hmgetBuffer(
          key("job", id),
          "finished",
          "request",
        );
        if (String(finished) === String(record.finishedAt)) return { record, request };
      }
    }
  }

  async #read(id: string, owner?: string): Promise<JobRecord | null> {
    for (;;) {
      const found = await this.#inTurn(() =>
        scripts.read(this.broker.redis, { id, ...(owner && { owner }) }),
      );
      if (!found) return null;
      const record = found[0] === "redis" ? recordOf(found[1]) : await this.atPlace(id, found[1], found[2]);
      if (record) return record.owner === (owner ?? record.owner) ? record : null;
    }
  }

  /** For a reader who has found the job gone from Redis. Throws a 404 unless it has moved. */
  async #moved(owner: string, id: string): Promise<ArchivedJob> {
    const { archived } = await readPatiently(() => this.get(owner, id));
    if (!archived) throw jobNotFound(id);
    return archived;
  }

  /** The job once it has ended, or as it stands when the time is up or `signal` aborts. */
  async wait(owner: string, id: string, timeoutMs: number, signal?: AbortSignal): Promise<JobRecord> {
    const deadline = Date.now() + timeoutMs;
    using watch = this.broker.notices.watch(id);
    for (;;) {
      const record = await readPatiently(() => this.get(owner, id), signal, deadline);
      if (isFinal(record.status) || Date.now() >= deadline || signal?.aborted) return record;
      await watch.changed(deadline - Date.now(), signal);
    }
  }

  /** The JSON of a long result, a range at a time. Throws a 404 if the job is erased meanwhile. */
  async *longResult(
    { id, owner, longResultBytes, archived }: JobRecord,
    signal?: AbortSignal,
  ): AsyncGenerator<Buffer> {
    let start = 0;
    while (!archived && start < longResultBytes) {
      using wide = start > 0 ? this.#wideRanges.tryEnter(1) : undefined;
      const last = start + (wide ? WIDE_RANGE_BYTES : RANGE_BYTES) - 1;
      const read = () => this.broker.redis.getrangeBuffer(key("result", id), start, last);
      const range = await readPatiently(() => this.#inTurn(read), signal);
      start += range.length;
      if (range.length > 0) yield range;
      else archived = await this.#moved(owner, id);
    }
    if (archived) yield* this.#archive.read(archived, { start, end: longResultBytes });
  }

  /** Newest first, each read only when it is asked for. A page of long results ends early. Returns whether more follow. */
  async *list(owner: string, { limit, after, ...filter }: JobQuery): AsyncGenerator<JobRecord, boolean> {
    const ids = await findJobIds(this.broker.redis, owner, filter, limit + 1, after);
    let bytes = 0;
    for (const id of ids.slice(0, limit)) {
      const record = await this.find(owner, id);
      if (!record || record.status !== (filter.status ?? record.status)) continue;
      if (bytes > 0 && bytes + record.longResultBytes > PAGE_RESULT_BYTES) return true;
      bytes += 1 + record.longResultBytes;
      yield record;
    }
    const hasMore = ids.length > limit;
    // All may have moved on meanwhile, and an empty page has no id to go on from.
    if (hasMore && bytes === 0) return yield* this.list(owner, { ...filter, limit, after: ids[limit - 1] });
    return hasMore;
  }

  /** A bounded run of a streaming job's chunks. Throws a 404 once the job is erased. */
  async readChunks(owner: string, id: string, from: number): Promise<ChunkPage> {
    const answer = await this.#inTurn(() => scripts.readChunks(this.broker.redis, { id, position: from }));
    if (!answer) {
      const job = await this.#moved(owner, id);
      return { status: job.head.fields.status as JobStatus, ...(await this.#archive.chunks(job, from)) };
    }
    const [status, position, found, more] = answer;
    const chunks = found.map((chunk) =>
      typeof chunk === "string" ? chunk : this.#longChunk(owner, id, position, chunk),
    );
    return { status, position, chunks, hasMore: more > 0 };
  }

  async *#longChunk(owner: string, id: string, position: number, bytes: number): AsyncGenerator<string> {
    for (let start = 0, ranges = 0; start < bytes; ranges++) {
      const read = () => scripts.readChunkRange(this.broker.redis, { id, position, start });
      const range = await readPatiently(() => this.#inTurn(read));
      if (!range) return yield* this.#archive.longChunk(await this.#moved(owner, id), position, ranges);
      start += Buffer.byteLength(range);
      yield range;
    }
  }

  async #inTurn<T>(read: () => Promise<T>): Promise<T> {
    using _turn = await this.#reads.enter(1);
    return await read();
  }

  /** Resolves once the job has ended. One that had already ended is left as it is. */
  async cancel(owner: string, id: string): Promise<JobRecord> {
    const record = await this.get(owner, id);
    if (isFinal(record.status)) return record;
    return (await this.#stop(id, "keep")) ?? this.wait(owner, id, 2 * STOP_GRACE_MS);
  }

  /** Cancels the job first, if it has not ended. Gives the job as it was. */
  async erase(owner: string, id: string): Promise<JobRecord> {
    const record = await this.cancel(owner, id);
    await (isFinal(record.status) ? scripts.erase(this.broker.redis, { id, owner }) : this.discard(id));
    return record;
  }

  /** The job's webhook was delivered or given up, so the job need not stay in Redis. */
  async settleWebhook(id: string): Promise<void> {
    await scripts.settleWebhook(this.broker.redis, { id });
  }

  /** Cancels and erases without waiting for the worker. */
  async discard(id: string): Promise<void> {
    await this.#stop(id, "discard");
  }

  /** A direct call expires unless it is renewed again and again, so the calls of a dead API do not linger. */
  async renew(id: string): Promise<void> {
    await scripts.renew(this.broker.redis, { id });
  }

  async #stop(id: string, mode: "keep" | "discard"): Promise<JobRecord | null> {
    const values = await scripts.cancel(this.broker.redis, { id, mode });
    const record = values && recordOf(values);
    if (record) await traceAndDequeue(this.broker.queues, record);
    return record;
  }
}
