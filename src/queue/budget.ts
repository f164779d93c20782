// The bound on bytes in Redis. Jobs charge the same total from their own scripts.
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import { formatBytes } from "../protocol/units.js";
import { repeat } from "../system/repeat.js";
import { OWNER_TOTALS_LUA } from "./owner-index.js";
import { ARCHIVED_JOB_BYTES } from "./packs/pack-index.js";
import { FILL_LIMITS, type Policy, storedBytesPerOwner } from "./policy.js";
import { defineScript } from "./script.js";

// A batch's hold is the field `hold:BATCH` of `totals`, with the value `OWNER BYTES`.
const HOLDS_LUA = `${OWNER_TOTALS_LUA}
local function hold_of(batch) return (redis.call("HGET", key("totals"), "hold:" .. batch) or ""):match("(%S+) (%d+)") end

local function release(batch)
  local owner, bytes = hold_of(batch)
  if owner then charge_owner(owner, -bytes) end
  redis.call("HDEL", key("totals"), "hold:" .. batch)
end
`;

const setHold = defineScript<1 | null>(`${HOLDS_LUA}
local _, held = hold_of(args.batch)
local growth = args.bytes - (held or 0)
if growth > 0 then
  if (redis.call("HGET", key("totals"), "bytes") or 0) + growth > tonumber(args.maxBytes) then return false end
  if owner_total("bytes", args.owner) + growth > tonumber(args.maxOwnerBytes) then return false end
end
release(args.batch)
charge_owner(args.owner, tonumber(args.bytes))
redis.call("HSET", key("totals"), "hold:" .. args.batch, args.owner .. " " .. args.bytes)
return true
`);

const releaseHold = defineScript(`${HOLDS_LUA} release(args.batch)`);

/** A batch's keys expire if its API never comes back, and its hold goes with them. Gives the bytes left. */
const dropLostHolds = defineScript<number>(`${HOLDS_LUA}
for _, field in ipairs(redis.call("HKEYS", key("totals"))) do
  local batch = field:match("^hold:(.*)")
  if batch and redis.call("EXISTS", key("batch-rows", batch), key("batch-results", batch)) == 0 then release(batch) end
end
return tonumber(redis.call("HGET", key("totals"), "bytes") or 0)
`);

const WATCH_MS = 10_000;
const WARNING_SHARE = 0.75;
const WARNING_SPACING_MS = 600_000;

function nearlyFull(bytes: number, maxBytes: number, retentionMs: number): string {
  const jobsBytes = FILL_LIMITS.jobs * maxBytes;
  const perSecond = Number((jobsBytes / ARCHIVED_JOB_BYTES / (retentionMs / 1000)).toPrecision(2));
  return (
    `Jobs take ${formatBytes(bytes)} of --max-stored (${formatBytes(maxBytes)}), and at ${formatBytes(jobsBytes)} new ones get a 429. ` +
    `With finished jobs in the store, it holds ${perSecond} jobs a second for all of --retention. ` +
    "Raise --max-stored, lower --retention, or look for a backlog of jobs or webhooks."
  );
}

export class Budget {
  readonly maxBytes: number;
  readonly maxOwnerBytes: number;

  constructor(
    private readonly redis: Redis,
    policy: Policy,
  ) {
    this.maxBytes = policy.maxStoredBytes;
    this.maxOwnerBytes = storedBytesPerOwner(policy);
  }

  /** Sets the share of one batch, so calling it twice is harmless. False if growing would not fit. */
  async hold({ id, owner }: { id: string; owner: string }, bytes: number): Promise<boolean> {
    const fill = FILL_LIMITS.rows;
    const limits = { maxBytes: fill * this.maxBytes, maxOwnerBytes: fill * this.maxOwnerBytes };
    return (await setHold(this.redis, { batch: id, owner, bytes: Math.ceil(bytes), ...limits })) === 1;
  }

  /** Until `signal` aborts, it ends the holds of lost batches, and warns when the limit is near. */
  watch(retentionMs: number, log: Logger, signal: AbortSignal): void {
    let quietUntil = 0;
    const check = async () => {
      const bytes = await dropLostHolds(this.redis);
      if (bytes < WARNING_SHARE * this.maxBytes || Date.now() < quietUntil) return;
      quietUntil = Date.now() + WARNING_SPACING_MS;
      log.warn(nearlyFull(bytes, this.maxBytes, retentionMs));
    };
    void repeat(WATCH_MS, signal, () => check().catch((error) => log.debug(messageOf(error))));
  }

  async release(batch: string): Promise<void> {
    await releaseHold(this.redis, { batch });
  }
}
