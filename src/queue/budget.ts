// The bound on bytes in Redis. Jobs charge the same total from their own scripts.
import type { Redis } from "ioredis";
import { PlateauError } from "../protocol/errors.js";
import { formatBytes } from "../protocol/units.js";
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

  release(holder: string): Promise<void> {
    return this.hold(holder, 0);
  }
}
