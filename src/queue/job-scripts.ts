// The job's state machine: every Lua script that reads or changes a job's record. `finish` is the only way to a
// final state. docs/architecture.md has the diagram.
import { KEEP_ASKED_MS } from "../operations/cache-key.js";
import { PlateauError } from "../protocol/errors.js";
import type { JobStatus } from "../protocol/job.js";
import { RANGE_BYTES } from "../protocol/process-plan.js";
import { EMPTY_RECEIPT } from "../protocol/receipt.js";
import { OWE_WEBHOOK_LUA } from "../webhook/outbox.js";
import { AFFINITY_LUA } from "./affinity.js";
import {
  LONG_RESULT_BYTES,
  LONG_RESULT_VERSION,
  PACKED_VALUE_BYTES,
  RECORD_FIELDS,
  type RecordValues,
} from "./job-record.js";
import { OWNER_QUEUE_LUA } from "./keys.js";
import { OWNER_INDEX_LUA } from "./owner-index.js";
import { defineScript } from "./script.js";
import { USAGE_LUA } from "./usage.js";

/** What a job costs in Redis beside its texts: its keys, its queue entry and its places in the indexes. */
export const RECORD_BYTES = 2048;

/** How long a worker has to stop a job and report its receipt, before the job ends without one. */
export const STOP_GRACE_MS = 10_000;

/** Redis serves nobody else while a script runs, so each call of one does a bounded amount. */
export const JOBS_PER_SWEEP_STEP = 100;
const READ_CHUNKS = 128;

/** A younger job with no queue entry is probably about to get one from its submitter. */
const ORPHAN_AGE_MS = 2000;

export function failureJson(error: PlateauError): string {
  return JSON.stringify({ status: error.status, error });
}

const EXPIRED = new PlateauError(408, "job_expired", "The job did not finish within its timeout_seconds.");

/** The notice that a job has been stored while no other was unfinished. */
export const FIRST_JOB_TOPIC = "first-job";

export const STORE_RESULT_LUA = `
local function store_result(id, result)
  if #result <= ${LONG_RESULT_BYTES} then return redis.call("HSET", key("job", id), "result", result) end
  redis.call("SET", key("result", id), result)
  redis.call("HSET", key("job", id), "result", "", "result_bytes", #result, "v", ${LONG_RESULT_VERSION})
end
`;

