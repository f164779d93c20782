// Brings the Redis data of releases 1 and 2 (format 1) to format 2, in which each owner has queues of its own,
// and finished jobs can move to the store.
//
// The first step changes the format, so that older programs refuse the data, and makes the set `migration`. Every
// program that finds that set goes through all keys before it does anything else, and then deletes the set. Each step is
// atomic, may be repeated, and does nothing once the set is gone. So several programs may migrate at once, and after a
// kill the next one finishes the work.
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import { FAILURES_KEPT_MS } from "../../protocol/failure.js";
import { ALLOW_OOM_LUA } from "../connection.js";
import { DIRECTORY_LUA } from "../directory.js";
import { defineJobScript } from "../job/library.js";
import { key, OWNER_QUEUE_LUA, REDIS_FORMAT_VERSION } from "../keys.js";
import { OWNER_INDEX_LUA } from "../owner-index.js";
import { defineScript } from "../script.js";
import { SILENCE_MS } from "../workers.js";

const KEYS_PER_STEP = 250;
const RETRY_MS = 250;

// Each owner's totals and list start from nothing, since release 1 had none and release 2's could be behind.
const begin = defineScript<
  "older program is up" | "unfinished" | "finished"
>(`${ALLOW_OOM_LUA} ${OWNER_QUEUE_LUA} ${OWNER_INDEX_LUA}
if redis.call("GET", key("format")) == "1" then
  local has_worker = redis.call("ZCOUNT", key("heartbeats"), now_ms() - ${SILENCE_MS}, "+inf") > 0
  local has_api = tonumber(redis.call("HGET", key("batch-owner"), "until") or 0) > now_ms()
  if has_worker or has_api then return "older program is up" end
  redis.call("SET", key("format"), ${REDIS_FORMAT_VERSION})
  redis.call("SADD", key("migration"), "begun")
  redis.call("UNLINK", key("indexed"), key("workers"), key("offers"), key("heartbeats"))
  local fields = redis.call("HKEYS", key("totals"))
  for _, field in ipairs(fields) do
    local owner = field:match("^bytes:(.+)")
    if owner then
      redis.call("HDEL", key("totals"), field, "jobs:" .. owner)
      redis.call("UNLINK", key("listed", owner))
    end
  end
  -- A hold had only its bytes. Release 2 named its owner in a second field.
  for _, field in ipairs(fields) do
    if field:match("^hold:") then
      local bytes, named = unpack(redis.call("HMGET", key("totals"), field, "owner-" .. field))
      local owner = named and named:match("%S+") or DEFAULT_OWNER
      redis.call("HDEL", key("totals"), "owner-" .. field)
      redis.call("HSET", key("totals"), field, owner .. " " .. bytes)
      add_to_owner("bytes", owner, tonumber(bytes))
    end
  end
end
return redis.call("EXISTS", key("migration")) == 1 and "unfinished" or "finished"
`);

