// Stored jobs, as their owners use them: read, wait, list, cancel and erase.
import type { Redis } from "ioredis";
import { isFinal, jobNotFound } from "../protocol/job.js";
import { traceJob } from "../telemetry/spans.js";
import { isId } from "./ids.js";
import { defineJobScript, STOP_GRACE_MS } from "./job-lua.js";
import { type JobRecord, RECORD_FIELDS, type Row, recordOf } from "./job-record.js";
import { key } from "./keys.js";
import type { Notices } from "./notices.js";
import type { Queues } from "./queues.js";
import { readPatiently } from "./redis.js";

const PAGE_RESULT_BYTES = 4 * 2 ** 20;
const READ_CHUNKS = 128;
const READ_CHUNK_BYTES = 64 * 2 ** 10;

const list = defineJobScript(`
local limit = tonumber(ARGV[3])
local ids = redis.call("ZREVRANGEBYLEX", key("owned", ARGV[1]), ARGV[2], "-", "LIMIT", 0, limit + 1)
local rows, bytes = {}, 0
for index = 1, math.min(limit, #ids) do
  bytes = bytes + redis.call("HSTRLEN", key("job", ids[index]), "result")
  if index > 1 and bytes > ${PAGE_RESULT_BYTES} then break end
  rows[index] = row(ids[index])
end
return {rows, #ids - #rows}
`);

const readChunks = defineJobScript(`
local id, position = ARGV[1], tonumber(ARGV[2])
local status, first = read(id, "status", "first_chunk")
if not status then return false end
first = tonumber(first or 0)
local from = math.max(position - first, 0)
local chunks, bytes = {}, 0
for index, chunk in ipairs(redis.call("LRANGE", key("chunks", id), from, from + ${READ_CHUNKS - 1})) do
  chunks[index], bytes = chunk, bytes + #chunk
  if bytes > ${READ_CHUNK_BYTES} then break end
end
return {status, first + from, chunks, redis.call("LLEN", key("chunks", id)) - from - #chunks}
`);

const cancel = defineJobScript(`
local id, discard = ARGV[1], ARGV[2] == "discard"
local status, finished = read(id, "status", "finished")
if discard and finished then erase(id) end
if finished or not status then return false end
if discard then write(id, "retention", 0) end
return stop(id, "cancelled") and row(id)
`);

const erase = defineJobScript(`if read(ARGV[1], "finished") then erase(ARGV[1]) end`);

const renew = defineJobScript(`
local id = ARGV[1]
local asked, retention = read(id, "stop", "retention")
if asked or not retention then return end
for _, index in ipairs({"deadlines", "retained"}) do redis.call("ZADD", key(index), "XX", now_ms() + retention, id) end
`);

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
export async function clearAway(queues: Queues, record: JobRecord): Promise<void> {
  traceEnd(record);
  await queues.get("jobs", record.model).remove(record.id);
}

export class Jobs {
  constructor(
    private readonly redis: Redis,
    private readonly queues: Queues,
    private readonly notices: Notices,
  ) {}

  /** Whoever owns it. */
  async read(id: string): Promise<JobRecord | null> {
    if (!isId("job", id)) return null;
    const row = await this.redis.hmget(key("job", id), ...RECORD_FIELDS);
    return row[0] === null ? null : recordOf(row);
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
    using watch = this.notices.watch(id);
    for (;;) {
      const record = await readPatiently(() => this.get(owner, id), signal, deadline);
      if (isFinal(record.status) || Date.now() >= deadline || signal?.aborted) return record;
      await watch.changed(deadline - Date.now(), signal);
    }
  }

  /** Newest first. A page of large results ends early. */
  async list(
    owner: string,
    limit: number,
    after?: string,
  ): Promise<{ records: JobRecord[]; hasMore: boolean }> {
    const [rows, more] = (await list(this.redis, owner, after ? `(${after}` : "+", limit)) as [Row[], number];
    return { records: rows.map(recordOf), hasMore: more > 0 };
  }

  /** A bounded run of a streaming job's chunks. Throws a 404 once the job is erased. */
  async readChunks(id: string, from: number): Promise<ChunkPage> {
    const answer = (await readChunks(this.redis, id, from)) as [
      ChunkPage["status"],
      number,
      string[],
      number,
    ];
    if (!answer) throw jobNotFound(id);
    const [status, position, chunks, more] = answer;
    return { status, position, chunks, hasMore: more > 0 };
  }

  /** Resolves once the job has ended. One that had already ended is left as it is. */
  async cancel(owner: string, id: string): Promise<JobRecord> {
    await this.get(owner, id);
    return (await this.#stop(id, "keep")) ?? this.wait(owner, id, 2 * STOP_GRACE_MS);
  }

  /** Cancels the job first, if it has not ended. */
  async erase(owner: string, id: string): Promise<void> {
    const { status } = await this.cancel(owner, id);
    await (isFinal(status) ? erase(this.redis, id) : this.discard(id));
  }

  /** Cancels and erases without waiting for the worker. */
  async discard(id: string): Promise<void> {
    await this.#stop(id, "discard");
  }

  /** A direct call lives only while this is repeated, so one whose API process died does not linger. */
  async renew(id: string): Promise<void> {
    await renew(this.redis, id);
  }

  async #stop(id: string, mode: "keep" | "discard"): Promise<JobRecord | null> {
    const row = (await cancel(this.redis, id, mode)) as Row | null;
    const record = row && recordOf(row);
    if (record) await clearAway(this.queues, record);
    return record;
  }
}
