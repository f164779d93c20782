// The bound on bytes in Redis. Jobs charge the same total from their own scripts.
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { formatBytes } from "../protocol/units.js";
import { repeat } from "../system/repeat.js";
import { defineScript } from "./redis.js";

const setHold = defineScript(`
local field = "hold:" .. args.holder
local bytes = tonumber(args.bytes)
local growth = bytes - (redis.call("HGET", key("totals"), field) or 0)
if growth > 0 and (redis.call("HGET", key("totals"), "bytes") or 0) + growth > tonumber(args.maxBytes) then return 0 end
redis.call("HINCRBY", key("totals"), "bytes", growth)
if bytes > 0 then redis.call("HSET", key("totals"), field, bytes) else redis.call("HDEL", key("totals"), field) end
return 1
`);

/** A batch's keys expire if its API never comes back, and its hold goes with them. Gives the bytes and the jobs left. */
const dropLostHolds = defineScript<[bytes: number, jobs: number]>(`
for _, field in ipairs(redis.call("HKEYS", key("totals"))) do
  local batch = field:match("^hold:(.*)")
  if batch and redis.call("EXISTS", key("batch-rows", batch), key("batch-results", batch)) == 0 then
    local bytes = redis.call("HGET", key("totals"), field)
    redis.call("HDEL", key("totals"), field)
    redis.call("HINCRBY", key("totals"), "bytes", -bytes)
  end
end
local jobs = redis.call("ZCARD", key("retained")) + redis.call("ZCARD", key("deadlines"))
return {tonumber(redis.call("HGET", key("totals"), "bytes") or 0), jobs}
`);

const WATCH_MS = 2000;
const WARNING_SHARE = 0.8;
const WARNING_SPACING_MS = 600_000;

function nearlyFull(bytes: number, jobs: number, maxBytes: number, retentionMs: number): string {
  const jobBytes = Math.ceil(bytes / Math.max(jobs, 1));
  const perSecond = Number((maxBytes / jobBytes / (retentionMs / 1000)).toPrecision(2));
  return (
    `Stored jobs take ${formatBytes(bytes)} of --max-stored (${formatBytes(maxBytes)}), and at the limit new ones get a 429. ` +
    `At ${formatBytes(jobBytes)} a job, it holds ${perSecond} jobs a second for all of --retention. ` +
    "Raise --max-stored, lower --retention, or delete the jobs that have been read."
  );
}

export function storageFull(maxBytes: number): PlateauError {
  return new PlateauError(
    429,
    "storage_full",
    `Stored jobs and results have reached --max-stored (${formatBytes(maxBytes)}). Try again later, or delete finished jobs.`,
  );
}

export class Budget {
  constructor(
    private readonly redis: Redis,
    readonly maxBytes: number,
  ) {}

  /** Sets the share of one holder, so calling it twice is harmless. Throws a 429 if growing would not fit. */
  async hold(holder: string, bytes: number): Promise<void> {
    if (!(await setHold(this.redis, { holder, bytes: Math.ceil(bytes), maxBytes: this.maxBytes })))
      throw storageFull(this.maxBytes);
  }

  /** Until `signal` aborts, it ends the holds of lost batches, and warns when the limit is near. */
  watch(retentionMs: number, log: Logger, signal: AbortSignal): void {
    let quietUntil = 0;
    const check = async () => {
      const [bytes, jobs] = await dropLostHolds(this.redis);
      if (bytes < WARNING_SHARE * this.maxBytes || Date.now() < quietUntil) return;
      quietUntil = Date.now() + WARNING_SPACING_MS;
      log.warn(nearlyFull(bytes, jobs, this.maxBytes, retentionMs));
    };
    void repeat(WATCH_MS, signal, () => check().catch((error) => log.debug(messageOf(error))));
  }

  release(holder: string): Promise<void> {
    return this.hold(holder, 0);
  }
}
