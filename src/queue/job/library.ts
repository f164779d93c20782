// The Lua functions that every script on a job's record is made of. `finish` is the only way to a final state.
import { PlateauError } from "../../protocol/errors.js";
import { redact } from "../../protocol/failure.js";
import { EMPTY_RECEIPT } from "../../protocol/receipt.js";
import { OWE_WEBHOOK_LUA } from "../../webhook/outbox.js";
import { FAILURES_LUA } from "../failures.js";
import { FORMAT_VERSION, OWNER_QUEUE_LUA } from "../keys.js";
import { OWNER_INDEX_LUA } from "../owner-index.js";
import { PACK_INDEX_LUA } from "../packs/pack-index.js";
import { POLICY_LUA } from "../policy.js";
import { defineScript } from "../script.js";
import { USAGE_LUA } from "../usage.js";
import { LONG_RESULT_BYTES, LONG_RESULT_VERSION, PACKED_VALUE_BYTES, RECORD_FIELDS } from "./record.js";

/** What a job costs in Redis beside its texts: its keys, its queue entry and its places in the indexes. */
export const RECORD_BYTES = 2048;

/** How long a worker has to stop a job and report its receipt, before the job ends without one. */
export const STOP_GRACE_MS = 10_000;

function failureJson(error: PlateauError): string {
  return JSON.stringify({ status: error.status, error });
}

/** For a script that fails jobs: the error for their records, and its message for the log of failures. */
export function failureArguments(error: PlateauError | undefined) {
  return { failure: error ? failureJson(error) : "", redacted: error ? redact(error) : "" };
}

const EXPIRED = new PlateauError(408, "job_expired", "The job did not finish within its timeout_seconds.");

/** A conversation that has grown leaves its old copy in a pack. Many such copies share one rewrite of the pack. */
const REPLACED_COPY_KEPT_MS = 600_000;

const luaIndexOf = (field: (typeof RECORD_FIELDS)[number]) => RECORD_FIELDS.indexOf(field) + 1;

