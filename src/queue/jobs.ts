// Stored jobs, as their owners use them: read, wait, list, cancel and erase.
import { isFinal, jobNotFound } from "../protocol/job.js";
import { traceJob } from "../telemetry/spans.js";
import { isId } from "./ids.js";
import { type JobRecord, RECORD_FIELDS, recordOf } from "./job-record.js";
import * as scripts from "./job-scripts.js";
import { key } from "./keys.js";
import type { Queues } from "./queues.js";
import { readPatiently } from "./redis.js";
import type { Store } from "./store.js";

export interface ChunkPage {
  status: JobRecord["status"];
  /** The position of the first chunk here. Past the one asked for, the job has started over. */
  position: number;
  /** Each is JSON. */
  chunks: string[];
  hasMore: boolean;
}

export function traceEnd(record: JobRecord, more?: Partial<Parameters<typeof traceJob>[0]>): void {
  const { id, status, url, model, trace, createdAt, failure } = record;
  traceJob({ id, status, url, model, trace, createdAt, errorCode: failure?.error.code, ...more });
}

/** For a job that ended with no worker. An entry that stays behind is dropped by the next worker to take it. */
export async function traceAndDequeue(queues: Queues, record: JobRecord): Promise<void> {
  traceEnd(record);
  await queues.get("jobs", record.model).remove(record.id);
}

export class Jobs {
  constructor(private readonly store: Store) {}

  /** Whoever owns it. */
  async read(id: string): Promise<JobRecord | null> {
    if (!isId("job", id)) return null;
    const values = await this.store.redis.hmget(key("job", id), ...RECORD_FIELDS);
    return values[0] === null ? null : recordOf(values);
  }

  /** Throws a 404. */
  async get(owner: string, id: string): Promise<JobRecord> {
    const record = await this.read(id);
    if (record?.owner !== owner) throw jobNotFound(id);
    return record;
  }

  /** The job once it has ended, or as it stands when the time is up or `signal` aborts. */
  async wait(owner: string, id: string, timeoutMs: number, signal?: AbortSignal): Promise<JobRecord> {
    const deadline = Date.now() + timeoutMs;
    using watch = this.store.notices.watch(id);
    for (;;) {
      const record = await readPatiently(() => this.get(owner, id), signal, deadline);
      if (isFinal(record.status) || Date.now() >= deadline || signal?.aborted) return record;
      await watch.changed(deadline - Date.now(), signal);
    }
  }

  /** Newest first. A page of large results ends early. */
  async list(owner: string, limit: number, after?: string) {
    const from = after ? `(${after}` : "+";
    const [records, more] = await scripts.listOwned(this.store.redis, { owner, from, limit });
    return { items: records.map(recordOf), hasMore: more > 0 };
  }

  /** A bounded run of a streaming job's chunks. Throws a 404 once the job is erased. */
  async readChunks(id: string, from: number): Promise<ChunkPage> {
    const answer = await scripts.readChunks(this.store.redis, { id, position: from });
    if (!answer) throw jobNotFound(id);
    const [status, position, chunks, more] = answer;
    return { status, position, chunks, hasMore: more > 0 };
  }

  /** Resolves once the job has ended. One that had already ended is left as it is. */
  async cancel(owner: string, id: string): Promise<JobRecord> {
    await this.get(owner, id);
    return (await this.#stop(id, "keep")) ?? this.wait(owner, id, 2 * scripts.STOP_GRACE_MS);
  }

  /** Cancels the job first, if it has not ended. */
  async erase(owner: string, id: string): Promise<void> {
    const { status } = await this.cancel(owner, id);
    await (isFinal(status) ? scripts.erase(this.store.redis, { id }) : this.discard(id));
  }

  /** Cancels and erases without waiting for the worker. */
  async discard(id: string): Promise<void> {
    await this.#stop(id, "discard");
  }

  /** A direct call lives only while this is repeated, so one whose API process died does not linger. */
  async renew(id: string): Promise<void> {
    await scripts.renew(this.store.redis, { id });
  }

  async #stop(id: string, mode: "keep" | "discard"): Promise<JobRecord | null> {
    const values = await scripts.cancel(this.store.redis, { id, mode });
    const record = values && recordOf(values);
    if (record) await traceAndDequeue(this.store.queues, record);
    return record;
  }
}
