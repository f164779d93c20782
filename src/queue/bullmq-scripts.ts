// Our edits to BullMQ 6's Lua, which let it share a queue with a producer on BullMQ 5. BullMQ's version is pinned, and
// test/worker/application-versions.test.js fails if an edit no longer finds its line.

/**
 * BullMQ 6 pauses a queue with a flag alone. BullMQ 5 also keeps the waiting jobs in a list named "paused", and resumes
 * by renaming that list over "wait", which drops whatever was pushed to "wait" meanwhile. So a job joins the list that
 * has the others. If neither has any, "paused" is the safe choice, since BullMQ 6 resumes from both. But it counts only
 * "wait", so a queue that it is known to have opened gets that.
 */
const WAITING_LIST_LUA = `
local function waiting_list(wait)
  local keys = wait:sub(1, -#"wait" - 1)
  local is_paused, version = unpack(redis.call("HMGET", keys .. "meta", "paused", "version"))
  if not is_paused then return wait end
  local paused = keys .. "paused"
  if redis.call("EXISTS", paused) == 1 then return paused end
  local major = tonumber((version or ""):match("^bullmq:(%d+)")) or 5
  return (major >= 6 or redis.call("EXISTS", wait) == 1) and wait or paused
end
`;

/** In addJobInTargetList and promoteDelayedJobs, through which a worker makes any job wait, a flow's parent included. */
const PUSH_TO_WAIT = /rcall\((pushCmd|"LPUSH"), targetKey, jobId\)/g;

/** In updateJobScheduler. BullMQ 5's `repeat` option stores no template, so each run takes the data of the one before. */
const TEMPLATE_DATA = "local templateData = schedulerAttributes[2]";

export function withBullmq5Support(lua: string): string {
  return (
    WAITING_LIST_LUA +
    lua
      .replace(PUSH_TO_WAIT, "rcall($1, waiting_list(targetKey), jobId)")
      .replace(TEMPLATE_DATA, '$& or rcall("HGET", prefixKey .. producerId, "data")')
  );
}
