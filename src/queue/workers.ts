// The workers that are alive. Each writes its own entry again and again, and one that falls silent drops out.
import type { Redis } from "ioredis";
import type { ServedModel } from "../runner/runner.js";
import type { FleetWorker } from "../telemetry/fleet.js";
import { checkVersion, FORMAT_VERSION, key } from "./keys.js";
import { defineScript } from "./script.js";

export interface WorkerEntry extends FleetWorker {
  draining: boolean;
}

export const SILENCE_MS = 10_000;

const DROP_SILENT = `
for _, id in ipairs(redis.call("ZRANGEBYSCORE", key("heartbeats"), 0, now_ms() - ${SILENCE_MS})) do
  redis.call("ZREM", key("heartbeats"), id)
  redis.call("HDEL", key("workers"), id)
  redis.call("HDEL", key("offers"), id)
end
`;

// Offers are kept apart from the entries, which are large, because every worker reads them on each heartbeat.
const beat = defineScript<[added: number, offers: string[]]>(`${DROP_SILENT}
local added = redis.call("ZADD", key("heartbeats"), now_ms(), args.id)
redis.call("HSET", key("workers"), args.id, args.entry)
redis.call("HSET", key("offers"), args.id, args.offer)
return {added, redis.call("HVALS", key("offers"))}
`);

const readLive = defineScript<string[]>(`${DROP_SILENT} return redis.call("HVALS", key(args.hash))`);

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
    const text = JSON.stringify({ v: FORMAT_VERSION, ...entry });
    const [added, all] = await beat(this.redis, { id: entry.id, offer, entry: text });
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

  /** Oldest first. */
  async list(): Promise<WorkerEntry[]> {
    const entries = (await readLive(this.redis, { hash: "workers" })).map((text) => {
      const { v, ...entry } = JSON.parse(text) as WorkerEntry & { v: unknown };
      checkVersion(`The worker ${entry.id}`, v);
      return entry;
    });
    return entries.sort((a, b) => a.id.localeCompare(b.id));
  }
}
