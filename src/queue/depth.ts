// How many entries BullMQ queues hold, and how long the oldest has waited. The cost does not grow with the entries.
import type { Redis } from "ioredis";
import type { QueueDepth } from "../telemetry/fleet.js";
import { Directory } from "./directory.js";
import type { QueueAddress } from "./keys.js";
import { ownerQueueName, PREFIX } from "./keys.js";
import { defineScript } from "./script.js";

export const NO_DEPTH: QueueDepth = {
  counts: { waiting: 0, prioritized: 0, delayed: 0, active: 0 },
  paused: false,
  backlog: 0,
  oldestSeconds: 0,
  oldestActiveSeconds: 0,
};

type Counts = [waiting: number, prioritized: number, delayed: number, active: number, due: number];
type Reading = [...Counts, paused: 1 | null, waitingSince: number | null, activeSince: number | null];

// BullMQ scores an entry by priority * 2^32 plus a counter, so the first of each priority is its oldest. It scores a
// delayed one by its time * 2^12 plus a counter, and only a worker moves that one on when its time has come.
const read = defineScript<Reading>(`
local waiting, prioritized, delayed, active, due, paused = 0, 0, 0, 0, 0, false
local since = {waiting = false, active = false}
for _, keys in ipairs(list) do
  -- An entry's wait begins when the delay that it was added with ends.
  local function consider(state, id)
    if not id then return end
    local added, options = unpack(redis.call("HMGET", keys .. id, "timestamp", "opts"))
    local is_json, parsed = pcall(cjson.decode, options)
    local at = tonumber(added) and added + (is_json and tonumber(parsed.delay) or 0)
    if at and (not since[state] or at < since[state]) then since[state] = at end
  end
  -- BullMQ 5 keeps the waiting entries of a paused queue in a list of their own.
  for _, name in ipairs({"wait", "paused"}) do
    consider("waiting", redis.call("LINDEX", keys .. name, -1))
    waiting = waiting + redis.call("LLEN", keys .. name)
  end
  local priority = 0
  for _ = 1, 32 do
    local from = string.format("%.0f", priority * 2 ^ 32)
    local head = redis.call("ZRANGEBYSCORE", keys .. "prioritized", from, "+inf", "WITHSCORES", "LIMIT", 0, 1)
    if not head[1] then break end
    consider("waiting", head[1])
    priority = math.floor(tonumber(head[2]) / 2 ^ 32) + 1
  end
  prioritized = prioritized + redis.call("ZCARD", keys .. "prioritized")
  local taken = redis.call("LLEN", keys .. "active")
  if taken > 0 then consider("active", redis.call("LINDEX", keys .. "active", -1)) end
  local later = redis.call("ZCARD", keys .. "delayed")
  local overdue = later > 0 and redis.call("ZCOUNT", keys .. "delayed", 0, string.format("(%.0f", args.now * 2 ^ 12)) or 0
  if overdue > 0 then consider("waiting", redis.call("ZRANGE", keys .. "delayed", 0, 0)[1]) end
  active, delayed, due = active + taken, delayed + later, due + overdue
  if args.mayBePaused then paused = redis.call("HEXISTS", keys .. "meta", "paused") == 1 end
end
return {waiting, prioritized, delayed, active, due, paused, since.waiting, since.active}
`);

const secondsSince = (at: number | null) => (at === null ? 0 : Math.max(0, Date.now() - at) / 1000);

/** For an internal queue, it is the sum over all owners. */
export async function readDepth(redis: Redis, { prefix, name }: QueueAddress): Promise<QueueDepth> {
  const owners = prefix === PREFIX ? await new Directory(redis, name).owners() : undefined;
  const names = owners?.map((owner) => ownerQueueName(name, owner)) ?? [name];
  const keys = names.map((each) => `${prefix}:${each}:`);
  const named = { now: Date.now(), ...(!owners && { mayBePaused: 1 }) };
  const [waiting, prioritized, delayed, active, due, paused, waitingSince, activeSince] = await read(
    redis,
    named,
    keys,
  );
  // An internal entry is delayed only because a worker has left it for another.
  const ready = waiting + prioritized + (owners ? delayed : due);
  return {
    counts: { waiting, prioritized, delayed, active },
    paused: paused === 1,
    backlog: active + (paused ? 0 : ready),
    oldestSeconds: secondsSince(waitingSince),
    oldestActiveSeconds: secondsSince(activeSince),
  };
}
