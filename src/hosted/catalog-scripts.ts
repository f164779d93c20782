// The catalog's atomic steps. docs/architecture.md lists its keys.
import { defineScript } from "../queue/script.js";

export const UNINDEXED = "The catalog has yet to be read from the store";

const PARTS = "records entries lists ages expiries uploads totals idempotency open counts leases holders";

const PART_LUA = `local function part(name) return key("catalog", name) end`;

/** Starts a script whose answer would be wrong if the catalog lacked any of the store's records. */
export const WHOLE_CATALOG_LUA = `${PART_LUA}
local store, state = unpack(redis.call("HMGET", key("catalog"), "store", "state"))
if store ~= args.store or state ~= "whole" then return redis.error_reply("ERR ${UNINDEXED}") end
`;

/** Starts a script that repeats a change to the store. A catalog that is made later reads that change from the store. */
const OWN_CATALOG_LUA = `${PART_LUA}
if redis.call("HGET", key("catalog"), "store") ~= args.store then return end
`;

// An entry is the JSON of an Entry (catalog.ts).
const ENTRY_LUA = `
local function entry_of(id)
  local json = redis.call("HGET", part("entries"), id)
  return json and cjson.decode(json)
end

local function add_totals(entry, sign)
  for what, amount in pairs(entry.totals) do
    for _, field in ipairs(amount > 0 and {what, what .. ":" .. entry.owner} or {}) do
      if redis.call("HINCRBY", part("totals"), field, sign * amount) == 0 then redis.call("HDEL", part("totals"), field) end
    end
  end
end

local function unindex(id)
  local entry = entry_of(id)
  if not entry then return end
  add_totals(entry, -1)
  for _, name in ipairs(entry.lists) do redis.call("ZREM", part("lists"), name .. " " .. id) end
  for _, name in ipairs({"ages", "expiries", "uploads"}) do redis.call("ZREM", part(name), id) end
  for _, name in ipairs({"records", "entries", "open"}) do redis.call("HDEL", part(name), id) end
  if entry.key and redis.call("HGET", part("idempotency"), entry.key) == id then
    redis.call("HDEL", part("idempotency"), entry.key)
  end
end

local function drop_run(id)
  redis.call("ZREM", part("leases"), id)
  for _, name in ipairs({"holders", "counts"}) do redis.call("HDEL", part(name), id) end
end

local function index(id, json, record)
  local entry = cjson.decode(json)
  unindex(id)
  add_totals(entry, 1)
  redis.call("HSET", part("entries"), id, json)
  if record then redis.call("HSET", part("records"), id, record) end
  for _, name in ipairs(entry.lists) do redis.call("ZADD", part("lists"), 0, name .. " " .. id) end
  if entry.key then redis.call("HSET", part("idempotency"), entry.key, id) end
  if entry.usedFiles then redis.call("HSET", part("open"), id, entry.usedFiles) end
  if entry.eraseAt then redis.call("ZADD", part("expiries"), entry.eraseAt, id) end
  if entry.keptSince then
    redis.call("ZADD", part("ages"), entry.keptSince, id)
    drop_run(id)
  elseif id:find("^batch_") then
    redis.call("ZADD", part("leases"), "NX", 0, id)
  end
end

local function drop_lapsed_uploads()
  for _, id in ipairs(redis.call("ZRANGEBYSCORE", part("uploads"), 0, now_ms(), "LIMIT", 0, 100)) do unindex(id) end
end

-- The first of args.limits that the entry would pass, as {"over", its field of the totals, the total with the entry}.
local function over_limit(entry)
  drop_lapsed_uploads()
  local before = entry_of(args.id)
  for _, limit in ipairs(cjson.decode(args.limits)) do
    local what = limit.field:match("^[^:]+")
    local growth = (entry.totals[what] or 0) - (before and before.totals[what] or 0)
    local total = (redis.call("HGET", part("totals"), limit.field) or 0) + growth
    if total > limit.most then return {"over", limit.field, total} end
  end
end
`;

/** An empty catalog passes to another store. Release 2 kept its one lease in `batch-owner`. */
export const bind = defineScript<[store: string, location: string, state: string]>(`${PART_LUA}
local store = redis.call("HGET", key("catalog"), "store")
if not store or (store ~= args.store and redis.call("EXISTS", part("entries")) == 0) then
  redis.call("UNLINK", key("catalog"), key("batch-owner"), ${PARTS.split(" ").map((name) => `part("${name}")`)})
  redis.call("HSET", key("catalog"), "store", args.store, "location", args.location, "state", args.state)
end
return redis.call("HMGET", key("catalog"), "store", "location", "state")
`);