const LIBRARY = `${OWE_WEBHOOK_LUA} ${OWNER_QUEUE_LUA} ${STORE_RESULT_LUA} ${OWNER_INDEX_LUA} ${USAGE_LUA}
local function read(id, ...) return unpack(redis.call("HMGET", key("job", id), ...)) end
local function write(id, ...) redis.call("HSET", key("job", id), ...) end
local function announce(id) redis.call("PUBLISH", key("progress"), id) end
local function notify_holder(id) redis.call("PUBLISH", key("notices"), id) end
local function record(id) return {read(id, "${RECORD_FIELDS.join('", "')}")} end

local function charge(id, bytes)
  local owner, charged = read(id, "owner", "bytes")
  redis.call("HINCRBY", key("totals"), "bytes", bytes - (charged or 0))
  add_to_owner("bytes", owner, bytes - (charged or 0))
  write(id, "bytes", bytes)
end

local function holds_lock(id, token)
  return redis.call("GET", key(owner_queue(read(id, "queue", "owner")), id, "lock")) == token
end

-- A long request has unpacked the hash, and Redis packs only a new one.
local function drop_request(id)
  local job = key("job", id)
  local unpacked = redis.call("HSTRLEN", job, "request") > ${PACKED_VALUE_BYTES}
  redis.call("HDEL", job, "request")
  if not unpacked then return end
  local fields = redis.call("HGETALL", job)
  redis.call("DEL", job)
  write(id, unpack(fields))
end

local function finish(id, status, result, failure, memory)
  local now = now_ms()
  local owner, retention, webhook, metadata, streamed = read(id, "owner", "retention", "webhook", "metadata", "chunk_bytes")
  if status == "expired" then failure = [[${failureJson(EXPIRED)}]] end
  if status == "completed" then count_usage(owner, now) end
  if failure ~= "" then count_failure(owner, now, failure:match('"code":"(.-)"')) end
  redis.call("HDEL", key("job", id), "holder", "stop", "bucket", "declined")
  -- A stored response keeps its request, since a later one may go on from it.
  if status ~= "completed" or not read(id, "response") then drop_request(id) end
  local request = redis.call("HSTRLEN", key("job", id), "request")
  index_status(id, status)
  write(id, "status", status, "finished", now, "failure", failure, "memory", memory)
  store_result(id, result)
  charge(id, ${RECORD_BYTES} + #webhook + #metadata + request + #result + #failure + (streamed or 0))
  redis.call("ZREM", key("deadlines"), id)
  redis.call("ZADD", key("retained"), now + retention, id)
  if webhook ~= "" then owe_webhook(key("webhook-outbox"), id, webhook) end
  announce(id)
end

-- Only a worker can say what an engine held, so a job that is taken from one gets no receipt.
local function finish_without_worker(id, status, failure)
  local holder = read(id, "holder")
  finish(id, status, "", failure or "", holder and "" or [[${JSON.stringify(EMPTY_RECEIPT)}]])
  if holder then notify_holder(id) end
end

-- Ends the job and returns true, or asks the live worker that holds it to do so.
local function stop(id, status)
  local holder, requested = read(id, "holder", "stop")
  if not (holder and holds_lock(id, holder)) then
    finish_without_worker(id, requested or status)
    return true
  end
  if not requested then
    write(id, "stop", status)
    redis.call("ZADD", key("deadlines"), now_ms() + ${STOP_GRACE_MS}, id)
    notify_holder(id)
  end
  return false
end

local function erase(id)
  local owner, idempotency = read(id, "owner", "idempotency")
  redis.call("ZREM", key("retained"), id)
  if not owner then return end
  charge(id, 0)
  index_status(id, false)
  if idempotency ~= "" then redis.call("HDEL", key("idempotency"), idempotency) end
  redis.call("ZREM", key("owned", owner), id)
  redis.call("DEL", key("job", id), key("chunks", id), key("result", id))
  announce(id)
end

local function append_chunks(id, chunks)
  if #chunks == 0 then return end
  local bytes = 0
  for _, chunk in ipairs(chunks) do bytes = bytes + #chunk end
  redis.call("RPUSH", key("chunks", id), unpack(chunks))
  redis.call("HINCRBY", key("job", id), "chunk_bytes", bytes)
end

-- Chunks are numbered from first_chunk. The gap left here tells a reader that it must discard what it has.
local function discard_chunks(id)
  local count = redis.call("LLEN", key("chunks", id))
  if count == 0 then return end
  redis.call("DEL", key("chunks", id))
  write(id, "first_chunk", (read(id, "first_chunk") or 0) + count + 1, "chunk_bytes", 0)
  announce(id)
end

local id = args.id
`;

const script = <Result>(lua: string) => defineScript<Result>(LIBRARY + lua);

/** It gives null, and does nothing, unless `args.token` is that of the latest claim. */
const fenced = <Result>(lua: string) =>
  script<Result | null>(`if read(id, "holder") ~= args.token then return false end ${lua}`);

export type Refusal = "conflict" | "queue_full" | "storage_full" | "owner_queue_full" | "owner_storage_full";

