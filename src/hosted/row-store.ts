// A batch's window in Redis: the rows that wait for a worker, and the results that wait for the API.
// A row moves from one to the other in a single step, so of all its attempts only one gives a result.
import type { Redis } from "ioredis";
import { jsonLine } from "../batch/lines.js";
import { type ReadyRow, type RowResult, replyOf } from "../batch/row.js";
import { DEFAULT_OWNER } from "../protocol/job.js";
import { parseJson } from "../protocol/json.js";
import { isRecord } from "../protocol/request-check.js";
import { isId } from "../queue/ids.js";
import { FORMAT_VERSION, key } from "../queue/keys.js";
import { defineScript } from "../queue/script.js";
import { USAGE_LUA, usageArguments } from "../queue/usage.js";
import type { TraceContext } from "../telemetry/trace-context.js";
import { FENCE_LUA, type Lease } from "./lease.js";

/** A group's queue entry. It names its rows, so that one which runs again finds only those still unfinished. */
export interface RowGroupEntry {
  v: number;
  batch: string;
  rows: number[];
  trace?: TraceContext;
}

export function rowGroupId(batchId: string, firstRow: number): string {
  return `${batchId}-${firstRow}`;
}

export function isRowGroupId(id: string): boolean {
  return isId("batch", id.replace(/-\d+$/, ""));
}

export function isRowGroupEntry(data: unknown): data is RowGroupEntry {
  if (!isRecord(data) || !isId("batch", data.batch) || !Array.isArray(data.rows)) return false;
  return data.rows.length > 0 && data.rows.every(Number.isInteger);
}

/** In place of an index: the row that sorts last, which tells a worker the prefix of them all. */
export const LAST_ROW = -1;

/** Results are read in pages of at most this many. A page passes the bytes only if a single result does. */
export const RESULTS_IN_A_PAGE = 256;
const PAGE_BYTES = 2 ** 20;

const nextPage = defineScript<[indexes: string[], bytes: number]>(`
local results = key("batch-results", args.batch)
local indexes = {}
local bytes = 0
for _, index in ipairs(redis.call("HKEYS", results)) do
  local more = redis.call("HSTRLEN", results, index)
  if #indexes == ${RESULTS_IN_A_PAGE} or (#indexes > 0 and bytes + more > ${PAGE_BYTES}) then break end
  table.insert(indexes, index)
  bytes = bytes + more
end
return {indexes, bytes}
`);

// The list holds each row's index, and then its JSON.
const put = defineScript(`${FENCE_LUA}
local rows = key("batch-rows", args.batch)
redis.call("HSET", rows, "v", ${FORMAT_VERSION}, "owner", args.owner, "model", args.model, "pending", args.pending)
for at = 1, #list, 2 do
  if redis.call("HEXISTS", key("batch-results", args.batch), list[at]) == 0 then
    redis.call("HSET", rows, list[at], list[at + 1])
  end
end
redis.call("PEXPIRE", rows, args.keepMs)
`);

const finish = defineScript(`${USAGE_LUA}
local rows = key("batch-rows", args.batch)
local results = key("batch-results", args.batch)
if redis.call("HDEL", rows, args.index) == 0 then return end
redis.call("HSET", results, args.index, args.result)
local owner, wanted = unpack(redis.call("HMGET", rows, "owner", "wanted"))
count_usage(owner or "${DEFAULT_OWNER}", now_ms())
local waiting = redis.call("HLEN", results)
if waiting == 1 then redis.call("PEXPIRE", results, redis.call("PTTL", rows)) end
if waiting == 1 or waiting == tonumber(wanted) then redis.call("PUBLISH", key("notices"), args.topic) end
`);

const hasResults = defineScript<1 | null>(`
local rows = key("batch-rows", args.batch)
if redis.call("HLEN", key("batch-results", args.batch)) >= tonumber(args.wanted) then return true end
if redis.call("EXISTS", rows) == 1 then redis.call("HSET", rows, "wanted", args.wanted) end
`);

const close = defineScript(`${FENCE_LUA} redis.call("DEL", key("batch-rows", args.batch))`);

