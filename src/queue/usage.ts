// Each owner's tokens by day, and failures by hour. The script that stores a result counts it too, so a result is counted
// exactly once, however often its job ran.
import type { Redis } from "ioredis";
import type { Reply } from "../operations/registry.js";
import { tokenCountsOf } from "../protocol/reply.js";
import { type DailyUsage, type TotalUsage, USAGE_COUNTS, type UsageCounts } from "../protocol/usage.js";
import { key } from "./keys.js";
import { defineScript } from "./redis.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const KEPT_DAYS = 400;
const KEPT_HOURS = 24;

/** `count_usage` reads the arguments that `usageArguments` gives. */
export const USAGE_LUA = `
-- Adds to a hash whose fields start with the number of a period, and which keeps only the latest periods.
local function add_in_period(hash, period_ms, kept, name, amount)
  local period = math.floor(now_ms() / period_ms)
  local is_new = redis.call("HSETNX", hash, period .. " " .. name, amount) == 1
  if not is_new then return redis.call("HINCRBY", hash, period .. " " .. name, amount) end
  for _, field in ipairs(redis.call("HKEYS", hash)) do
    if tonumber(field:match("%d+")) <= period - kept then redis.call("HDEL", hash, field) end
  end
  redis.call("PEXPIRE", hash, kept * period_ms)
end

local function count_usage(owner)
  if not args.requests then return end
  for _, count in ipairs({"${USAGE_COUNTS.join('", "')}"}) do
    local name = count .. " " .. args.usageModel
    add_in_period(key("usage", owner), ${DAY_MS}, ${KEPT_DAYS}, name, args[count])
    redis.call("HINCRBY", key("usage"), owner .. " " .. name, args[count])
  end
end

local function count_failure(owner, code)
  add_in_period(key("failures", owner), ${HOUR_MS}, ${KEPT_HOURS}, code, 1)
end
`;

export function usageArguments(reply: Reply | undefined): Record<string, string | number> {
  if (!reply) return {};
  const { input, cached, output } = tokenCountsOf(reply);
  const counts: UsageCounts = {
    requests: 1,
    input_tokens: input,
    cached_tokens: cached,
    output_tokens: output,
  };
  return { usageModel: reply.model, ...counts };
}

/** Gathers fields of the form `GROUP COUNT MODEL`. A model's name may hold spaces. */
function rowsOf(hash: Record<string, string>) {
  const rows = new Map<string, { group: string; model: string; counts: UsageCounts }>();
  for (const [field, value] of Object.entries(hash)) {
    const [, group = "", count = "", model = ""] = /^(\S+) (\S+) (.*)$/s.exec(field) ?? [];
    const row = rows.get(`${group} ${model}`) ?? { group, model, counts: {} as UsageCounts };
    row.counts[count as keyof UsageCounts] = Number(value);
    rows.set(`${group} ${model}`, row);
  }
  return [...rows.keys()].sort().flatMap((name) => rows.get(name) ?? []);
}

/** Oldest first, and then by model. */
export async function readDailyUsage(redis: Redis, owner: string): Promise<DailyUsage[]> {
  return rowsOf(await redis.hgetall(key("usage", owner))).map(({ group, model, counts }) => {
    return { date: new Date(Number(group) * DAY_MS).toISOString().slice(0, 10), model, ...counts };
  });
}

/** Of every owner, since Redis was empty. */
export async function readTotalUsage(redis: Redis): Promise<TotalUsage[]> {
  const rows = rowsOf(await redis.hgetall(key("usage")));
  return rows.map(({ group, model, counts }) => ({ owner: group, model, ...counts }));
}

const recentFailures = defineScript<[code: string, count: number][]>(`
local since = math.floor(now_ms() / ${HOUR_MS}) - ${KEPT_HOURS}
local found = {}
local fields = redis.call("HGETALL", key("failures", args.owner))
for at = 1, #fields, 2 do
  local hour, code = fields[at]:match("(%d+) (.*)")
  if tonumber(hour) > since then table.insert(found, {code, tonumber(fields[at + 1])}) end
end
return found
`);

/** The jobs and direct calls that failed or expired in the last day. A code comes once for each hour that had it. */
export function readFailures(redis: Redis, owner: string): Promise<[code: string, count: number][]> {
  return recentFailures(redis, { owner });
}