/** Makes a job, as `queued`. The list holds each field's name, and then its value. */
export const create = script<[Refusal | "stored" | "repeated", RecordValues]>(`
local earlier = args.idempotency ~= "" and redis.call("HGET", key("idempotency"), args.idempotency)
if earlier then
  if read(earlier, "fingerprint") ~= args.fingerprint then return {"conflict"} end
  return {"repeated", record(earlier)}
end
local unfinished = redis.call("ZCARD", key("deadlines"))
if unfinished >= tonumber(args.maxWaiting) then return {"queue_full"} end
if (redis.call("HGET", key("totals"), "bytes") or 0) + args.bytes > tonumber(args.maxBytes) then
  return {"storage_full"}
end
if owner_total("jobs", args.owner) >= tonumber(args.maxOwnerWaiting) then return {"owner_queue_full"} end
if owner_total("bytes", args.owner) + args.bytes > tonumber(args.maxOwnerBytes) then return {"owner_storage_full"} end
local now = now_ms()
write(id, "id", id, "status", "queued", "created", now, unpack(list))
write(id, "idempotency", args.idempotency, "fingerprint", args.fingerprint)
charge(id, args.bytes)
index_status(id, "queued", "unindexed")
redis.call("ZADD", key("deadlines"), now + args.timeoutMs, id)
if unfinished == 0 then redis.call("PUBLISH", key("notices"), "${FIRST_JOB_TOPIC}") end
if read(id, "direct") == "" then redis.call("ZADD", key("owned", args.owner), 0, id) end
if args.idempotency ~= "" then redis.call("HSET", key("idempotency"), args.idempotency, id) end
return {"stored", record(id)}
`);

// What a worker does.

export const take = script<
  ["taken" | "ended" | "gone" | "lost", RecordValues, body: string, direct: string]
>(`${AFFINITY_LUA}
local status, finished, holder, requested, bucket = read(id, "status", "finished", "holder", "stop", "bucket")
if finished or not status then return {"gone"} end
if not holds_lock(id, args.token) then return {"lost"} end
if holder ~= args.token then
  local late = tonumber(redis.call("ZSCORE", key("deadlines"), id)) <= now_ms()
  if requested or late then
    finish_without_worker(id, requested or "expired")
    return {"ended", record(id)}
  end
  if holder then notify_holder(id) end
  write(id, "holder", args.token)
  if bucket then note_keeper(read(id, "queue"), bucket, args.worker, ${KEEP_ASKED_MS}) end
  redis.call("HINCRBY", key("job", id), "attempts", 1)
  discard_chunks(id)
end
return {"taken", record(id), read(id, "request", "direct")}
`);

export const start = fenced(`
index_status(id, "in_progress")
write(id, "status", "in_progress", "started", read(id, "started") or now_ms())
announce(id)
`);

export const appendChunks = fenced(`
if redis.call("LLEN", key("chunks", id)) ~= tonumber(args.position) then return end
append_chunks(id, list)
announce(id)
`);

export const discardChunks = fenced("discard_chunks(id)");

/** Gives the final status. The list holds the chunks that end the stream, which only a completed job gets. */
export const finish = fenced<string>(`
local requested = read(id, "stop")
redis.call("HINCRBY", key("job", id), "attempts", args.retries)
if args.sinceFirstTokenMs then
  -- The worker's clock may differ from this one, so it gives a duration.
  write(id, "first_token", math.max(now_ms() - args.sinceFirstTokenMs, tonumber(read(id, "started") or 0)))
end
if requested then
  finish(id, requested, "", "", args.memory)
else
  if args.status == "completed" then append_chunks(id, list) end
  finish(id, args.status, args.result, args.failure, args.memory)
end
return requested or args.status
`);

export const release = fenced(`
redis.call("HDEL", key("job", id), "holder")
index_status(id, "queued")
write(id, "status", "queued")
if args.progress == "unstarted" then redis.call("HINCRBY", key("job", id), "attempts", -1) end
announce(id)
`);

// What a job's owner does.

/** Gives the record if this call ended the job. */
export const cancel = script<RecordValues | null>(`
local status, finished = read(id, "status", "finished")
if args.mode == "discard" and finished then erase(id) end
if finished or not status then return false end
if args.mode == "discard" then write(id, "retention", 0) end
return stop(id, "cancelled") and record(id)
`);

export const erase = script(`if read(id, "finished") then erase(id) end`);

export const renew = script(`
local requested, retention = read(id, "stop", "retention")
if requested or not retention then return end
for _, index in ipairs({"deadlines", "retained"}) do redis.call("ZADD", key(index), "XX", now_ms() + retention, id) end
`);