const migrateKeys = defineJobScript(`${ALLOW_OOM_LUA} ${DIRECTORY_LUA}
if redis.call("EXISTS", key("migration")) == 0 then return end

-- Release 1 kept long results in the record too.
local function migrate_job(id)
  if redis.call("SADD", key("migration"), id) == 0 then return end
  local owner, status, bytes, result = unpack(redis.call("HMGET", key("job", id), "owner", "status", "bytes", "result"))
  add_to_owner("bytes", owner, tonumber(bytes))
  index_status(id, status, "unindexed")
  if result and result ~= "" then store_result(id, result) end

  -- Each job had a retention of its own, and \`retained\` had the time at which that ended.
  local finished, direct, retention, webhook = read(id, "finished", "direct", "retention", "webhook")
  local keeps_retention = direct ~= "" or retention == "0"
  if not keeps_retention then redis.call("HDEL", key("job", id), "retention") end
  -- A retry repeats the job's timeout, which only its deadline shows.
  local deadline = redis.call("ZSCORE", key("deadlines"), id)
  if deadline then write(id, "timeout", deadline - read(id, "created")) end
  if not finished then return end
  if keeps_retention then
    redis.call("ZADD", key("leftovers"), redis.call("ZSCORE", key("retained"), id) or 0, id)
    return redis.call("ZREM", key("retained"), id)
  end
  redis.call("ZADD", key("retained"), finished, id)
  local is_settled = redis.call("EXISTS", key("webhook-attempts", id)) > redis.call("EXISTS", key("webhooks", id))
  if webhook == "" or is_settled then make_movable(id) end
end

-- A job keeps its place, and every entry its count of lost workers. One that was running stalls, as its lock stays behind.
local function move_entry(name, id)
  if redis.call("EXISTS", key(name, id)) == 0 then return end
  local record = id:match("^batch_") and key("batch-rows", id:match("^[^-]*")) or key("job", id)
  local owner = redis.call("HGET", record, "owner") or DEFAULT_OWNER
  local queue = owner_queue(name, owner)
  if queue ~= name then
    for _, state in ipairs({"prioritized", "delayed"}) do
      local score = redis.call("ZSCORE", key(name, state), id)
      if score then
        redis.call("ZREM", key(name, state), id)
        redis.call("ZADD", key(queue, state), score, id)
      end
    end
    for _, state in ipairs({"wait", "active"}) do
      if redis.call("LREM", key(name, state), 1, id) == 1 then redis.call("LPUSH", key(queue, state), id) end
    end
    redis.call("RENAME", key(name, id), key(queue, id))
    redis.call("COPY", key(name, "pc"), key(queue, "pc"))
    update_directory(name, DEFAULT_OWNER, 0)
  end
  update_directory(name, owner, 0)
end

-- Release 2 counted failed jobs and calls together, by \`HOUR CODE\`, and described none.
local function migrate_failures(owner)
  local counts, log = key("failures", owner), key("failure-log", owner)
  local details = [[{"id":"unknown","message":"This failed before the upgrade, and only its code was kept."}]]
  for _, field in ipairs(redis.call("HKEYS", counts)) do
    local hour, code = field:match("^(%d+) (%S+)$")
    if hour then
      local period, cause = hour * 3600000, "job " .. code
      redis.call("HINCRBY", counts, period .. " " .. cause, redis.call("HGET", counts, field))
      redis.call("HDEL", counts, field)
      redis.call("ZADD", log, "GT", period, cause .. " " .. details)
      redis.call("PEXPIRE", log, ${FAILURES_KEPT_MS})
    end
  end
end

for _, whole in ipairs(list) do
  local first, rest = whole:sub(#key("") + 1):match("^([^:]+):(.+)")
  local kind = first and first:match("^(%a+)%.[^/]+$")
  if first == "job" then migrate_job(rest)
  elseif first == "failures" then migrate_failures(rest)
  elseif first == "lane" or first == "lanes" or first == "owned" then redis.call("UNLINK", whole)
  elseif kind and (rest:match("^job_%x+$") or rest:match("^batch_%x+%-%d+$") or rest:match("^call_%x+$")) then
    move_entry(first, rest)
  end
end
`);

/** Does nothing to data that is in today's format. It waits a while for the signs of life of a killed program to lapse. */
export async function migrate(redis: Redis, patienceMs = SILENCE_MS + 1000): Promise<void> {
  let state = await begin(redis);
  for (let waitedMs = 0; state === "older program is up"; waitedMs += RETRY_MS) {
    if (waitedMs >= patienceMs) {
      throw new Error(
        "an API or worker of an earlier release still uses it. Stop them all, and start this release again to migrate their data.",
      );
    }
    await sleep(RETRY_MS);
    state = await begin(redis);
  }
  if (state === "finished") return;
  for await (const keys of redis.scanStream({ match: key("*"), count: KEYS_PER_STEP }))
    await migrateKeys(redis, { now: Date.now() }, keys);
  await redis.unlink(key("migration"));
}