const LIBRARY = `${OWE_WEBHOOK_LUA} ${OWNER_QUEUE_LUA} ${OWNER_INDEX_LUA} ${USAGE_LUA} ${POLICY_LUA} ${FAILURES_LUA} ${PACK_INDEX_LUA}
local function read(id, ...) return unpack(redis.call("HMGET", key("job", id), ...)) end
local function write(id, ...) redis.call("HSET", key("job", id), ...) end
local function announce(id) redis.call("PUBLISH", key("progress"), id) end
local function notify_holder(id) redis.call("PUBLISH", key("notices"), id) end

local function webhook_attempts(id) return table.concat(redis.call("LRANGE", key("webhook-attempts", id), 0, -1), "\\n") end

local function record(id)
  local values = {read(id, "${RECORD_FIELDS.join('", "')}")}
  if (values[${luaIndexOf("webhook")}] or "") ~= "" and values[${luaIndexOf("finished")}] then
    values[${luaIndexOf("webhook_attempts")}] = webhook_attempts(id)
  end
  return values
end

local function charge(id, bytes)
  local owner, charged = read(id, "owner", "bytes")
  charge_owner(owner, bytes - (charged or 0))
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

local function store_result(id, result)
  if #result <= ${LONG_RESULT_BYTES} then return write(id, "result", result) end
  redis.call("SET", key("result", id), result)
  write(id, "result", "", "result_bytes", #result, "v", ${LONG_RESULT_VERSION})
end

-- Lets a finished job move to the store.
local function make_movable(id)
  local finished, bytes = read(id, "finished", "bytes")
  if not finished or redis.call("ZADD", key("movable"), finished, id) == 0 then return end
  local excess = redis.call("HINCRBY", key("mover"), "bytes", bytes) - most_recent_bytes()
  if excess >= 0 and excess < tonumber(bytes) then wake_movers() end
end

-- For a job that has moved to the store, or is being erased.
local function remove_record(id)
  local owner, idempotency, bytes = read(id, "owner", "idempotency", "bytes")
  if redis.call("ZREM", key("retained"), id) == 0 then redis.call("ZREM", key("leftovers"), id) end
  if not owner then return end
  if redis.call("ZREM", key("movable"), id) == 1 then redis.call("HINCRBY", key("mover"), "bytes", -bytes) end
  charge(id, 0)
  index_status(id, false)
  if idempotency ~= "" then redis.call("HDEL", key("idempotency"), idempotency) end
  redis.call("DEL", key("job", id), key("chunks", id), key("result", id))
end

local function erase(id)
  remove_record(id)
  redis.call("DEL", key("webhook-attempts", id))
  announce(id)
end

-- A conversation is a record like a finished job's, in no list. It has its last turn's request, which holds every turn,
-- and that turn's time of finishing, which tells one version of it from the next.
local function add_conversation(owner, id, url, finished, request, turns)
  write(id, "v", ${FORMAT_VERSION}, "id", id, "owner", owner, "url", url, "status", "conversation", "queue", "-", "idempotency", "")
  write(id, "finished", finished, "request", request, "turns", turns)
  charge(id, ${RECORD_BYTES} + #request + #turns)
  redis.call("ZADD", key("retained"), finished, id)
  make_movable(id)
end

-- Erases a conversation and returns true, if it is still at the version that finished then.
local function erase_conversation(owner, id, finished, rewrite_ms)
  local in_redis = read(id, "finished")
  local place = not in_redis and place_of(find_archived(owner, id))
  if tonumber(in_redis or place and place[7] or 0) ~= tonumber(finished) then return false end
  if place then erase_archived(place[1], place[2], rewrite_ms) else remove_record(id) end
  return true
end

-- A response goes on with the conversation of the one before it, if that is its last turn. Otherwise it starts a new one.
local function add_turn(id)
  local owner, url, request, conversation, since, turns =
    read(id, "owner", "url", "request", "previous_conversation", "previous_finished", "previous_turns")
  local goes_on = conversation ~= "" and now_ms() > tonumber(since)
    and erase_conversation(owner, conversation, since, ${REPLACED_COPY_KEPT_MS})
  if not goes_on then conversation, turns = "conv_" .. id:sub(-32), "" end
  add_conversation(owner, conversation, url, now_ms(), request, turns .. id:sub(-32))
  write(id, "conversation", conversation)
end

local function record_failed_job(id, failure, message)
  local owner, model, url, direct, response = read(id, "owner", "model", "url", "direct", "response")
  local details = {id = id, model = model, url = url, status = tonumber(failure:match("%d+")), message = message}
  record_failure(owner, road_of(direct, response), failure:match('"code":"(.-)"'), cjson.encode(details))
end

local function finish(id, status, result, failure, memory)
  local now = now_ms()
  local owner, retention, webhook, metadata, streamed, response, follows =
    read(id, "owner", "retention", "webhook", "metadata", "chunk_bytes", "response", "previous_finished")
  if status == "expired" then failure = [[${failureJson(EXPIRED)}]] end
  if status == "completed" then count_usage(owner, now) end
  if failure ~= "" then record_failed_job(id, failure, status == "expired" and "${EXPIRED.message}" or args.redacted) end
  local is_turn = status == "completed" and response and follows and not retention
  if is_turn then add_turn(id) end
  redis.call("HDEL", key("job", id), "holder", "stop", "bucket", "declined", "previous_conversation", "previous_finished", "previous_turns")
  -- A job that failed may be retried, and a later response may go on from a stored one.
  local keeps_request = failure ~= "" or status == "completed" and response and not is_turn
  if retention or not keeps_request then drop_request(id) end
  -- A result holds the settings too. A stream that is sent again opens with them.
  if status == "completed" and response and not streamed then redis.call("HDEL", key("job", id), "settings") end
  local request = redis.call("HSTRLEN", key("job", id), "request")
  if response then request = request + redis.call("HSTRLEN", key("job", id), "settings") end
  index_status(id, status)
  write(id, "status", status, "finished", now, "failure", failure, "memory", memory)
  store_result(id, result)
  charge(id, ${RECORD_BYTES} + #webhook + #metadata + request + #result + #failure + (streamed or 0))
  redis.call("ZREM", key("deadlines"), id)
  -- Only a direct call or a discarded job has a retention of its own. A job that is owed a webhook stays in Redis until that is settled.
  if retention then redis.call("ZADD", key("leftovers"), now + retention, id) else redis.call("ZADD", key("retained"), now, id) end
  if webhook ~= "" then owe_webhook(key("webhook-outbox"), id, webhook) elseif not retention then make_movable(id) end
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

export const defineJobScript = <Result>(lua: string) => defineScript<Result>(LIBRARY + lua);
