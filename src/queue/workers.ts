// The workers that are alive. Each writes its own entry again and again, and one that falls silent drops out.
import type { Redis } from "ioredis";
import type { ServedModel } from "../runner/runner.js";
import type { ApplicationQueueReading } from "../telemetry/fleet.js";
import type { WorkerReport } from "../telemetry/worker-meter.js";
import { checkVersion, FORMAT_VERSION, key } from "./keys.js";
import { defineScript } from "./redis.js";

export interface WorkerEntry {
  id: string;
  model: string;
  host: string;
  pid: number;
  draining: boolean;
  /** A worker of release 1 gives neither of these. */
  serves?: ServedModel;
  applicationQueues?: ApplicationQueueReading[];
  report: WorkerReport;
}

const SILENCE_MS = 10_000;

const DROP_SILENT = `
for _, id in ipairs(redis.call("ZRANGEBYSCORE", key("heartbeats"), 0, now_ms() - ${SILENCE_MS})) do
  redis.call("ZREM", key("heartbeats"), id)
  redis.call("HDEL", key("workers"), id)
end
`;

const beat = defineScript(`${DROP_SILENT}
redis.call("ZADD", key("heartbeats"), now_ms(), args.id)
redis.call("HSET", key("workers"), args.id, args.entry)
redis.call("HSET", key("offers"), args.id, args.offer)
for _, id in ipairs(redis.call("HKEYS", key("offers"))) do
  if not redis.call("ZSCORE", key("heartbeats"), id) then redis.call("HDEL", key("offers"), id) end
end
`);

// Offers are kept apart from the entries, which are large, because every worker reads them on each heartbeat.
const offers = defineScript<string[]>(`
local seen = {[""] = true}
local distinct = {}
for _, id in ipairs(redis.call("ZRANGEBYSCORE", key("heartbeats"), now_ms() - ${SILENCE_MS}, "+inf")) do
  local offer = redis.call("HGET", key("offers"), id) or ""
  if not seen[offer] then table.insert(distinct, offer) end
  seen[offer] = true
end
return distinct
`);

const list = defineScript(`${DROP_SILENT} return redis.call("HVALS", key("workers"))`);

export class Workers {
  constructor(private readonly redis: Redis) {}

  async beat(entry: Required<WorkerEntry>): Promise<void> {
    const takesWork = !entry.draining && entry.report.status.state !== "unavailable";
    const offer = takesWork ? JSON.stringify(entry.serves) : "";
    await beat(this.redis, { id: entry.id, offer, entry: JSON.stringify({ v: FORMAT_VERSION, ...entry }) });
  }

  async leave(id: string): Promise<void> {
    const { redis } = this;
    await Promise.all([
      redis.hdel(key("workers"), id),
      redis.hdel(key("offers"), id),
      redis.zrem(key("heartbeats"), id),
    ]);
  }

  /** What the workers that take work can run. Workers that are alike share one offer. */
  async offers(): Promise<ServedModel[]> {
    return (await offers(this.redis)).map((text) => JSON.parse(text));
  }

  /** Oldest first. */
  async list(): Promise<WorkerEntry[]> {
    const entries = ((await list(this.redis)) as string[]).map((text) => {
      const { v, ...entry } = JSON.parse(text) as WorkerEntry & { v: unknown };
      checkVersion(`The worker ${entry.id}`, v);
      return entry;
    });
    return entries.sort((a, b) => a.id.localeCompare(b.id));
  }
}
