// Sends a conversation's next turn to the worker that keeps its prefix. The turn waits in its owner's queue like any
// job, and other workers leave it there for a moment. So a worker that is busy or dead costs only that moment.
//
// `prefixes:NAME` is a hash with a fixed number of buckets, each naming the last worker to claim a job of that bucket.
// Two keys in one bucket may send a turn to the wrong worker, which then computes the prefix again.
import { hash } from "node:crypto";

const BUCKETS = 2 ** 14;
/** From a job's submission. */
const RESERVED_MS = 50;

/** A worker, as a keeper of prefixes. */
export interface Keeper {
  id: string;
  /** Whether a job would start at once. */
  isFree: boolean;
}

export function bucketOf(owner: string, cacheKey: string): number {
  return hash("sha256", `${owner} ${cacheKey}`, "buffer").readUInt32BE() % BUCKETS;
}

export const AFFINITY_LUA = `
local function note_keeper(name, bucket, worker, keep_ms)
  redis.call("HSET", key("prefixes", name), bucket, worker)
  redis.call("PEXPIRE", key("prefixes", name), keep_ms)
end

-- Gives the live worker that a job is reserved for, and whether that worker has declined it.
local function reservation_of(name, id)
  local bucket, created, declined = unpack(redis.call("HMGET", key("job", id), "bucket", "created", "declined"))
  if not bucket or now_ms() - created >= ${RESERVED_MS} then return nil end
  local keeper = redis.call("HGET", key("prefixes", name), bucket)
  if keeper and redis.call("HSTRLEN", key("offers"), keeper) > 0 then return keeper, declined end
end

-- A keeper with no free slot declines the job, and then leaves it to the others.
local function may_take(name, id, worker, is_free)
  local keeper, declined = reservation_of(name, id)
  if keeper ~= worker then return not keeper or declined ~= false end
  if not is_free then redis.call("HSET", key("job", id), "declined", 1) end
  return is_free
end
`;
