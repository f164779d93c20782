// Each owner's tokens by day, and failures by hour. The script that stores a result counts it too, so a result is counted
// exactly once, however often its job ran.
import type { Redis } from "ioredis";
import { type Reply, tokenCountsOf } from "../operations/registry.js";
import { type DailyUsage, type TotalUsage, USAGE_COUNTS, type UsageCounts } from "../protocol/usage.js";
import { key } from "./keys.js";
import { defineScript } from "./script.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const KEPT_DAYS = 400;
const KEPT_HOURS = 24;
const NO_USAGE: UsageCounts = { requests: 0, input_tokens: 0, cached_tokens: 0, output_tokens: 0 };

/** `count_usage` reads the arguments that `usageArguments` gives. */
export const USAGE_LUA = `
-- For a hash whose fields start with the number of a period: it keeps only the latest periods.
local function forget_old(hash, period, period_ms, kept)
  for _, field in ipairs(redis.call("HKEYS", hash)) do
    if tonumber(field:match("%d+")) <= period - kept then redis.call("HDEL", hash, field) end
  end
  redis.call("PEXPIRE", hash, kept * period_ms)
end

local function count_usage(owner, now)
  if not args.requests then return end
  local day = math.floor(now / ${DAY_MS})
  for _, count in ipairs({"${USAGE_COUNTS.join('", "')}"}) do
    if args[count] ~= "0" then
      local name = " " .. count .. " " .. args.usageModel
      redis.call("HINCRBY", key("usage"), owner .. name, args[count])
      local sum = redis.call("HINCRBY", key("usage", owner), day .. name, args[count])
      if count == "requests" and sum == 1 then forget_old(key("usage", owner), day, ${DAY_MS}, ${KEPT_DAYS}) end
    end
  end
end

local function count_failure(owner, now, code)
  local hour = math.floor(now / ${HOUR_MS})
  local sum = redis.call("HINCRBY", key("failures", owner), hour .. " " .. code, 1)
  if sum == 1 then forget_old(key("failures", owner), hour, ${HOUR_MS}, ${KEPT_HOURS}) end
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
    const row = rows.get(`${group} ${model}`) ?? { group, model, counts: { ...NO_USAGE } };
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
