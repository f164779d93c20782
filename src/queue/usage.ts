// Each owner's tokens by day. The script that stores a result counts it too, so a result is counted exactly once,
// however often its job ran.
import type { Redis } from "ioredis";
import { type Reply, tokenCountsOf } from "../operations/registry.js";
import { type DailyUsage, type TotalUsage, USAGE_COUNTS, type UsageCounts } from "../protocol/usage.js";
import { key } from "./keys.js";

const DAY_MS = 86_400_000;
const KEPT_DAYS = 400;
const NO_USAGE: UsageCounts = { requests: 0, input_tokens: 0, cached_tokens: 0, output_tokens: 0 };

/** `count_usage` reads the arguments that `usageArguments` gives. */
export const USAGE_LUA = `
local function forget_old_days(hash, today)
  for _, field in ipairs(redis.call("HKEYS", hash)) do
    if tonumber(field:match("%d+")) <= today - ${KEPT_DAYS} then redis.call("HDEL", hash, field) end
  end
  redis.call("PEXPIRE", hash, ${KEPT_DAYS * DAY_MS})
end

local function count_usage(owner, now)
  if not args.requests then return end
  local day = math.floor(now / ${DAY_MS})
  for _, count in ipairs({"${USAGE_COUNTS.join('", "')}"}) do
    if args[count] ~= "0" then
      local name = " " .. count .. " " .. args.usageModel
      redis.call("HINCRBY", key("usage"), owner .. name, args[count])
      local sum = redis.call("HINCRBY", key("usage", owner), day .. name, args[count])
      if count == "requests" and sum == 1 then forget_old_days(key("usage", owner), day) end
    end
  end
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
