// Each owner's recent failures: a count for each cause, and the latest failures themselves. A cause is a road and an
// error code. Batches keep theirs in their own records (src/hosted/failed-rows.ts).
//
//   failures:OWNER      a hash of counts, by `PERIOD ROAD CODE`. PERIOD is the time at which a 24th of the window began
//   failure-log:OWNER   a sorted set of `ROAD CODE JSON`, by time
import type { Redis } from "ioredis";
import type { PlateauError } from "../protocol/errors.js";
import {
  BLANK_FAILURE,
  type Cause,
  clip,
  FAILURES_KEPT_MS,
  type Failure,
  type Road,
  redact,
} from "../protocol/failure.js";
import { secondsOf } from "../protocol/schema.js";
import { POLICY_LUA } from "./policy.js";
import { defineScript, numberedPairs } from "./script.js";

export const LOGGED_FAILURES = 100;
const PERIODS = 24;

/** It needs POLICY_LUA before it. */
export const FAILURES_LUA = `
-- Erases what is older than the window. Gives the start of the present period, and the window's length.
local function forget_old_failures(owner)
  local window = math.min(${FAILURES_KEPT_MS}, retention_ms())
  local length = math.ceil(window / ${PERIODS})
  local period = now_ms() - now_ms() % length
  local since = period - ${PERIODS - 1} * length
  for _, field in ipairs(redis.call("HKEYS", key("failures", owner))) do
    if tonumber(field:match("%d+")) < since then redis.call("HDEL", key("failures", owner), field) end
  end
  redis.call("ZREMRANGEBYSCORE", key("failure-log", owner), 0, since - 1)
  return period, window
end

-- The cause with the most entries loses its oldest, so a flood of one cause leaves every other something to open.
local function trim_failure_log(log)
  local counts, oldest, commonest = {}, {}, nil
  for _, entry in ipairs(redis.call("ZRANGE", log, 0, -1)) do
    local cause = entry:match("^%S+ %S+")
    counts[cause], oldest[cause] = (counts[cause] or 0) + 1, oldest[cause] or entry
    if counts[cause] > (counts[commonest] or 0) then commonest = cause end
  end
  redis.call("ZREM", log, oldest[commonest])
end

local function record_failure(owner, road, code, details_json)
  local counts, log, cause = key("failures", owner), key("failure-log", owner), road .. " " .. code
  local period, window = forget_old_failures(owner)
  redis.call("HINCRBY", counts, period .. " " .. cause, 1)
  redis.call("ZADD", log, now_ms(), cause .. " " .. details_json)
  if redis.call("ZCARD", log) > ${LOGGED_FAILURES} then trim_failure_log(log) end
  for _, name in ipairs({counts, log}) do redis.call("PEXPIRE", name, math.ceil(window)) end
end
`;

const record = defineScript(
  `${POLICY_LUA} ${FAILURES_LUA} record_failure(args.owner, args.road, args.code, args.details)`,
);

type Origin = Pick<Failure, "owner" | "road" | "id" | "model" | "url"> & { queue?: string };

/** For a failure that no job's record tells of. The script that ends a job records that job's. */
export async function recordFailure(redis: Redis, origin: Origin, error: PlateauError): Promise<void> {
  const { owner, road, id, model, url, queue } = origin;
  const { status, code } = error;
  const details = { id: clip(id), model: model && clip(model), url, queue, status, message: redact(error) };
  await record(redis, { owner, road, code, details: JSON.stringify(details) });
}

const read = defineScript<[counts: string[], log: string[]]>(`${POLICY_LUA} ${FAILURES_LUA}
local counts, log = key("failures", args.owner), key("failure-log", args.owner)
if redis.call("EXISTS", counts, log) == 0 then return {{}, {}} end
forget_old_failures(args.owner)
return {redis.call("HGETALL", counts), redis.call("ZREVRANGE", log, 0, -1, "WITHSCORES")}
`);

export async function readCauses(redis: Redis, owner: string): Promise<Cause[]> {
  const [counts = [], log = []] = (await read(redis, { owner })).map(numberedPairs);
  const causes = new Map<string, Cause>();
  for (const [entry, atMs] of log) {
    const [, road, code = "", details = ""] = /^(\S+) (\S+) (.*)$/s.exec(entry) ?? [];
    const cause = causes.get(`${road} ${code}`) ?? { road: road as Road, code, count: 0, latest: [] };
    cause.latest.push({
      ...BLANK_FAILURE,
      ...JSON.parse(details),
      owner,
      road,
      code,
      failed_at: secondsOf(atMs),
    });
    causes.set(`${road} ${code}`, cause);
  }
  for (const [field, count] of counts) {
    const cause = causes.get(field.replace(/^\d+ /, ""));
    if (cause) cause.count += count;
  }
  // A lower retention shortens the periods, and so may drop a count whose last failures are still in the window.
  return [...causes.values()].map((cause) => ({
    ...cause,
    count: Math.max(cause.count, cause.latest.length),
  }));
}
