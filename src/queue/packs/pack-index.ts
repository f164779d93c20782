// All that Redis keeps of an archived job: a slot in the table of its pack, and one or two entries in its owner's index.
//
//   packs              Each pack's number, by when its last job finished
//   pack:N             Its store and file, when its first job finished, how many jobs are left, and its groups
//   pack-slots:N       A row for each job: where its bytes end, when it finished, and enough to find its entries
//   archived:OWNER     A paged set of ids for each group (a status and a queue), and one of idempotency keys
//   pack-chores:STORE  The files to erase and the packs to rewrite, by when each is due
//
// An entry ends in the job's `ref`: its pack's number and its slot.
import { PAGED_SET_LUA } from "./paged-set.js";

/** What an archived job counts toward --max-stored. test/queue/archive-index.test.js holds Redis's own figure to it. */
export const ARCHIVED_JOB_BYTES = 72;

/** A slot's number is one byte. */
export const PACK_JOBS = 256;

/** The notice that wakes every API's mover. */
export const MOVER_TOPIC = "mover";

/** The notice that a move or an erasure has made room. */
export const ROOM_TOPIC = "room";

/** The chores of a store that no API has any more end after this long. */
const CHORES_KEPT_MS = 30 * 24 * 3600 * 1000;

/** It needs `charge_owner` and `retention_ms`. */
export const PACK_INDEX_LUA = `${PAGED_SET_LUA}
-- The end of the job's bytes. 1 + the milliseconds from the pack's first finish to the job's, or 0 once it is erased.
-- Its group. The start of its id. Whether it has an idempotency key, and the start of that key's digest.
local SLOT, SLOT_BYTES = ">I4I3Bc7Bc3", 19
local REF, REF_BYTES = ">I4B", 5

local function from_hex(hex) return (hex:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end)) end
local function id_bytes(id) return from_hex(id:sub(-32)) end
local function key_digest(name) return from_hex(redis.sha1hex(name):sub(1, 20)) end
local function id_set(owner, group) return {key = key("archived", owner), prefix = group .. " ", width = 16 + REF_BYTES} end
local function key_set(owner) return {key = key("archived", owner), prefix = "key - ", width = 10 + REF_BYTES} end

-- The sets of an owner's jobs. It skips from one group to the next, so its cost does not grow with the jobs.
local function job_sets(owner)
  local sets = {}
  local member = redis.call("ZRANGE", key("archived", owner), 0, 0)[1]
  while member do
    local group, status, queue = member:match("^(([^ ]+) ([^ ]+))")
    if queue ~= "-" then
      local set = id_set(owner, group)
      set.status, set.queue = status, queue
      table.insert(sets, set)
    end
    member = redis.call("ZRANGEBYLEX", key("archived", owner), "(" .. group .. "!", "+", "LIMIT", 0, 1)[1]
  end
  return sets
end

-- These two give a pack's number and a slot, or nothing.
local function find_ref(set, head)
  local entry = find_entry(set, head, "")
  if not entry then return end
  local pack, slot = struct.unpack(REF, entry:sub(-REF_BYTES))
  return pack, slot
end

local function find_archived(owner, id)
  for _, set in ipairs(id:match("^conv_") and {id_set(owner, "conversation -")} or job_sets(owner)) do
    local pack, slot = find_ref(set, id_bytes(id))
    if pack then return pack, slot end
  end
end

local function read_slot(pack, slot)
  local row = redis.call("GETRANGE", key("pack-slots", pack), slot * SLOT_BYTES, (slot + 1) * SLOT_BYTES - 1)
  if row == "" then return 0, 0 end
  return struct.unpack(SLOT, row)
end

-- As PlaceValues in archive.ts. False once the job is erased, or past its retention.
local function place_of(pack, slot)
  if not pack then return false end
  local stop, later = read_slot(pack, slot)
  if later == 0 then return false end
  local store, file, since = unpack(redis.call("HMGET", key("pack", pack), "store", "file", "since"))
  local finished = since + later - 1
  if finished + retention_ms() <= now_ms() then return false end
  return {pack, slot, store, file, slot > 0 and read_slot(pack, slot - 1) or 0, stop, finished}
end

local function add_chore(store, chore, due)
  redis.call("ZADD", key("pack-chores", store), "LT", due, chore)
  redis.call("PEXPIRE", key("pack-chores", store), ${CHORES_KEPT_MS})
end

local function drop_pack(pack)
  local store, file, bytes = unpack(redis.call("HMGET", key("pack", pack), "store", "file", "bytes"))
  redis.call("HINCRBY", key("totals"), "bytes", -bytes)
  redis.call("DEL", key("pack", pack), key("pack-slots", pack))
  redis.call("ZREM", key("packs"), pack)
  redis.call("ZREM", key("pack-chores", store), "rewrite " .. pack)
  add_chore(store, "erase " .. file, now_ms())
end

-- The job is gone at once. Its bytes go with its pack's last job, or when the pack is rewritten, after rewrite_ms.
local function erase_archived(pack, slot, rewrite_ms)
  if not pack then return end
  local _, later, group_number, id_start, has_key, key_start = read_slot(pack, slot)
  if later == 0 then return end
  local store, owner_group = unpack(redis.call("HMGET", key("pack", pack), "store", group_number))
  local owner, group = owner_group:match("^([^ ]+) (.*)")
  local ref = struct.pack(REF, pack, slot)
  remove_entry(id_set(owner, group), id_start, ref)
  if has_key == 1 then remove_entry(key_set(owner), key_start, ref) end
  redis.call("SETRANGE", key("pack-slots", pack), slot * SLOT_BYTES + 4, string.rep("\\0", SLOT_BYTES - 4))
  charge_owner(owner, -${ARCHIVED_JOB_BYTES})
  if redis.call("HINCRBY", key("pack", pack), "left", -1) == 0 then drop_pack(pack)
  elseif rewrite_ms then add_chore(store, "rewrite " .. pack, now_ms() + rewrite_ms) end
end

local function wake_movers() redis.call("PUBLISH", key("notices"), "${MOVER_TOPIC}") end
`;
