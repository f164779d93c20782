// The directory of a model's queues, of which each owner has one. BullMQ waits on one queue at a time, so two sorted
// sets of owners tell workers where to look. Both are derived from the queues, and no script here moves an entry.
//
//   waiting:NAME   the owners with an entry that waits, by the soonest priority among those entries.
//                  A fraction on top of the priority says that the next entry is RESERVED or POSTPONED
//   queues:NAME    every owner whose queue has an entry, by when the queue is next checked for lapsed locks and delays
//
// NAME is the default owner's queue. Idle workers block on that queue's marker, whichever owner the next entry is for.
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import { DEFAULT_OWNER } from "../protocol/job.js";
import { AFFINITY_LUA, type Keeper } from "./affinity.js";
import { key, OWNER_QUEUE_LUA } from "./keys.js";
import { defineScript, numberedPairs } from "./script.js";

/** Nothing of ours reads BullMQ's events, so only enough are kept for a dashboard. */
const KEPT_EVENTS = 100;
const CHECKS_PER_CALL = 100;
/** The entry may be meant for the worker that keeps its prefix (affinity.ts). */
const RESERVED = 0.5;
/** A worker could not run the entry, and its delay is over. */
const POSTPONED = 0.25;
/** How long the idle workers have to hear of a postponed entry, before one of them takes it. */
const DRAW_MS = 25;

// BullMQ scores a waiting entry by priority * 2^32 plus a counter, and a delayed one by its time * 2^12 plus a counter.
// It times delays by the caller's clock, which is `args.now`.
export const DIRECTORY_LUA = `${OWNER_QUEUE_LUA} ${AFFINITY_LUA}
local function first_of(name) return unpack(redis.call("ZRANGE", name, 0, 0, "WITHSCORES")) end
local function wake_worker(name) redis.call("ZADD", key(name, "marker"), 0, "0") end

local function delay_left_ms(queue)
  local _, score = first_of(key(queue, "delayed"))
  return math.floor((score or math.huge) / 2 ^ 12) - args.now
end

local function soonest_priority(name, queue)
  local first_ranked, score = first_of(key(queue, "prioritized"))
  local ranked = score and math.floor(score / 2 ^ 32) + (reservation_of(name, first_ranked) and ${RESERVED} or 0)
  local id = redis.call("LINDEX", key(queue, "wait"), -1)
  local function priority_of(id) return tonumber(redis.call("HGET", key(queue, id), "priority")) or 0 end
  if id then return math.min(priority_of(id), ranked or math.huge) end
  if ranked or delay_left_ms(queue) > 0 then return ranked end
  return priority_of(first_of(key(queue, "delayed"))) + ${POSTPONED}
end

-- Gives "waiting", "idle" if the queue has entries but none waits, or "empty". An empty queue is deleted.
-- The queue will be checked no later than check_at.
local function update_directory(name, owner, check_at)
  local queue = owner_queue(name, owner)
  local priority = soonest_priority(name, queue)
  if priority then
    redis.call("ZADD", key("waiting", name), priority, owner)
  else
    redis.call("ZREM", key("waiting", name), owner)
    if redis.call("EXISTS", key(queue, "delayed")) == 1 then
      check_at = 0
    elseif redis.call("EXISTS", key(queue, "active")) == 0 then
      redis.call("ZREM", key("queues", name), owner)
      if queue ~= name and redis.call("EXISTS", key(queue, "failed")) == 0 then
        redis.call("DEL", key(queue, "meta"), key(queue, "id"), key(queue, "pc"), key(queue, "events"),
          key(queue, "marker"), key(queue, "stalled"), key(queue, "stalled-check"))
      end
      return "empty"
    end
  end
  if redis.call("ZADD", key("queues", name), "LT", check_at, owner) == 1 then
    redis.call("HSET", key(queue, "meta"), "opts.maxLenEvents", ${KEPT_EVENTS})
  end
  return priority and "waiting" or "idle"
end
`;

const announce = defineScript(`${DIRECTORY_LUA}
if update_directory(args.name, args.owner, "+inf") == "waiting" then wake_worker(args.name) end
`);

// BullMQ sets a queue's marker whenever it gives out an entry, to wake the next worker. That wake-up is passed on
// only if another entry waits.
const update = defineScript<string[]>(`${DIRECTORY_LUA}
local queue, waiting = owner_queue(args.name, args.owner), key("waiting", args.name)
local was_marked = redis.call("DEL", key(queue, "marker")) == 1
update_directory(args.name, args.owner, now_ms() + args.lockMs)
if was_marked and redis.call("EXISTS", waiting) == 1 then wake_worker(args.name) end
return args.reply == "owners" and redis.call("ZRANGE", waiting, 0, -1, "WITHSCORES") or {}
`);

