// The Lua that every script on jobs shares. `finish` is the only way to a final state.
import { PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT } from "../protocol/receipt.js";
import { OWE_WEBHOOK_LUA } from "../webhook/outbox.js";
import { RECORD_FIELDS } from "./job-record.js";
import { defineScript, type Script } from "./redis.js";

/** What a job costs in Redis beside its texts: its keys, its queue entry and its places in the indexes. */
export const RECORD_BYTES = 2048;

/** How long a worker has to stop a job and report its receipt, before the job ends without one. */
export const STOP_GRACE_MS = 10_000;

export function failureJson(error: PlateauError): string {
  return JSON.stringify({ status: error.status, error });
}

const EXPIRED = new PlateauError(408, "job_expired", "The job did not finish within its timeout_seconds.");

const LIBRARY = `${OWE_WEBHOOK_LUA}
local function read(id, ...) return unpack(redis.call("HMGET", key("job", id), ...)) end
local function write(id, ...) redis.call("HSET", key("job", id), ...) end
local function row(id) return {read(id, "${RECORD_FIELDS.join('", "')}")} end
local function announce(id) redis.call("PUBLISH", key("progress"), id) end
local function alert_holder(id) redis.call("PUBLISH", key("notices"), id) end

local function charge(id, bytes)
  redis.call("HINCRBY", key("totals"), "bytes", bytes - (read(id, "bytes") or 0))
  write(id, "bytes", bytes)
end

local function holds_lock(id, token)
  return redis.call("GET", key(read(id, "queue"), id, "lock")) == token
end

local function finish(id, status, result, failure, memory)
  local now = now_ms()
  local retention, webhook, metadata, streamed = read(id, "retention", "webhook", "metadata", "chunk_bytes")
  if status == "expired" then failure = [[${failureJson(EXPIRED)}]] end
  redis.call("HDEL", key("job", id), "request", "holder", "stop")
  write(id, "status", status, "finished", now, "result", result, "failure", failure, "memory", memory)
  charge(id, ${RECORD_BYTES} + #webhook + #metadata + #result + #failure + (streamed or 0))
  redis.call("ZREM", key("deadlines"), id)
  redis.call("ZADD", key("retained"), now + retention, id)
  if webhook ~= "" then owe_webhook(key("webhook-outbox"), id, webhook) end
  announce(id)
end

-- Only a worker can say what an engine held, so a job that is taken from one gets no receipt.
local function finish_alone(id, status, failure)
  local holder = read(id, "holder")
  finish(id, status, "", failure or "", holder and "" or [[${JSON.stringify(EMPTY_RECEIPT)}]])
  if holder then alert_holder(id) end
end

-- Ends the job and returns true, or asks the live worker that holds it to do so.
local function stop(id, status)
  local holder, asked = read(id, "holder", "stop")
  if not (holder and holds_lock(id, holder)) then
    finish_alone(id, asked or status)
    return true
  end
  if not asked then
    write(id, "stop", status)
    redis.call("ZADD", key("deadlines"), now_ms() + ${STOP_GRACE_MS}, id)
    alert_holder(id)
  end
  return false
end

local function erase(id)
  local owner, idempotency = read(id, "owner", "idempotency")
  redis.call("ZREM", key("retained"), id)
  if not owner then return end
  charge(id, 0)
  if idempotency ~= "" then redis.call("HDEL", key("idempotency"), idempotency) end
  redis.call("ZREM", key("owned", owner), id)
  redis.call("DEL", key("job", id), key("chunks", id))
  announce(id)
end

-- Chunks are numbered from first_chunk. The gap left here tells a reader that what it has is void.
local function void_chunks(id)
  local count = redis.call("LLEN", key("chunks", id))
  if count == 0 then return end
  redis.call("DEL", key("chunks", id))
  write(id, "first_chunk", (read(id, "first_chunk") or 0) + count + 1, "chunk_bytes", 0)
  announce(id)
end
`;

export function defineJobScript(lua: string): Script {
  return defineScript(LIBRARY + lua);
}