/** Does nothing if Redis has been emptied since `bind`, which the changed state shows. */
export const markWhole = defineScript(`
if redis.call("HGET", key("catalog"), "state") == args.state then redis.call("HSET", key("catalog"), "state", "whole") end
`);

export type Refusal = ["over", field: string, total: number];

export const admit = defineScript<Refusal | ["earlier", record: string] | ["no input", id: string] | null>(`
${WHOLE_CATALOG_LUA} ${ENTRY_LUA}
local entry = cjson.decode(args.entry)
local earlier = entry.key and redis.call("HGET", part("idempotency"), entry.key)
if earlier then return {"earlier", redis.call("HGET", part("records"), earlier)} end
local input = entry.usedFiles and entry.usedFiles:match("%S+")
if input and redis.call("HEXISTS", part("records"), input) == 0 then return {"no input", input} end
return over_limit(entry) or index(args.id, args.entry, args.record)
`);

export const reserve = defineScript<Refusal | null>(`${WHOLE_CATALOG_LUA} ${ENTRY_LUA}
local refusal = over_limit(cjson.decode(args.entry))
if refusal then return refusal end
index(args.id, args.entry)
redis.call("ZADD", part("uploads"), now_ms() + args.forMs, args.id)
`);

export const endReservation = defineScript(`${OWN_CATALOG_LUA} ${ENTRY_LUA}
if redis.call("ZSCORE", part("uploads"), args.id) then unindex(args.id) end
`);

export const put = defineScript(`${OWN_CATALOG_LUA} ${ENTRY_LUA}
local before = entry_of(args.id)
if not before or before.revision < cjson.decode(args.entry).revision then index(args.id, args.entry, args.record) end
`);

export const drop = defineScript(`${OWN_CATALOG_LUA} ${ENTRY_LUA} unindex(args.id) drop_run(args.id)`);

export type Row = [record: string | null, counts: string | null];

const ROWS_LUA = `
local function rows_of(ids)
  local rows = {}
  for at, id in ipairs(ids) do rows[at] = {redis.call("HGET", part("records"), id), redis.call("HGET", part("counts"), id)} end
  return rows
end
`;

export const read = defineScript<Row[]>(`${WHOLE_CATALOG_LUA} ${ROWS_LUA} return rows_of(list)`);

export const readOpen = defineScript<Row[]>(`${WHOLE_CATALOG_LUA} ${ROWS_LUA}
return rows_of(redis.call("HKEYS", part("open")))
`);

export const readByKey = defineScript<Row[]>(`${WHOLE_CATALOG_LUA} ${ROWS_LUA}
return rows_of({redis.call("HGET", part("idempotency"), args.key) or nil})
`);

export const readList = defineScript<Row[]>(`${WHOLE_CATALOG_LUA} ${ROWS_LUA}
local prefix = args.name .. " "
local first, last = "(" .. prefix, "(" .. prefix .. "~"
local after = args.after ~= "" and "(" .. prefix .. args.after
local members = args.order == "asc"
  and redis.call("ZRANGEBYLEX", part("lists"), after or first, last, "LIMIT", 0, args.count)
  or redis.call("ZREVRANGEBYLEX", part("lists"), after or last, first, "LIMIT", 0, args.count)
for at, member in ipairs(members) do members[at] = member:sub(#prefix + 1) end
return rows_of(members)
`);

export const findDue = defineScript<string[]>(`${WHOLE_CATALOG_LUA} ${ENTRY_LUA}
drop_lapsed_uploads()
local ids = redis.call("ZRANGEBYSCORE", part("expiries"), "-inf", args.now, "LIMIT", 0, args.count)
if #ids > 0 then return ids end
return redis.call("ZRANGEBYSCORE", part("ages"), "-inf", args.now - args.retentionMs, "LIMIT", 0, args.count)
`);

export const isUsed = defineScript<1 | null>(`${WHOLE_CATALOG_LUA}
if redis.call("HEXISTS", part("entries"), args.id) == 1 then return true end
for _, files in ipairs(redis.call("HVALS", part("open"))) do
  if files:find(args.id, 1, true) then return true end
end
`);

export const takeScanTurn = defineScript<1 | null>(`${WHOLE_CATALOG_LUA}
if now_ms() - (redis.call("HGET", key("catalog"), "scanned") or 0) < tonumber(args.everyMs) then return end
redis.call("HSET", key("catalog"), "scanned", now_ms())
return true
`);
