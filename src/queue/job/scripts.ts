// The job's state machine: the scripts that read or change a job's record. docs/architecture.md has the diagram.
import { KEEP_ASKED_MS } from "../../operations/cache-key.js";
import type { JobStatus } from "../../protocol/job.js";
import { RANGE_BYTES } from "../../protocol/process-plan.js";
import { AFFINITY_LUA } from "../affinity.js";
import { ALLOW_OOM_LUA } from "../connection.js";
import { POLICY_LUA } from "../policy.js";
import { defineScript } from "../script.js";
import type { PlaceValues } from "./archive.js";
import { defineJobScript as script } from "./library.js";
import type { RecordValues } from "./record.js";

/** Redis serves nobody else while a script runs, so each call of one does a bounded amount. */
export const JOBS_PER_SWEEP_STEP = 100;
const READ_CHUNKS = 128;

/** A younger job with no queue entry is probably about to get one from its submitter. */
const ORPHAN_AGE_MS = 2000;

/** The notice that a job has been stored while no other was unfinished. */
export const FIRST_JOB_TOPIC = "first-job";

/** A script that does nothing, and gives null, unless `args.token` is the latest claim's token. */
const fenced = <Result>(lua: string) =>
  script<Result | null>(`if read(id, "holder") ~= args.token then return false end ${lua}`);

export type Refusal = "conflict" | "queue_full" | "storage_full" | "owner_queue_full" | "owner_storage_full";

export const MOVING = "moving";

export type Creation =
  | [verdict: "stored", RecordValues]
  | [verdict: "repeated", RecordValues]
  /** The idempotency key is that of a job in the store. */
  | [verdict: "archived", PlaceValues]
  /** `move` is MOVING if a move to the store may soon make room, or else the reason why the last move failed. */
  | [verdict: Refusal, move?: string | null];

/** Below this part of a limit, the finished jobs in Redis are not worth a pack of their own. */
const LEAST_FORCED_MOVE = 1 / 64;

/** Makes a job, as `queued`. The list holds each field's name, and then its value. */
export const create = script<Creation>(`
local function lacks_room(verdict, bytes, most)
  local excess = bytes + args.bytes - most
  if excess <= 0 then return end
  local failure = redis.call("GET", key("move-failure"))
  local movable = tonumber(redis.call("HGET", key("mover"), "bytes") or 0)
  if failure or movable < math.max(excess, most * ${LEAST_FORCED_MOVE}) then return {verdict, failure} end
  redis.call("HSET", key("mover"), "wanted", 1)
  wake_movers()
  return {verdict, "${MOVING}"}
end

local earlier = args.idempotency ~= "" and redis.call("HGET", key("idempotency"), args.idempotency)
if earlier then
  if read(earlier, "fingerprint") ~= args.fingerprint then return {"conflict"} end
  return {"repeated", record(earlier)}
end
if args.idempotency ~= "" then
  local pack, slot = find_ref(key_set(args.owner), key_digest(args.idempotency))
  local place = place_of(pack, slot)
  if place then return {"archived", place} end
  erase_archived(pack, slot)
end
local unfinished = redis.call("ZCARD", key("deadlines"))
if unfinished >= tonumber(args.maxWaiting) then return {"queue_full"} end
if owner_total("jobs", args.owner) >= tonumber(args.maxOwnerWaiting) then return {"owner_queue_full"} end
local refusal = lacks_room("storage_full", redis.call("HGET", key("totals"), "bytes") or 0, args.maxBytes)
  or lacks_room("owner_storage_full", owner_total("bytes", args.owner), args.maxOwnerBytes)
if refusal then return refusal end
local now = now_ms()
write(id, "id", id, "status", "queued", "created", now, "timeout", args.timeoutMs, unpack(list))
write(id, "idempotency", args.idempotency, "fingerprint", args.fingerprint)
charge(id, args.bytes)
index_status(id, "queued", "unindexed")
redis.call("ZADD", key("deadlines"), now + args.timeoutMs, id)
if unfinished == 0 then redis.call("PUBLISH", key("notices"), "${FIRST_JOB_TOPIC}") end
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

export const erase = script(`${ALLOW_OOM_LUA}
local status, finished = read(id, "status", "finished")
if not status then
  local pack, slot = find_archived(args.owner, id)
  erase_archived(pack, slot, 0)
  wake_movers()
end
if finished or not status then erase(id) end
`);

/** Puts an earlier version of a conversation in its place, or none. False if the conversation has changed meanwhile. */
export const shortenConversation = script<1 | null>(`${ALLOW_OOM_LUA}
if not erase_conversation(args.owner, id, args.version, 0) then return false end
if args.request then add_conversation(args.owner, id, args.url, args.finished, args.request, args.turns) end
wake_movers()
return true
`);

export const renew = script(`
local requested, retention = read(id, "stop", "retention")
if requested or not retention then return end
for _, index in ipairs({"deadlines", "leftovers"}) do redis.call("ZADD", key(index), "XX", now_ms() + retention, id) end
`);

/** An archived job comes with the webhook attempts that were made after its move. With no owner, only Redis is searched. */
export const read = script<["redis", RecordValues] | ["store", PlaceValues, webhookAttempts: string] | null>(`
local values = record(id)
if values[1] then return {"redis", values} end
local place = args.owner and place_of(find_archived(args.owner, id))
return place and {"store", place, webhook_attempts(id)} or false
`);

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

// What the webhook sender does.

export const settleWebhook = script(`if not read(id, "retention") then make_movable(id) end`);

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

/** How long nothing can fall due unless a job is stored: 0 while any job is unfinished or any direct call is left, and at most `args.mostMs`. */
export const readQuietMs = defineScript<number>(`${POLICY_LUA}
if redis.call("EXISTS", key("deadlines"), key("leftovers")) > 0 then return 0 end
local oldest = redis.call("ZRANGE", key("retained"), 0, 0, "WITHSCORES")[2]
return math.max(0, math.min(args.mostMs, oldest and oldest + retention_ms() - now_ms() or math.huge))
`);

export const endDue = script<[ended: RecordValues[], handled: number]>(`
local function due(index, delay_ms)
  return redis.call("ZRANGEBYSCORE", key(index), 0, now_ms() - delay_ms, "LIMIT", 0, ${JOBS_PER_SWEEP_STEP})
end
local late = due("deadlines", 0)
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
local old, left = due("retained", retention_ms()), due("leftovers", 0)
for _, id in ipairs(old) do erase(id) end
for _, id in ipairs(left) do erase(id) end
return {ended, math.max(#late, #old, #left)}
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
