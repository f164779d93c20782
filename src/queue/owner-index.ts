// What is known of each owner's jobs without reading them: how many are unfinished, the bytes that they take, and their
// ids by status and model.
import type { Redis } from "ioredis";
import type { JobStatus } from "../protocol/job.js";
import { key, queueName } from "./keys.js";
import { PACK_INDEX_LUA } from "./packs/pack-index.js";
import { POLICY_LUA } from "./policy.js";
import { defineScript } from "./script.js";

export const OWNER_TOTALS_LUA = `
local function owner_total(what, owner) return tonumber(redis.call("HGET", key("totals"), what .. ":" .. owner) or 0) end

local function add_to_owner(what, owner, amount)
  if amount == 0 then return end
  local field = what .. ":" .. owner
  if redis.call("HINCRBY", key("totals"), field, amount) == 0 then redis.call("HDEL", key("totals"), field) end
end

-- Counts bytes toward --max-stored, and toward the owner's share of it.
local function charge_owner(owner, bytes)
  if bytes ~= 0 then redis.call("HINCRBY", key("totals"), "bytes", bytes) end
  add_to_owner("bytes", owner, bytes)
end
`;

export const OWNER_INDEX_LUA = `${OWNER_TOTALS_LUA}
-- The caller of a stored response waits for it too, unless it runs in the background.
local function road_of(direct, response) return (direct == "1" or response == "stored") and "call" or "job" end

local function count_if_open(status) return (status == "queued" or status == "in_progress") and 1 or 0 end

-- Call it before the record gets the status, which is false for a job that is erased.
local function index_status(id, status, unindexed)
  local owner, old, queue, direct = unpack(redis.call("HMGET", key("job", id), "owner", "status", "queue", "direct"))
  if unindexed then old = false end
  add_to_owner("jobs", owner, count_if_open(status) - count_if_open(old))
  if direct ~= "" then return end
  if old then redis.call("ZREM", key("listed", owner), old .. " " .. queue .. " " .. id) end
  if status then redis.call("ZADD", key("listed", owner), 0, status .. " " .. queue .. " " .. id) end
end
`;

// Members sort by status, queue and id. It skips from one status and queue to the next, so its cost does not grow with the jobs.
const findIds = defineScript<string[]>(`${OWNER_TOTALS_LUA} ${POLICY_LUA} ${PACK_INDEX_LUA}
local function is_wanted(status, queue) return (args.status == "" or args.status == status) and (args.queue == "" or args.queue == queue) end
local ids = {}
local listed = key("listed", args.owner)
local member = redis.call("ZRANGE", listed, 0, 0)[1]
while member do
  local group, status, queue = member:match("^((%S+) (%S+) )")
  if is_wanted(status, queue) then
    local newest = redis.call("ZREVRANGEBYLEX", listed, "(" .. group .. args.before, "[" .. group, "LIMIT", 0, args.count)
    for _, each in ipairs(newest) do table.insert(ids, each:sub(#group + 1)) end
  end
  member = redis.call("ZRANGEBYLEX", listed, "(" .. group .. "~", "+", "LIMIT", 0, 1)[1]
end
for _, set in ipairs(job_sets(args.owner)) do
  if is_wanted(set.status, set.queue) then
    for _, entry in ipairs(entries_before(set, id_bytes(args.before), tonumber(args.count))) do
      table.insert(ids, string.format("job_%08x%08x%08x%08x", struct.unpack(">I4I4I4I4", entry)))
    end
  end
end
return ids
`);

const AFTER_EVERY_ID = `job_${"f".repeat(32)}`;

export interface JobFilter {
  status?: JobStatus;
  /** As a job's `model` has it. */
  model?: string;
}

/** The newest `count` ids that are older than `after`, in Redis and in the store. */
export async function findJobIds(
  redis: Redis,
  owner: string,
  { status, model }: JobFilter,
  count: number,
  after?: string,
): Promise<string[]> {
  const queue = model === undefined ? "" : queueName("jobs", model);
  const ids = await findIds(redis, {
    owner,
    status: status ?? "",
    queue,
    count,
    before: after || AFTER_EVERY_ID,
  });
  return ids.sort().reverse().slice(0, count);
}

export interface JobPointer {
  id: string;
  owner: string;
}

/** Direct calls are in no owner's list, but their timeouts are short, so they are among the first deadlines. */
const DEADLINES_READ = 32;

const findUnfinishedIds = defineScript<
  [id: string, owner: string, road: "job" | "call"][]
>(`${OWNER_INDEX_LUA}
local found = {}
local function add(id)
  local owner, direct, response = unpack(redis.call("HMGET", key("job", id), "owner", "direct", "response"))
  if owner and owner == (args.owner or owner) then table.insert(found, {id, owner, road_of(direct, response)}) end
end
for _, id in ipairs(redis.call("ZRANGE", key("deadlines"), 0, ${DEADLINES_READ - 1})) do add(id) end
-- Another owner's jobs may fill the first deadlines.
for _, status in ipairs(args.owner and {"in_progress", "queued"} or {}) do
  local members = redis.call("ZRANGEBYLEX", key("listed", args.owner), "[" .. status, "(" .. status .. "~", "LIMIT", 0, args.count)
  for _, member in ipairs(members) do add(member:match("%S+$")) end
end
return found
`);

/** Some of the oldest jobs and direct calls that have not ended, oldest first: one owner's, or everyone's. */
export async function findUnfinished(redis: Redis, onlyOwner: string | undefined, count: number) {
  const found = await findUnfinishedIds(redis, { count, ...(onlyOwner && { owner: onlyOwner }) });
  const byId = new Map(found.map(([id, owner, road]) => [id, { id, owner, road }]));
  return [...byId.values()].sort((a, b) => (a.id < b.id ? -1 : 1)).slice(0, count);
}

/** Each owner who has anything stored. */
export async function ownersWithJobs(redis: Redis): Promise<string[]> {
  return (await redis.hkeys(key("totals"))).flatMap((field) => /^bytes:(.+)/.exec(field)?.[1] ?? []);
}
