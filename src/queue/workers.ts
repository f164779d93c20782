// The workers that are alive, and those that have lately died. Each writes its own entry again and again, and one that
// falls silent drops out. A killed one is known sooner: Redis ends its subscription the moment its socket closes.
import type { Redis } from "ioredis";
import type { ServedModel } from "../runner/runner.js";
import type { FleetWorker, LostWorker } from "../telemetry/fleet.js";
import { key } from "./keys.js";
import { defineScript } from "./script.js";

export type WorkerEntry = Omit<FleetWorker, "lastSeenAt">;

export const SILENCE_MS = 10_000;
const DEAD_KEPT_MS = 900_000;
const MOST_DEAD = 64;

/** A worker subscribes to this before its first heartbeat. */
export const presenceChannel = (id: string) => key("presence", id);

const DROP_SILENT = `
local function is_present(id) return redis.call("PUBSUB", "NUMSUB", key("presence", id))[2] > 0 end

local function death_note(id)
  local entry = cjson.decode(redis.call("HGET", key("workers"), id) or "{}")
  local seen = tonumber(redis.call("ZSCORE", key("heartbeats"), id))
  return cjson.encode({id = id, model = entry.model, host = entry.host, pid = entry.pid, lastSeenAt = seen})
end

for _, id in ipairs(redis.call("ZRANGEBYSCORE", key("heartbeats"), 0, now_ms() - ${SILENCE_MS})) do
  local note = death_note(id)
  -- A deletion comes first, so that the script may go on at maxmemory.
  redis.call("ZREM", key("heartbeats"), id)
  redis.call("HDEL", key("workers"), id)
  redis.call("HDEL", key("offers"), id)
  redis.call("LPUSH", key("dead-workers"), note)
  redis.call("LTRIM", key("dead-workers"), 0, ${MOST_DEAD - 1})
  redis.call("PEXPIRE", key("dead-workers"), ${DEAD_KEPT_MS})
end
`;

// Offers are kept apart from the entries, which are large, because every worker reads them on each heartbeat.
const beat = defineScript<[added: number, offers: string[]]>(`${DROP_SILENT}
local added = redis.call("ZADD", key("heartbeats"), now_ms(), args.id)
-- It may have been only paused, or cut off from Redis.
for _, note in ipairs(added == 1 and redis.call("LRANGE", key("dead-workers"), 0, -1) or {}) do
  if cjson.decode(note).id == args.id then redis.call("LREM", key("dead-workers"), 0, note) end
end
redis.call("HSET", key("workers"), args.id, args.entry)
redis.call("HSET", key("offers"), args.id, args.offer)
return {added, redis.call("HVALS", key("offers"))}
`);

const readLive = defineScript<string[]>(`${DROP_SILENT} return redis.call("HVALS", key(args.hash))`);

const readCensus = defineScript<[live: [entry: string, lastSeenAt: string][], dead: string[]]>(`${DROP_SILENT}
local live, dead = {}, {}
for _, id in ipairs(redis.call("ZRANGE", key("heartbeats"), 0, -1)) do
  local entry = is_present(id) and redis.call("HGET", key("workers"), id)
  if entry then table.insert(live, {entry, redis.call("ZSCORE", key("heartbeats"), id)}) else table.insert(dead, death_note(id)) end
end
for _, note in ipairs(redis.call("LRANGE", key("dead-workers"), 0, -1)) do
  if cjson.decode(note).lastSeenAt > now_ms() - ${DEAD_KEPT_MS} then table.insert(dead, note) end
end
return {live, dead}
`);

const readPresentOffers = defineScript<string[]>(`${DROP_SILENT}
local offers = {}
for _, id in ipairs(redis.call("HKEYS", key("offers"))) do
  if is_present(id) then table.insert(offers, redis.call("HGET", key("offers"), id)) end
end
return offers
`);

const oldestFirst = (a: { id: string }, b: { id: string }) => a.id.localeCompare(b.id);

/** Workers that are alike share one offer, and a worker that takes no work has none. */
function distinctOffers(texts: string[]): ServedModel[] {
  return [...new Set(texts)].filter((text) => text !== "").map((text) => JSON.parse(text));
}

export class Workers {
  constructor(private readonly redis: Redis) {}

  /** `isNew`: Redis did not know of this worker, because it has just started or Redis has lost its data. */
  async beat(entry: WorkerEntry): Promise<{ isNew: boolean; offers: ServedModel[] }> {
    const takesWork = !entry.draining && entry.report.status.state !== "unavailable";
    const offer = takesWork ? JSON.stringify(entry.serves) : "";
    const [added, all] = await beat(this.redis, { id: entry.id, offer, entry: JSON.stringify(entry) });
    return { isNew: added === 1, offers: distinctOffers(all) };
  }

  async leave(id: string): Promise<void> {
    const { redis } = this;
    await Promise.all([
      redis.hdel(key("workers"), id),
      redis.hdel(key("offers"), id),
      redis.zrem(key("heartbeats"), id),
    ]);
  }

  /** What the workers that take work can run. */
  async offers(): Promise<ServedModel[]> {
    return distinctOffers(await readLive(this.redis, { hash: "offers" }));
  }

  /** The models and adapters that a worker takes work for now. A killed worker does not count. */
  async servedNames(): Promise<string[]> {
    const offers = distinctOffers(await readPresentOffers(this.redis));
    return offers.flatMap(({ name, adapters }) => [name, ...adapters]);
  }

  /** Oldest first. It has a worker until that has been silent for a while, so a reconnection changes nothing here. */
  async list(): Promise<WorkerEntry[]> {
    const entries = await readLive(this.redis, { hash: "workers" });
    return entries.map((text): WorkerEntry => JSON.parse(text)).sort(oldestFirst);
  }

  /** As `list`, but a worker whose connection has closed is among the dead at once. */
  async census(): Promise<{ live: FleetWorker[]; dead: LostWorker[] }> {
    const [live, dead] = await readCensus(this.redis);
    return {
      live: live.map(([text, seen]) => ({ ...JSON.parse(text), lastSeenAt: Number(seen) })).sort(oldestFirst),
      dead: dead.map((note): LostWorker => JSON.parse(note)).sort(oldestFirst),
    };
  }
}
