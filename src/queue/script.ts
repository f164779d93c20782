// Runs Lua scripts, and sends several commands in one trip.
import { hash } from "node:crypto";
import type { Redis } from "ioredis";
import { messageOf } from "../protocol/errors.js";
import { ALLOW_OOM_LUA, Connection } from "./connection.js";
import { key } from "./keys.js";

// ARGV holds the number of named arguments, each one's name and value, and then the list.
// The first key is the prefix of all keys, and a second one allows writes at maxmemory.
const PRELUDE = `
if KEYS[2] then ${ALLOW_OOM_LUA} end
local args = {}
local list = {}
for at = 2, 2 * ARGV[1], 2 do args[ARGV[at]] = ARGV[at + 1] end
for at = 2 * ARGV[1] + 2, #ARGV do list[#list + 1] = ARGV[at] end
local function key(...) return KEYS[1] .. table.concat({...}, ":") end
local time
local function now_ms()
  time = time or redis.call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
`;

type Argument = string | number | Buffer;

/** Reads the reply of WITHSCORES, or of HGETALL on a hash of counts. */
export const numberedPairs = (flat: string[]) =>
  flat.flatMap((name, at) => (at % 2 === 0 ? [[name, Number(flat[at + 1])] as const] : []));

/**
 * Sends `second` right behind `first`, in one trip. `first` is a call of BullMQ, which awaits only settled promises before
 * it writes. A tick that is asked for from a microtask comes after all microtasks, and so after that write.
 */
export function sendInOrder<First, Second>(first: () => Promise<First>, second: () => Promise<Second>) {
  const written = new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
  return Promise.all([first(), written.then(second)]);
}

/**
 * An atomic step. Its Lua may call `key(...)`, and `now_ms()` for the one clock that all processes share.
 * It reads `named` as `args`, and `list` as `list`. Every value reaches it as a string.
 */
export function defineScript<Result = unknown>(lua: string) {
  const source = PRELUDE + lua;
  const sha = hash("sha1", source);
  const sourceSent = new WeakSet<Redis["stream"]>();
  return async (redis: Redis, named: Record<string, Argument> = {}, list: Argument[] = []) => {
    const pairs = Object.entries(named);
    const keys = redis instanceof Connection && redis.settings.allowOom ? [key(""), key("")] : [key("")];
    const args = [...keys, pairs.length, ...pairs.flat(), ...list];
    const sendSource = () => redis.eval(source, keys.length, ...args) as Promise<Result>;
    // The first call on a connection sends the source. A retry after NOSCRIPT would run out of order with later commands.
    if (!sourceSent.has(redis.stream)) {
      if (redis.status === "ready") sourceSent.add(redis.stream);
      return sendSource();
    }
    try {
      return (await redis.evalsha(sha, keys.length, ...args)) as Result;
    } catch (error) {
      if (!messageOf(error).startsWith("NOSCRIPT")) throw error;
      return sendSource();
    }
  };
}
