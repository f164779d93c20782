// How many entries a BullMQ queue holds, and how long the oldest has waited. The cost does not grow with the queue.
import type { Redis } from "ioredis";
import type { QueueDepth } from "../telemetry/fleet.js";
import type { QueueAddress } from "./entry-source.js";
import { defineScript } from "./redis.js";

// BullMQ scores an entry by priority * 2^32 plus a counter, so the first of each priority is its oldest.
const read = defineScript<[number, number, number, number, oldestAt: number | null]>(`
local wait, prioritized = args.keys .. "wait", args.keys .. "prioritized"
-- BullMQ 5 keeps the waiting entries of a paused queue in a list of their own.
local paused = args.keys .. "paused"
local oldest = false
local function consider(id)
  local at = id and tonumber(redis.call("HGET", args.keys .. id, "timestamp"))
  if at and (not oldest or at < oldest) then oldest = at end
end
consider(redis.call("LINDEX", wait, -1))
consider(redis.call("LINDEX", paused, -1))
local priority = 0
for _ = 1, 32 do
  local from = string.format("%.0f", priority * 2 ^ 32)
  local head = redis.call("ZRANGEBYSCORE", prioritized, from, "+inf", "WITHSCORES", "LIMIT", 0, 1)
  if not head[1] then break end
  consider(head[1])
  priority = math.floor(tonumber(head[2]) / 2 ^ 32) + 1
end
local delayed, active = redis.call("ZCARD", args.keys .. "delayed"), redis.call("LLEN", args.keys .. "active")
local waiting = redis.call("LLEN", wait) + redis.call("LLEN", paused)
return {waiting, redis.call("ZCARD", prioritized), delayed, active, oldest}
`);

export async function readDepth(redis: Redis, { prefix, name }: QueueAddress): Promise<QueueDepth> {
  const [waiting, prioritized, delayed, active, oldestAt] = await read(redis, { keys: `${prefix}:${name}:` });
  const oldestSeconds = oldestAt === null ? 0 : Math.max(0, Date.now() - oldestAt) / 1000;
  return { counts: { waiting, prioritized, delayed, active }, oldestSeconds };
}