// A worker that leaves an entry wakes the next one, until the keeper is reached.
const mayTakeNext = defineScript<1 | null>(`${DIRECTORY_LUA}
local id = first_of(key(owner_queue(args.name, args.owner), "prioritized"))
if not id or may_take(args.name, id, args.worker, args.state == "free") then return true end
wake_worker(args.name)
`);

const check = defineScript<[stalled: string[], checked: number]>(`${DIRECTORY_LUA}
local queues = key("queues", args.name)
for _, owner in ipairs(list) do
  if not redis.call("ZSCORE", key("waiting", args.name), owner) then redis.call("ZADD", queues, "XX", 0, owner) end
end
local due = redis.call("ZRANGEBYSCORE", queues, 0, now_ms(), "LIMIT", 0, ${CHECKS_PER_CALL})
local stalled = {}
for _, owner in ipairs(due) do
  local state = update_directory(args.name, owner, 0)
  if state == "waiting" then wake_worker(args.name) end
  if state ~= "empty" then
    local queue = owner_queue(args.name, owner)
    local left_ms, has_lapsed = delay_left_ms(queue), false
    for _, id in ipairs(redis.call("LRANGE", key(queue, "active"), 0, -1)) do
      local lock_ms = redis.call("PTTL", key(queue, id, "lock"))
      left_ms, has_lapsed = math.min(left_ms, lock_ms), has_lapsed or lock_ms < 0
    end
    if has_lapsed then table.insert(stalled, owner) end
    redis.call("ZADD", queues, now_ms() + math.max(left_ms, 500), owner)
  end
end
return {stalled, #due}
`);

/** The owners with an entry that waits, and the soonest priority of each. */
export type WaitingOwners = Map<string, number>;

const waitingOwnersOf = (reply: string[]): WaitingOwners => new Map(numberedPairs(reply));

export class Directory {
  constructor(
    private readonly redis: Redis,
    readonly name: string,
  ) {}

  /** Call it after an entry has been added, given back or removed. It wakes a worker if any entry of the owner waits. */
  async announce(owner: string): Promise<void> {
    await announce(this.redis, { name: this.name, owner, now: Date.now() });
  }

  /** Call it after asking the owner's queue for an entry. Gives the waiting owners only if `reply` asks for them. */
  async update(owner: string, lockMs: number, reply: "owners" | "nothing"): Promise<WaitingOwners> {
    return waitingOwnersOf(
      await update(this.redis, { name: this.name, owner, lockMs, reply, now: Date.now() }),
    );
  }

  /** False while the owner's next entry is reserved for another worker. `score` is the owner's in `waiting:NAME`. */
  async mayTakeNext(owner: string, score: number, keeper?: Keeper): Promise<boolean> {
    if (score % 1 === POSTPONED) {
      // Redis wakes idle workers in a fixed order, in which those that cannot run the entry could get it every time.
      await this.announce(owner);
      await sleep(Math.random() * DRAW_MS);
    }
    if (score % 1 !== RESERVED || !keeper) return true;
    const worker = { worker: keeper.id, state: keeper.isFree ? "free" : "busy" };
    return (await mayTakeNext(this.redis, { name: this.name, owner, ...worker })) === 1;
  }

  async waitingOwners(): Promise<WaitingOwners> {
    return waitingOwnersOf(await this.redis.zrange(key("waiting", this.name), 0, "-1", "WITHSCORES"));
  }

  /** The default owner is always among them, since an application may add to that queue by mistake. */
  async owners(): Promise<string[]> {
    return [...new Set([DEFAULT_OWNER, ...(await this.redis.zrange(key("queues", this.name), 0, "-1"))])];
  }

  async isEmpty(): Promise<boolean> {
    return (await this.redis.exists(key("queues", this.name))) === 0;
  }

  /** Checks the queues that are due, and those of `changed` that may be empty. Gives the owners of entries whose locks have lapsed. */
  async check(changed: string[]): Promise<string[]> {
    const [stalled, checked] = await check(this.redis, { name: this.name, now: Date.now() }, changed);
    return checked < CHECKS_PER_CALL ? stalled : [...stalled, ...(await this.check([]))];
  }
}