const forget = defineScript(`${FENCE_LUA}
redis.call("HDEL", key("batch-results", args.batch), unpack(list))
local rows = key("batch-rows", args.batch)
if redis.call("EXISTS", rows) == 1 then redis.call("HSET", rows, "pending", args.pending) end
`);

// Each batch that is under way has a hold in `totals`.
const pendingRows = defineScript<[model: string | null, rows: string | null][]>(`
local found = {}
for _, field in ipairs(redis.call("HKEYS", key("totals"))) do
  local batch = field:match("^hold:(.*)")
  if batch then table.insert(found, redis.call("HMGET", key("batch-rows", batch), "model", "pending")) end
end
return found
`);

/** For each model, the rows that its running batches have left, whether or not they are in a window yet. */
export async function readPendingRows(redis: Redis): Promise<{ model: string; rows: number }[]> {
  return (await pendingRows(redis)).flatMap(([model, rows]) =>
    model ? [{ model, rows: Number(rows) }] : [],
  );
}

interface WindowFacts {
  owner: string;
  /** The model of the latest group. */
  model: string;
  /** The batch's rows that have no result in the store. */
  pending: number;
  /** When the window expires, which matters only if the API never comes back. */
  keepMs: number;
}

export class RowStore {
  /** The notice that results wait where none did, or that as many wait as `hasResults` last asked for. */
  readonly resultsTopic: string;
  /** The notice that the batch has closed. */
  readonly closedTopic: string;
  readonly #rows: string;
  readonly #results: string;

  constructor(
    private readonly redis: Redis,
    private readonly batchId: string,
  ) {
    this.resultsTopic = `batch-results:${batchId}`;
    this.closedTopic = `batch-closed:${batchId}`;
    this.#rows = key("batch-rows", batchId);
    this.#results = key("batch-results", batchId);
  }

  async put(
    lease: Lease,
    rows: { index: number; json: Buffer }[],
    { keepMs, ...facts }: WindowFacts,
  ): Promise<void> {
    const fields = rows.flatMap(({ index, json }) => [index, json]);
    await put(this.redis, { ...lease, ...facts, keepMs: Math.ceil(keepMs) }, fields);
  }

  async unfinished(indexes: number[]): Promise<{ rows: ReadyRow[]; last?: ReadyRow }> {
    const texts = await this.redis.hmget(this.#rows, ...[LAST_ROW, ...indexes].map(String));
    const [last, ...rows] = texts.map((text) => (text === null ? undefined : (parseJson(text) as ReadyRow)));
    return { rows: rows.filter((row) => row !== undefined), last };
  }

  /** Does nothing for a row that has finished already, or whose batch has closed. */
  async finish(index: number, result: RowResult): Promise<void> {
    await finish(this.redis, {
      batch: this.batchId,
      index,
      result: jsonLine(result),
      topic: this.resultsTopic,
      ...usageArguments(replyOf(result)),
    });
  }

  async hasResults(wanted: number): Promise<boolean> {
    return (await hasResults(this.redis, { batch: this.batchId, wanted })) === 1;
  }

  /** Names some of the results that wait; none only if none do. They stay until they are forgotten. */
  async nextResults(): Promise<{ indexes: number[]; bytes: number }> {
    const [indexes, bytes] = await nextPage(this.redis, { batch: this.batchId });
    return { indexes: indexes.map(Number), bytes };
  }

  /** Each RowResult's JSON. */
  async results(indexes: number[]): Promise<{ index: number; json: Buffer }[]> {
    const found = await this.redis.hmgetBuffer(this.#results, ...indexes.map(String));
    return found.flatMap((json, at) => (json ? [{ index: indexes[at] as number, json }] : []));
  }

  /** `pending` is how many rows the batch has left after these. */
  async forget(lease: Lease, indexes: number[], pending: number): Promise<void> {
    await forget(this.redis, { ...lease, pending }, indexes);
  }

  async isOpen(): Promise<boolean> {
    return (await this.redis.exists(this.#rows)) === 1;
  }

  /** No row can finish after this. */
  async close(lease: Lease): Promise<void> {
    await close(this.redis, lease);
  }

  /** As `close`, and drops the results that wait. */
  async discard(lease: Lease): Promise<void> {
    await this.close(lease);
    await this.redis.del(this.#results);
  }
}
