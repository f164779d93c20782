// Lets a worker take owners' entries in turn from one BullMQ queue. A lane lists one owner's waiting entries, and a
// worker moves the entry whose turn it is to the head of the queue, just before it takes the head.
//
// A lane is only a hint. One that names an entry which no longer waits drops it, and an entry that is in no lane is
// still taken when it reaches the head. So any producer or worker that knows nothing of lanes can share the queue.
import type { Redis } from "ioredis";
import { DEFAULT_OWNER } from "../protocol/job.js";
import { key } from "./keys.js";
import { defineScript } from "./redis.js";

/** For each owner of whom a worker holds enough, the priority that a further entry must be sooner than. */
export type Cutoffs = ReadonlyMap<string, number>;

/** Bounds one script's work: the entries that it looks at in a lane, and the lanes that it looks at beyond the full ones. */
const LOOKS = 32;

export const LANES_LUA = `
local function join_lane(queue, owner, id, priority, added_at)
  redis.call("ZADD", key("lane", queue, owner), "NX", priority * 2 ^ 42 + added_at, id)
  redis.call("ZADD", key("lanes", queue), "NX", 0, owner)
end

local function leave_lane(queue, owner, id)
  redis.call("ZREM", key("lane", queue, owner), id)
  if redis.call("EXISTS", key("lane", queue, owner)) == 0 then redis.call("ZREM", key("lanes", queue), owner) end
end

-- Puts an entry that is in the queue into its lane, and gives its owner.
local function adopt(queue, id)
  local record = id:match("^batch_") and key("batch-rows", id:match("^[^-]*")) or key("job", id)
  local owner = redis.call("HGET", record, "owner") or "${DEFAULT_OWNER}"
  local priority, added_at = unpack(redis.call("HMGET", key(queue, id), "priority", "timestamp"))
  if tonumber(added_at) then join_lane(queue, owner, id, tonumber(priority) or 0, added_at) end
  return owner
end
`;

// The list holds each owner that has a cutoff, and then the cutoff. `args.keys` starts each of the queue's keys.
const HEAD_LUA = `
local wait, prioritized = args.keys .. "wait", args.keys .. "prioritized"
local first_unranked = redis.call("LINDEX", wait, -1)
local head = first_unranked or redis.call("ZRANGE", prioritized, 0, 0)[1]
local cutoffs = {}
for at = 1, #list, 2 do cutoffs[list[at]] = tonumber(list[at + 1]) end

local function is_wanted(owner, id)
  if not (id and cutoffs[owner]) then return id ~= nil end
  return (tonumber(redis.call("HGET", args.keys .. id, "priority")) or 0) < cutoffs[owner]
end
`;

const checkHead = defineScript<1 | null>(`${HEAD_LUA} return is_wanted("${DEFAULT_OWNER}", head)`);

const chooseHead = defineScript<1 | null>(`${LANES_LUA} ${HEAD_LUA}
local queue = args.queue
local function owners() return redis.call("ZRANGE", key("lanes", queue), 0, #list / 2 + ${LOOKS}) end

-- With one owner, whose entries are all in order of priority, there is nothing to choose.
local known = owners()
if #known == 1 and head and not first_unranked then return is_wanted(known[1], head) end

local function first_waiting(owner)
  for _, id in ipairs(redis.call("ZRANGE", key("lane", queue, owner), 0, ${LOOKS - 1})) do
    if redis.call("ZSCORE", prioritized, id) or redis.call("LPOS", wait, id, "RANK", -1) then return id end
    -- A job joins its lane a moment before its entry is added.
    local is_early = redis.call("EXISTS", args.keys .. id) == 0 and redis.call("ZSCORE", key("deadlines"), id)
    if not is_early then leave_lane(queue, owner, id) end
  end
end

local head_owner = head and adopt(queue, head)
for _, owner in ipairs(owners()) do
  local id = first_waiting(owner)
  -- Among one owner's entries, BullMQ's own order comes first.
  if owner == head_owner and is_wanted(owner, head) then id = head end
  if is_wanted(owner, id) then
    if args.mode == "look" then return true end
    if id ~= head then
      if redis.call("ZREM", prioritized, id) == 0 then redis.call("LREM", wait, -1, id) end
      redis.call("RPUSH", wait, id)
    end
    local latest_turn = redis.call("ZRANGE", key("lanes", queue), -1, -1, "WITHSCORES")[2]
    redis.call("ZADD", key("lanes", queue), latest_turn + 1, owner)
    return true
  end
end
`);

const join = defineScript(`${LANES_LUA} adopt(args.queue, args.id)`);

const leave = defineScript(`${LANES_LUA} leave_lane(args.queue, args.owner, args.id)`);

const drop = defineScript(`
for _, owner in ipairs(redis.call("ZRANGE", key("lanes", args.queue), 0, -1)) do
  redis.call("DEL", key("lane", args.queue, owner))
end
redis.call("DEL", key("lanes", args.queue))
`);

/** Whether an internal queue has an entry that waits within the cutoffs. */
export async function isAnyWanted(redis: Redis, queue: string, cutoffs: Cutoffs): Promise<boolean> {
  return (await chooseHead(redis, { queue, keys: key(queue, ""), mode: "look" }, [...cutoffs].flat())) === 1;
}

/** Of those entries, brings the one whose turn it is to the head. */
export async function chooseNext(redis: Redis, queue: string, cutoffs: Cutoffs): Promise<void> {
  await chooseHead(redis, { queue, keys: key(queue, ""), mode: "move" }, [...cutoffs].flat());
}

/** For an application's queue, which has no lanes. Its entries all count as the default owner's. */
export async function isHeadWanted(redis: Redis, keys: string, cutoffs: Cutoffs): Promise<boolean> {
  return (await checkHead(redis, { keys }, [...cutoffs].flat())) === 1;
}

/** For an entry that has been added to its queue, or given back. */
export async function joinLane(redis: Redis, queue: string, id: string): Promise<void> {
  await join(redis, { queue, id });
}

export async function leaveLane(redis: Redis, queue: string, owner: string, id: string): Promise<void> {
  await leave(redis, { queue, owner, id });
}

/** For a queue that has been deleted. */
export async function dropLanes(redis: Redis, queue: string): Promise<void> {
  await drop(redis, { queue });
}
