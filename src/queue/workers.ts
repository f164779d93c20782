// The workers that are alive. Each writes its own entry again and again, and one that falls silent drops out.
import type { Redis } from "ioredis";
import type { WorkerReport } from "../telemetry/worker-meter.js";
import { checkVersion, FORMAT_VERSION, key } from "./keys.js";
import { defineScript } from "./redis.js";

export interface WorkerEntry {
  id: string;
  model: string;
  host: string;
  pid: number;
  draining: boolean;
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
`);

const list = defineScript(`${DROP_SILENT} return redis.call("HVALS", key("workers"))`);

export class Workers {
  constructor(private readonly redis: Redis) {}

  async beat(entry: WorkerEntry): Promise<void> {
    await beat(this.redis, { id: entry.id, entry: JSON.stringify({ v: FORMAT_VERSION, ...entry }) });
  }

  async leave(id: string): Promise<void> {
    await Promise.all([this.redis.hdel(key("workers"), id), this.redis.zrem(key("heartbeats"), id)]);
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
