// The steps by which a mover takes a turn, and commits it. One mover at a time has the lease.
//
// A file's name is put among the files to erase before the file is written, and the commit takes it off again. So a
// kill at any moment leaves each job in Redis or in a committed pack, and leaves no file that Redis does not know of.
import { ALLOW_OOM_LUA } from "../connection.js";
import { defineJobScript } from "../job/library.js";
import type { RecordValues } from "../job/record.js";
import { ARCHIVED_JOB_BYTES, PACK_JOBS, ROOM_TOPIC } from "../packs/pack-index.js";
import { defineScript } from "../script.js";

export const LEASE_MS = 10_000;
/** Under RECENT_MS, so a mover sees a job before it is due. Work that cannot wait wakes the mover with a notice. */
export const LONGEST_REST_MS = 30_000;
const FAILURE_KEPT_MS = 20_000;

/** A move starts when a job is this old, and takes those of half this age along. */
const RECENT_MS = 60_000;
/** A pack takes no further job once it has this much. Erasing one job rewrites the rest of its pack. */
const PACK_BYTES = 4 * 2 ** 20;
/** A pack's file lasts until its last job's retention ends, so its jobs finished close together. */
const LONGEST_SPAN_MS = 300_000;
/** What a pack costs in Redis beside its jobs, and each of its groups beside its name. */
const PACK_RECORD_BYTES = 384;
const GROUP_BYTES = 64;
const CHORE_RETRY_MS = 10_000;
/** A replica that takes over may lack the last commits, and still name the file that a rewrite replaced. */
const OLD_FILE_KEPT_MS = 5000;
const FILES_PER_TURN = 100;

export type TakenJob = [values: RecordValues, hasRequest: number, hasStreamed: number];

export type Turn =
  | [kind: "rest", milliseconds: number]
  | [kind: "erase", files: string[]]
  | [kind: "move", pack: number, file: string, jobs: TakenJob[]]
  /** Each slot has the end of its bytes, and 0 if its job is erased. */
  | [kind: "rewrite", pack: number, file: string, oldFile: string, slots: [end: number, isKept: number][]];

/** `args.first` says whether a move or a chore goes first, if both are due. */
export const takeTurn = defineJobScript<Turn>(`
local chores = key("pack-chores", args.store)
if redis.call("EXISTS", key("movable"), key("packs"), chores) == 0 then return {"rest", ${LONGEST_REST_MS}} end
${ALLOW_OOM_LUA}
local now, rest = now_ms(), ${LONGEST_REST_MS}

-- The first member of a sorted set and its score, if delay_ms have passed since that score.
local function first_due(set, delay_ms)
  local member, score = unpack(redis.call("ZRANGE", set, 0, 0, "WITHSCORES"))
  if not member then return end
  if score + delay_ms <= now then return member, tonumber(score) end
  rest = math.min(rest, score + delay_ms - now)
end

local function new_file(pack)
  local file = args.file .. "-" .. pack
  add_chore(args.store, "erase " .. file, now)
  return file
end

local function move(since, until_ms)
  local span = math.min(${LONGEST_SPAN_MS}, math.floor(retention_ms() / 16))
  local ids = redis.call("ZRANGEBYSCORE", key("movable"), since, math.min(since + span, until_ms), "LIMIT", 0, ${PACK_JOBS})
  local jobs, bytes = {}, 0
  for _, id in ipairs(ids) do
    bytes = bytes + read(id, "bytes")
    if #jobs > 0 and bytes > ${PACK_BYTES} then break end
    -- A job that started over may have no chunks, but still the gap that voids its earlier ones.
    local has_streamed = redis.call("EXISTS", key("chunks", id)) + redis.call("HEXISTS", key("job", id), "first_chunk")
    table.insert(jobs, {record(id), redis.call("HEXISTS", key("job", id), "request"), has_streamed})
  end
  redis.call("HDEL", key("mover"), "wanted")
  local pack = redis.call("HINCRBY", key("mover"), "last_pack", 1)
  return {"move", pack, new_file(pack), jobs}
end

-- A chore is put off as it is taken, so that one which fails holds up no other.
local function do_chore(first)
  local pack = tonumber(first:match("^rewrite (.*)"))
  local due = pack and {first} or redis.call("ZRANGEBYSCORE", chores, 0, now, "LIMIT", 0, ${FILES_PER_TURN})
  local files = {}
  for _, chore in ipairs(due) do
    local file = chore:match("^erase (.*)")
    if file or pack then redis.call("ZADD", chores, now + ${CHORE_RETRY_MS}, chore) end
    files[#files + 1] = file
  end
  if not pack then return {"erase", files} end
  local rows, slots = redis.call("GET", key("pack-slots", pack)), {}
  for at = 1, #rows, SLOT_BYTES do
    local stop, later = struct.unpack(SLOT, rows, at)
    table.insert(slots, {stop, math.min(later, 1)})
  end
  return {"rewrite", pack, new_file(pack), redis.call("HGET", key("pack", pack), "file"), slots}
end

local expired = first_due(key("packs"), retention_ms())
if expired then
  for slot = 0, redis.call("STRLEN", key("pack-slots", expired)) / SLOT_BYTES - 1 do erase_archived(tonumber(expired), slot) end
  redis.call("PUBLISH", key("notices"), "${ROOM_TOPIC}")
  wake_movers()
  return {"rest", 0}
end
local movable_bytes, wanted = unpack(redis.call("HMGET", key("mover"), "bytes", "wanted"))
local is_pressed = wanted or tonumber(movable_bytes or 0) >= most_recent_bytes()
local _, since = first_due(key("movable"), is_pressed and 0 or ${RECENT_MS})
local chore = first_due(chores, 0)
if not (since or chore) then return {"rest", rest} end
if not redis.call("SET", key("mover-lease"), args.token, "NX", "PX", ${LEASE_MS}) then return {"rest", ${LEASE_MS / 10}} end
if chore and (args.first == "chore" or not since) then return do_chore(chore) end
return move(since, is_pressed and now or now - ${RECENT_MS / 2})
`);

