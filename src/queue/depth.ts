// How many entries BullMQ queues hold, and how long the oldest has waited. The cost does not grow with the entries.
import type { Redis } from "ioredis";
import type { QueueDepth } from "../telemetry/fleet.js";
import { Directory } from "./directory.js";
import type { QueueAddress } from "./entry-source.js";
import { ownerQueueName, PREFIX } from "./keys.js";
import { defineScript } from "./script.js";

// BullMQ scores an entry by priority * 2^32 plus a counter, so the first of each priority is its oldest.
const read = defineScript<[number, number, number, number, oldestAt: number | null]>(`
local waiting, prioritized, delayed, active, oldest = 0, 0, 0, 0, false
for _, keys in ipairs(list) do
  local function consider(id)
    local at = id and tonumber(redis.call("HGET", keys .. id, "timestamp"))
    if at and (not oldest or at < oldest) then oldest = at end
  end
  -- BullMQ 5 keeps the waiting entries of a paused queue in a list of their own.
  for _, name in ipairs({"wait", "paused"}) do
    consider(redis.call("LINDEX", keys .. name, -1))
    waiting = waiting + redis.call("LLEN", keys .. name)
  end
  local priority = 0
  for _ = 1, 32 do
    local from = string.format("%.0f", priority * 2 ^ 32)
    local head = redis.call("ZRANGEBYSCORE", keys .. "prioritized", from, "+inf", "WITHSCORES", "LIMIT", 0, 1)
    if not head[1] then break end
    consider(head[1])
    priority = math.floor(tonumber(head[2]) / 2 ^ 32) + 1
  end
  prioritized = prioritized + redis.call("ZCARD", keys .. "prioritized")
  delayed = delayed + redis.call("ZCARD", keys .. "delayed")
  active = active + redis.call("LLEN", keys .. "active")
end
return {waiting, prioritized, delayed, active, oldest}
`);

/** For an internal queue, it is the sum over all owners. */
export async function readDepth(redis: Redis, { prefix, name }: QueueAddress): Promise<QueueDepth> {
  const owners = prefix === PREFIX ? await new Directory(redis, name).owners() : undefined;
  const names = owners?.map((owner) => ownerQueueName(name, owner)) ?? [name];
  const keys = names.map((each) => `${prefix}:${each}:`);
  const [waiting, prioritized, delayed, active, oldestAt] = await read(redis, {}, keys);
  const oldestSeconds = oldestAt === null ? 0 : Math.max(0, Date.now() - oldestAt) / 1000;
  return { counts: { waiting, prioritized, delayed, active }, oldestSeconds };
}