export const read = script<RecordValues>("return record(id)");

/** A chunk over one range is given as its length, for `readChunkRange`, and only ever as the first of a page. */
export const readChunks = script<
  [JobStatus, position: number, chunks: (string | number)[], more: number] | null
>(`
local status, first = read(id, "status", "first_chunk")
if not status then return false end
first = tonumber(first or 0)
local from = math.max(args.position - first, 0)
local count = redis.call("LLEN", key("chunks", id))
local chunks = {}
local bytes = 0
for index = from, math.min(count, from + ${READ_CHUNKS}) - 1 do
  local chunk = redis.call("LINDEX", key("chunks", id), index)
  bytes = bytes + #chunk
  if bytes > ${RANGE_BYTES} then
    if index == from then chunks[1] = #chunk end
    break
  end
  table.insert(chunks, chunk)
end
return {status, first + from, chunks, count - from - #chunks}
`);

/** The range ends between two characters. Null if the job has started over, or is erased. */
export const readChunkRange = script<string | null>(`
local index = args.position - (read(id, "first_chunk") or 0)
local chunk = index >= 0 and redis.call("LINDEX", key("chunks", id), index)
if not chunk then return false end
local stop = math.min(args.start + ${RANGE_BYTES}, #chunk)
while stop < #chunk and bit.band(chunk:byte(stop + 1), 0xc0) == 0x80 do stop = stop - 1 end
return chunk:sub(args.start + 1, stop)
`);

// What an operator does.

/** Fails the model's jobs in one page of the unfinished ones. Gives how many it failed, and how many it saw. */
export const failJobsOfModel = script<[failed: number, seen: number]>(`
local ids = redis.call("ZRANGE", key("deadlines"), args.offset, args.offset + ${JOBS_PER_SWEEP_STEP - 1})
local failed = 0
for _, id in ipairs(ids) do
  if read(id, "model") == args.model then
    finish_without_worker(id, "failed", args.failure)
    failed = failed + 1
  end
end
return {failed, #ids}
`);

// What the sweeper does.

/** How long nothing can fall due unless a job is stored: 0 while any job is unfinished, and at most `args.mostMs`. */
export const readQuietMs = defineScript<number>(`
if redis.call("EXISTS", key("deadlines")) == 1 then return 0 end
local next_erasure = redis.call("ZRANGE", key("retained"), 0, 0, "WITHSCORES")[2]
return math.max(0, math.min(args.mostMs, next_erasure and next_erasure - now_ms() or math.huge))
`);

export const endDue = script<[ended: RecordValues[], handled: number]>(`
local function due(index)
  return redis.call("ZRANGEBYSCORE", key(index), 0, now_ms(), "LIMIT", 0, ${JOBS_PER_SWEEP_STEP})
end
local late = due("deadlines")
local ended = {}
for _, id in ipairs(late) do
  local status, requested = read(id, "status", "stop")
  if not status then
    redis.call("ZREM", key("deadlines"), id)
  elseif requested then
    finish_without_worker(id, requested)
    table.insert(ended, record(id))
  elseif stop(id, "expired") then
    table.insert(ended, record(id))
  end
end
local old = due("retained")
for _, id in ipairs(old) do erase(id) end
return {ended, math.max(#late, #old)}
`);

/** An orphan is an unfinished job that has no queue entry, or whose queue is not in the directory. */
export const findOrphans = script<[orphans: RecordValues[], seen: number]>(`
local ids = redis.call("ZRANGE", key("deadlines"), args.offset, args.offset + ${JOBS_PER_SWEEP_STEP - 1})
local orphans = {}
for _, id in ipairs(ids) do
  local name, owner, created = read(id, "queue", "owner", "created")
  if name and now_ms() - created > ${ORPHAN_AGE_MS} then
    local has_entry = redis.call("EXISTS", key(owner_queue(name, owner), id)) == 1
    if not (has_entry and redis.call("ZSCORE", key("queues", name), owner)) then table.insert(orphans, record(id)) end
  end
end
return {orphans, #ids}
`);
