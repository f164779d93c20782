// What is known of each owner's jobs without reading them: how many are unfinished, the bytes that they take, and their
// ids by status and model.
//
// `indexed` remembers how each job was last counted, and `reindex` applies the difference to its record. So counting
// twice is harmless, and the sweeper can bring in what a release with no index has stored, finished or erased.
import type { Redis } from "ioredis";
import type { JobStatus } from "../protocol/job.js";
import { key, queueName } from "./keys.js";
import { LANES_LUA } from "./lanes.js";
import { defineScript } from "./redis.js";

const JOBS_PER_PAGE = 100;
/** So that timeouts are not held up while an old store is brought in. */
const MOST_PAGES = 50;

export const OWNER_TOTALS_LUA = `
local function owner_total(what, owner) return tonumber(redis.call("HGET", key("totals"), what .. ":" .. owner) or 0) end

local function add_to_owner(what, owner, amount)
  if amount == 0 then return end
  local field = what .. ":" .. owner
  if redis.call("HINCRBY", key("totals"), field, amount) == 0 then redis.call("HDEL", key("totals"), field) end
end
`;

export const OWNER_INDEX_LUA = `${OWNER_TOTALS_LUA} ${LANES_LUA}
-- A summary is a job's owner, status, queue, bytes and "direct" field. An erased job has none.
local function parse_summary(id, summary)
  if not summary then return {bytes = 0, jobs = 0} end
  local owner, status, queue, bytes, direct = summary:match("(%S+) (%S+) (%S+) (%S+) (.*)")
  local is_open = status == "queued" or status == "in_progress"
  local listed_as = direct == "" and status .. " " .. queue .. " " .. id
  return {owner = owner, queue = queue, bytes = tonumber(bytes), jobs = is_open and 1 or 0, listed_as = listed_as}
end

-- Gives whether the index was out of date.
local function reindex(id)
  local fields = redis.call("HMGET", key("job", id), "owner", "status", "queue", "bytes", "direct")
  local summary = fields[5] and table.concat(fields, " ")
  local counted = redis.call("HGET", key("indexed"), id)
  if summary == counted then return false end
  local new, old = parse_summary(id, summary), parse_summary(id, counted)
  local owner = new.owner or old.owner
  add_to_owner("bytes", owner, new.bytes - old.bytes)
  add_to_owner("jobs", owner, new.jobs - old.jobs)
  if old.jobs > new.jobs then leave_lane(old.queue, owner, id) end
  if old.listed_as then redis.call("ZREM", key("listed", owner), old.listed_as) end
  if new.listed_as then redis.call("ZADD", key("listed", owner), 0, new.listed_as) end
  if summary then redis.call("HSET", key("indexed"), id, summary) else redis.call("HDEL", key("indexed"), id) end
  return true
end
`;

const mendPage = defineScript<[cursor: string, mended: number]>(`${OWNER_INDEX_LUA}
local cursor, found = unpack(redis.call(args.command, key(args.key), args.cursor, "COUNT", ${JOBS_PER_PAGE}))
local mended = 0
for at = 1, #found, 2 do
  if reindex(found[at]) then mended = mended + 1 end
end
return {cursor, mended}
`);

// Members sort by status, queue and id. It skips from one status and queue to the next, so its cost does not grow with the jobs.
const findIds = defineScript<string[]>(`
local listed = key("listed", args.owner)
local ids = {}
local member = redis.call("ZRANGE", listed, 0, 0)[1]
while member do
  local group, status, queue = member:match("^((%S+) (%S+) )")
  if (args.status == "" or args.status == status) and (args.queue == "" or args.queue == queue) then
    local newest = redis.call("ZREVRANGEBYLEX", listed, "(" .. group .. args.before, "[" .. group, "LIMIT", 0, args.count)
    for _, each in ipairs(newest) do table.insert(ids, each:sub(#group + 1)) end
  end
  member = redis.call("ZRANGEBYLEX", listed, "(" .. group .. "~", "+", "LIMIT", 0, 1)[1]
end
return ids
`);

export interface JobFilter {
  status?: JobStatus;
  /** As a job's `model` has it. */
  model?: string;
}

/** The newest `count` ids that are older than `after`. */
export async function findJobIds(
  redis: Redis,
  owner: string,
  { status, model }: JobFilter,
  count: number,
  after?: string,
): Promise<string[]> {
  if (status === undefined && model === undefined)
    return redis.zrevrangebylex(key("owned", owner), after ? `(${after}` : "+", "-", "LIMIT", 0, count);
  const queue = model === undefined ? "" : queueName("jobs", model);
  const ids = await findIds(redis, { owner, status: status ?? "", queue, count, before: after || "~" });
  return ids.sort().reverse().slice(0, count);
}

/** Each owner who has anything stored. */
export async function ownersWithJobs(redis: Redis): Promise<string[]> {
  return (await redis.hkeys(key("totals"))).flatMap((field) => /^bytes:(.+)/.exec(field)?.[1] ?? []);
}

/** Every job is in one of the first two, and every job that was ever counted is in the third. */
const SOURCES = [
  { command: "ZSCAN", key: "deadlines" },
  { command: "ZSCAN", key: "retained" },
  { command: "HSCAN", key: "indexed" },
];

/** Goes round all jobs, a page at a time, and puts right what the index has wrong. */
export class IndexMender {
  #source = 0;
  #cursor = "0";

  constructor(private readonly redis: Redis) {}

  /** Looks at one page, and at more while there is something to mend. */
  async mend(): Promise<void> {
    for (let pages = 0, mended = 1; mended > 0 && pages < MOST_PAGES; pages++) {
      [this.#cursor, mended] = await mendPage(this.redis, { ...SOURCES[this.#source], cursor: this.#cursor });
      if (this.#cursor === "0") this.#source = (this.#source + 1) % SOURCES.length;
    }
  }
}