const HOLDS_LEASE_LUA = `${ALLOW_OOM_LUA}
if redis.call("GET", key("mover-lease")) ~= args.token then return false end`;

export const renewLease = defineScript(
  `${HOLDS_LEASE_LUA} redis.call("PEXPIRE", key("mover-lease"), ${LEASE_MS})`,
);

/** A script that ends the lease. It does nothing, and gives null, unless `args.token` has the lease. */
const endingTurn = (lua: string) =>
  defineJobScript<1 | null>(`${HOLDS_LEASE_LUA}
redis.call("DEL", key("mover-lease"))
local chores = key("pack-chores", args.store)
${lua}
return true`);

/** While `move-failure` is set, a submission that finds Redis full is told the cause, and does not wait for a move. */
export const giveUp = endingTurn(`
if args.failure then redis.call("SET", key("move-failure"), args.failure, "PX", ${FAILURE_KEPT_MS}) end`);

/** The list has the chores that are done. */
export const commitChores = endingTurn(`redis.call("ZREM", chores, unpack(list))`);

/**
 * The list has four values for each job: its id, when it finished, the end of its bytes, and the number of webhook
 * attempts that were packed with it. A job that has been erased or replaced meanwhile gets an empty slot.
 */
export const commitMove = endingTurn(`
local pack, since = tonumber(args.pack), tonumber(list[2])
local rows, groups, group_count, left, bytes = {}, {}, 0, 0, ${PACK_RECORD_BYTES}
for at = 1, #list, 4 do
  local id, finished, stop, attempts = unpack(list, at, at + 3)
  local row = struct.pack(">I4", stop) .. string.rep("\\0", SLOT_BYTES - 4)
  local owner, status, queue, idempotency, current = read(id, "owner", "status", "queue", "idempotency", "finished")
  if current == finished then
    local group = status .. " " .. queue
    local name = owner .. " " .. group
    if not groups[name] then
      groups[name], group_count, bytes = group_count, group_count + 1, bytes + ${GROUP_BYTES} + #name
      redis.call("HSET", key("pack", pack), groups[name], name)
    end
    local ref, digest, has_key = struct.pack(REF, pack, #rows), key_digest(idempotency), idempotency ~= ""
    add_entry(id_set(owner, group), id_bytes(id) .. ref)
    if has_key then add_entry(key_set(owner), digest .. ref) end
    row = struct.pack(SLOT, stop, finished - since + 1, groups[name], id_bytes(id), has_key and 1 or 0, digest)
    if attempts ~= "0" then redis.call("LTRIM", key("webhook-attempts", id), attempts, -1) end
    remove_record(id)
    charge_owner(owner, ${ARCHIVED_JOB_BYTES})
    left = left + 1
  end
  table.insert(rows, row)
end
redis.call("DEL", key("move-failure"))
redis.call("PUBLISH", key("notices"), "${ROOM_TOPIC}")
if left == 0 then return true end
redis.call("HSET", key("pack", pack), "store", args.store, "file", args.file, "since", since, "left", left, "bytes", bytes)
redis.call("SET", key("pack-slots", pack), table.concat(rows))
redis.call("ZADD", key("packs"), list[#list - 2], pack)
redis.call("HINCRBY", key("totals"), "bytes", bytes)
redis.call("ZREM", chores, "erase " .. args.file)
if left < #rows then add_chore(args.store, "rewrite " .. pack, now_ms()) end`);

/** The list has the new end of each slot. */
export const commitRewrite = endingTurn(`
local old_rows = redis.call("GET", key("pack-slots", args.pack))
if not old_rows then return true end
local rows, has_erased_bytes = {}, false
for slot, stop in ipairs(list) do
  local row = old_rows:sub((slot - 1) * SLOT_BYTES + 1, slot * SLOT_BYTES)
  local _, later = struct.unpack(SLOT, row)
  has_erased_bytes = has_erased_bytes or (later == 0 and stop ~= (list[slot - 1] or "0"))
  rows[slot] = struct.pack(">I4", stop) .. row:sub(5)
end
redis.call("SET", key("pack-slots", args.pack), table.concat(rows))
add_chore(args.store, "erase " .. redis.call("HGET", key("pack", args.pack), "file"), now_ms() + ${OLD_FILE_KEPT_MS})
redis.call("HSET", key("pack", args.pack), "file", args.file)
redis.call("ZREM", chores, "erase " .. args.file)
if not has_erased_bytes then redis.call("ZREM", chores, "rewrite " .. args.pack) end`);
