// Which jobs name which files. A picture that came inside a request is erased once no job needs it (src/hosted/attachments.ts).
import type { Redis } from "ioredis";
import { ALLOW_OOM_LUA } from "./connection.js";
import { OWNER_TOTALS_LUA } from "./owner-index.js";
import { POLICY_LUA } from "./policy.js";
import { defineScript } from "./script.js";

/** The notice that a job is to be checked sooner than the last look showed. */
export const FILE_CHECKS_TOPIC = "file-checks";

/** A job is noted just before it is made, and must not be checked in between. */
const FIRST_CHECK_MS = 5000;

/**
 * What a job's note counts toward --max-stored, and each file in it. A note stays in Redis when its job moves to the
 * store. test/queue/file-uses.test.js holds Redis's own figure to these.
 */
const NOTE_BYTES = 320;
const NOTED_FILE_BYTES = 160;

const CHARGE_LUA = `${OWNER_TOTALS_LUA}
local function note_bytes(owner, files) return ${NOTE_BYTES} + #owner + files * ${NOTED_FILE_BYTES} end
`;

/** No job's check is set further ahead than the retention, or than this if the retention is shorter. */
const LEAST_HORIZON_MS = 30_000;
const HORIZON_LUA = `${POLICY_LUA}
local horizon_ms = math.max(retention_ms(), ${LEAST_HORIZON_MS})
`;

const note = defineScript(`${CHARGE_LUA}
if redis.call("HSETNX", key("job-files"), args.id, args.owner .. " " .. table.concat(list, " ")) == 0 then return end
charge_owner(args.owner, note_bytes(args.owner, #list))
for _, file in ipairs(list) do redis.call("HINCRBY", key("file-uses"), file, 1) end
redis.call("ZADD", key("file-checks"), now_ms() + args.checkInMs, args.id)
redis.call("PUBLISH", key("notices"), "${FILE_CHECKS_TOPIC}")
`);

const schedule = defineScript(`${ALLOW_OOM_LUA} ${HORIZON_LUA}
local due_at = now_ms() + math.min(args.inMs, horizon_ms)
if redis.call("ZADD", key("file-checks"), "XX", "CH", due_at, args.id) == 1 and args.inMs == "0" then
  redis.call("PUBLISH", key("notices"), "${FILE_CHECKS_TOPIC}")
end
`);

const takeDue = defineScript<[due: [id: string, uses: string][], quietMs: number]>(`${HORIZON_LUA}
local ids = redis.call("ZRANGEBYSCORE", key("file-checks"), 0, now_ms(), "LIMIT", 0, 16)
-- A job's check that lies past the horizon was set under a longer retention. A submission in progress keeps its time.
local past_horizon = string.format("(%d", now_ms() + horizon_ms)
for _, id in ipairs(redis.call("ZREVRANGEBYSCORE", key("file-checks"), "+inf", past_horizon, "LIMIT", 0, 16)) do
  if id:find("^job_") then table.insert(ids, id) end
end
local due = {}
for _, id in ipairs(ids) do
  ${ALLOW_OOM_LUA}
  redis.call("ZADD", key("file-checks"), now_ms() + args.leaseMs, id)
  table.insert(due, {id, redis.call("HGET", key("job-files"), id) or ""})
end
local next_check = redis.call("ZRANGE", key("file-checks"), 0, 0, "WITHSCORES")[2]
return {due, math.min(args.leaseMs, next_check and next_check - now_ms() or math.huge)}
`);

// The job's list is left with the files that no other job names, under a name that no owner has, so a second call counts nothing down.
const release = defineScript<string[]>(`${ALLOW_OOM_LUA} ${CHARGE_LUA}
local RELEASED = "/"
local owner, files = (redis.call("HGET", key("job-files"), args.id) or ""):match("(%S+) ?(.*)")
if not owner then return {} end
local unused, count = {}, 0
for file in files:gmatch("%S+") do
  count = count + 1
  if owner == RELEASED or redis.call("HINCRBY", key("file-uses"), file, -1) <= 0 then
    redis.call("HDEL", key("file-uses"), file)
    table.insert(unused, file)
  end
end
if owner ~= RELEASED then charge_owner(owner, -note_bytes(owner, count)) end
redis.call("HSET", key("job-files"), args.id, RELEASED .. " " .. table.concat(unused, " "))
return unused
`);

const forget = defineScript(`
redis.call("HDEL", key("job-files"), args.id)
redis.call("ZREM", key("file-checks"), args.id)
`);

export interface FileUser {
  id: string;
  owner: string;
  fileIds: string[];
}

export class FileUses {
  constructor(private readonly redis: Redis) {}

  async note({ id, owner, fileIds }: FileUser, checkInMs = FIRST_CHECK_MS): Promise<void> {
    await note(this.redis, { id, owner, checkInMs }, fileIds);
  }

  /** Does nothing for a job that names no file. */
  async checkIn(ms: number, id: string): Promise<void> {
    await schedule(this.redis, { id, inMs: Math.ceil(ms) });
  }

  /** Some jobs whose check is due, and the time until the next. Each is due again after `leaseMs`, should its checker die. */
  async takeDue(leaseMs: number): Promise<{ due: FileUser[]; quietMs: number }> {
    const [found, quietMs] = await takeDue(this.redis, { leaseMs });
    const due = found.map(([id, uses]) => {
      const [owner = "", ...fileIds] = uses.split(" ");
      return { id, owner, fileIds };
    });
    return { due, quietMs };
  }

  /** Gives `erase` each of the job's files that no other job names. It may be run again after a failure. */
  async release(id: string, erase: (fileId: string) => Promise<void>): Promise<void> {
    for (const fileId of await release(this.redis, { id })) await erase(fileId);
    await forget(this.redis, { id });
  }
}
